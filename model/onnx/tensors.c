// Types, declared shapes and stored tensors.
#include <sys/mman.h>
#include <unistd.h>

#include "model/onnx/reader.h"

enum { COPY_BYTES = 4 << 20 };

tenon_status tn_read_dtype(int64_t onnx_type, tenon_dtype *out) {
  // In the order of ONNX's numbers.
  static const struct {
    tenon_dtype dtype;
    const char *lacking;
  } types[] = {{0, "undefined"},
               {TENON_FLOAT32, NULL},
               {TENON_UINT8, NULL},
               {TENON_INT8, NULL},
               {TENON_UINT16, NULL},
               {TENON_INT16, NULL},
               {TENON_INT32, NULL},
               {TENON_INT64, NULL},
               {0, "string"},
               {TENON_BOOL, NULL},
               {TENON_FLOAT16, NULL},
               {TENON_FLOAT64, NULL},
               {TENON_UINT32, NULL},
               {TENON_UINT64, NULL},
               {0, "complex64"},
               {0, "complex128"},
               {TENON_BFLOAT16, NULL},
               {0, "float8e4m3fn"},
               {0, "float8e4m3fnuz"},
               {0, "float8e5m2"},
               {0, "float8e5m2fnuz"},
               {0, "uint4"},
               {0, "int4"},
               {0, "float4e2m1"},
               {0, "float8e8m0"},
               {0, "uint2"},
               {0, "int2"}};
  TN_REQUIRE_VALID(onnx_type > 0 && onnx_type < (int64_t)(sizeof types / sizeof *types),
                   "%" PRId64 " is not one of ONNX's types", onnx_type);
  *out = types[onnx_type].dtype;
  return *out ? TENON_OK
              : TENON_FAIL(TENON_UNSUPPORTED, "Tenon has no type %s", types[onnx_type].lacking);
}

static const char *keep_text(tn_region *region, upb_StringView text) {
  return tn_region_copy(region, text.data, text.size);
}

tenon_status tn_read_port(tn_region *region, const onnx_ValueInfoProto *info,
                          tenon_model_port *port) {
  *port = (tenon_model_port){.struct_size = sizeof *port,
                             .name = keep_text(region, onnx_ValueInfoProto_name(info)),
                             .rank = -1};
  TN_TRY_MEMORY(port->name);
  const onnx_TypeProto *type = onnx_ValueInfoProto_type(info);
  if (!type || onnx_TypeProto_value_case(type) == onnx_TypeProto_value_NOT_SET) return TENON_OK;
  const onnx_TypeProto_Tensor *tensor = onnx_TypeProto_tensor_type(type);
  if (!tensor)
    return TENON_FAIL(TENON_UNSUPPORTED,
                      "it is a sequence, a map or an optional, but must be a tensor");
  if (onnx_TypeProto_Tensor_elem_type(tensor))
    TENON_TRY(tn_read_dtype(onnx_TypeProto_Tensor_elem_type(tensor), &port->dtype));
  if (!onnx_TypeProto_Tensor_has_shape(tensor)) return TENON_OK;
  size_t rank;
  const onnx_TensorShapeProto_Dimension *const *dims =
      onnx_TensorShapeProto_dim(onnx_TypeProto_Tensor_shape(tensor), &rank);
  if (rank > TENON_MAX_RANK)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has rank %zu, but the most is %d", rank,
                      TENON_MAX_RANK);
  port->rank = (int32_t)rank;
  for (size_t i = 0; i < rank; i++) {
    const int64_t size = onnx_TensorShapeProto_Dimension_dim_value(dims[i]);
    port->shape[i] =
        onnx_TensorShapeProto_Dimension_has_dim_value(dims[i]) && size >= 0 ? size : -1;
    TN_TRY_MEMORY(port->symbols[i] =
                      keep_text(region, onnx_TensorShapeProto_Dimension_dim_param(dims[i])));
  }
  return TENON_OK;
}

// Gives back the file's pages as it goes, so that the weights are never in memory twice.
static void move_raw_data(const tn_reader *reader, upb_StringView raw, char *to) {
  const uintptr_t page = (uintptr_t)getpagesize();
  char *discarded = (char *)raw.data + -(uintptr_t)raw.data % page;
  for (size_t done = 0, piece; done < raw.size; done += piece) {
    piece = raw.size - done < COPY_BYTES ? raw.size - done : COPY_BYTES;
    memcpy(to + done, raw.data + done, piece);
    const ptrdiff_t whole_pages =
        (raw.data + done + piece - discarded) / (ptrdiff_t)page * (ptrdiff_t)page;
    if (!reader->owns_bytes || whole_pages <= 0) continue;
    madvise(discarded, (size_t)whole_pages, MADV_DONTNEED);
    discarded += whole_pages;
  }
}

// The field that holds the type's elements, each in `*width` bytes.
static const void *typed_data(const onnx_TensorProto *proto, tenon_dtype dtype, size_t *count,
                              size_t *width) {
  *width = dtype == TENON_INT64 || dtype == TENON_FLOAT64 || dtype == TENON_UINT32 ||
                   dtype == TENON_UINT64
               ? 8
               : 4;
  switch (dtype) {
    case TENON_FLOAT32: return onnx_TensorProto_float_data(proto, count);
    case TENON_FLOAT64: return onnx_TensorProto_double_data(proto, count);
    case TENON_INT64: return onnx_TensorProto_int64_data(proto, count);
    case TENON_UINT32:
    case TENON_UINT64: return onnx_TensorProto_uint64_data(proto, count);
    default: return onnx_TensorProto_int32_data(proto, count);
  }
}

// Nothing is allocated until the file is known to hold that much.
static tenon_status load(tn_reader *reader, const onnx_TensorProto *proto, tenon_tensor *out) {
  tenon_dtype dtype;
  tenon_tensor like;
  size_t rank, offset = 0, count, width;
  const int64_t *shape = onnx_TensorProto_dims(proto, &rank);
  TENON_TRY(tn_read_dtype(onnx_TensorProto_data_type(proto), &dtype));
  TENON_TRY(tn_describe(dtype, (int64_t)rank, shape, &like));
  const size_t bytes = (size_t)tn_bytes(&like), size = tenon_dtype_size(dtype);
  const bool is_external = onnx_TensorProto_data_location(proto) == onnx_TensorProto_EXTERNAL;
  const upb_StringView raw = onnx_TensorProto_raw_data(proto);
  const char *items = typed_data(proto, dtype, &count, &width);
  const size_t stored = raw.size ? raw.size : count * size;
  if (is_external) TENON_TRY(tn_find_external_data(reader, proto, bytes, &offset));
  TN_REQUIRE_VALID(is_external || stored == bytes, "it has %zu bytes, but %s%s needs %zu", stored,
                   tenon_dtype_name(dtype), tenon_format_shape(like.rank, like.shape).text, bytes);
  TENON_TRY(tenon_tensor_empty(reader->graph->host, dtype, like.rank, like.shape, out));
  if (is_external) return tenon_file_read(reader->data_file, offset, bytes, out->data);
  if (raw.size) move_raw_data(reader, raw, out->data);
  for (size_t i = 0; !raw.size && i < count; i++)
    memcpy((char *)out->data + i * size, items + i * width, size);
  return TENON_OK;
}

// `indices` is [count], in the flattened tensor, or [count, rank].
static tenon_status load_sparse(tn_reader *reader, const onnx_SparseTensorProto *proto,
                                tenon_tensor *out) {
  TENON_SCOPED tenon_tensor values = {0}, indices = {0};
  tenon_tensor like;
  size_t rank;
  const int64_t *shape = onnx_SparseTensorProto_dims(proto, &rank);
  TN_REQUIRE_VALID(onnx_SparseTensorProto_has_values(proto), "it has no values");
  TENON_TRY(load(reader, onnx_SparseTensorProto_values(proto), &values));
  if (onnx_SparseTensorProto_has_indices(proto))
    TENON_TRY(load(reader, onnx_SparseTensorProto_indices(proto), &indices));
  TENON_TRY(tn_describe(values.dtype, (int64_t)rank, shape, &like));
  const int64_t count = tn_count(&values), depth = indices.rank == 2 ? like.rank : 1,
                size = (int64_t)tenon_dtype_size(values.dtype);
  TN_REQUIRE_VALID(
      count == 0 || (indices.dtype == TENON_INT64 && tn_count(&indices) == count * depth),
      "its indices do not suit its values");
  if ((size_t)tn_bytes(&like) + tn_outermost(reader->graph)->constant_bytes > UINT32_MAX)
    return TENON_FAIL(
        TENON_UNSUPPORTED,
        "a model with sparse tensors has at most 4 GiB of weights once they are dense");
  TENON_TRY(tenon_tensor_empty(reader->graph->host, like.dtype, like.rank, like.shape, out));
  if (tn_count(&like)) memset(out->data, 0, (size_t)tn_bytes(&like));
  for (int64_t i = 0; i < count; i++) {
    int64_t place = 0;
    for (int64_t dim = 0; dim < depth; dim++) {
      const int64_t index = ((const int64_t *)indices.data)[i * depth + dim],
                    extent = indices.rank == 2 ? like.shape[dim] : tn_count(&like);
      TN_REQUIRE_VALID(index >= 0 && index < extent, "its index %" PRId64 " is out of range",
                       index);
      place = place * extent + index;
    }
    memcpy((char *)out->data + place * size, (const char *)values.data + i * size, (size_t)size);
  }
  return TENON_OK;
}

static tn_value *add_loaded(tn_reader *reader, const onnx_TensorProto *named, tenon_status status,
                            tenon_tensor *tensor) {
  if (status == TENON_OK) return tn_add_constant(reader->graph, tensor);
  tenon_tensor_release(tensor);
  const upb_StringView name = named ? onnx_TensorProto_name(named) : (upb_StringView){0};
  return tn_fail_graph(reader->graph, TENON_FAIL(status, "tensor '%.*s': %s", TN_SHOWN(name),
                                                 tenon_error_message()));
}

tn_value *tn_read_tensor(tn_reader *reader, const onnx_TensorProto *proto) {
  tenon_tensor tensor = {0};
  if (reader->graph->status != TENON_OK) return &reader->graph->stand_in;
  return add_loaded(reader, proto, load(reader, proto, &tensor), &tensor);
}

tn_value *tn_read_sparse_tensor(tn_reader *reader, const onnx_SparseTensorProto *proto) {
  tenon_tensor tensor = {0};
  if (reader->graph->status != TENON_OK) return &reader->graph->stand_in;
  return add_loaded(reader, onnx_SparseTensorProto_values(proto),
                    load_sparse(reader, proto, &tensor), &tensor);
}

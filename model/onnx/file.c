// From a file's bytes to its graph and opset.
#include <sys/mman.h>

#include "model/onnx/node.h"

enum { DEEPEST_NESTING = 100 };
// Two bytes of a file can stand for a hundred in memory, which real models come nowhere near.
#define MOST_PARSED_BYTES(size) ((UINT64_C(1) << 30) + 8 * (size))
#define MOST_PARTS(size) (500000 + (size))

tenon_status tn_refuse_other_formats(const char *bytes, size_t size) {
  static const struct {
    size_t offset;
    const char *mark, *what;
  } formats[] = {
      {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {8, "{\"", "a safetensors file, which has weights but no graph; export the model to ONNX"},
      {0, "PK\3\4",
       "a zip archive, such as a PyTorch checkpoint; unpack it, or export the model to ONNX"},
      {0, "\x1F\x8B\x08", "compressed with gzip; unpack it first"},
      {0, "GGUF", "a GGUF file; export the model to ONNX"},
      {4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"},
      {0, "<!DOCTYPE", "a web page; download the file itself"},
      {0, "<!doctype", "a web page; download the file itself"},
  };
  for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
    const size_t offset = formats[i].offset, length = strlen(formats[i].mark);
    TN_REQUIRE_VALID(size < offset + length || memcmp(bytes + offset, formats[i].mark, length) != 0,
                     "this is %s", formats[i].what);
  }
  return TENON_OK;
}

typedef struct bounded_allocator {
  upb_alloc base;
  size_t bytes_left;
  bool is_spent;
} bounded_allocator;

// An arena only allocates and frees.
static void *allocate(upb_alloc *base, void *memory, size_t old_size, size_t size,
                      size_t *actual_size) {
  (void)old_size, (void)actual_size;
  bounded_allocator *self = (bounded_allocator *)base;
  tenon_host_free(memory);
  self->is_spent |= size > self->bytes_left;
  if (size == 0 || self->is_spent) return NULL;
  self->bytes_left -= size;
  return tenon_host_alloc(size, 1);
}

tenon_status tn_read_opset(const onnx_OperatorSetIdProto *const *imports, size_t count,
                           int *opset) {
  for (size_t i = 0; i < count; i++) {
    const upb_StringView domain = onnx_OperatorSetIdProto_domain(imports[i]);
    const int64_t version = onnx_OperatorSetIdProto_version(imports[i]);
    if (!tn_is_standard(domain)) continue;
    if (version < 1 || version > TN_NEWEST_OPSET) {
      return TENON_FAIL(TENON_UNSUPPORTED,
                        "the opset is %" PRId64
                        ", but Tenon reads 1 to %d; export the model with one of those, or use "
                        "onnx.version_converter",
                        version, TN_NEWEST_OPSET);
    }
    *opset = (int)version;
  }
  return TENON_OK;
}

static tenon_status decode(tn_reader *reader, const char *bytes, size_t size, upb_Arena *arena,
                           tn_tallies *types) {
  onnx_ModelProto *model = arena ? onnx_ModelProto_new(arena) : NULL;
  TN_TRY_MEMORY(model);
  const upb_DecodeStatus decoded = upb_Decode(
      bytes, size, (upb_Message *)model, &onnx__ModelProto_msg_init, NULL,
      (int)(kUpb_DecodeOption_AliasString | upb_DecodeOptions_MaxDepth(DEEPEST_NESTING)), arena);
  TN_TRY_MEMORY(decoded != kUpb_DecodeStatus_OutOfMemory);
  if (decoded == kUpb_DecodeStatus_MaxDepthExceeded)
    return TENON_FAIL(TENON_UNSUPPORTED, "its parts are nested more than %d deep", DEEPEST_NESTING);
  if (decoded != kUpb_DecodeStatus_Ok || !onnx_ModelProto_has_graph(model)) {
    TENON_TRY(tn_refuse_other_formats(bytes, size));
    // A model begins with the tag of its ir_version.
    return TENON_FAIL(TENON_BAD_FILE, bytes[0] == 8
                                          ? "the file is truncated or damaged"
                                          : "the file is damaged, or is not an ONNX model");
  }
  size_t count;
  const onnx_OperatorSetIdProto *const *imports = onnx_ModelProto_opset_import(model, &count);
  TN_REQUIRE_VALID(count > 0, "the file names no opset, so it is truncated or not an ONNX model");
  TENON_TRY(tn_read_opset(imports, count, &reader->opset));
  TENON_TRY(tn_list_functions(reader, model));
  reader->most_parts = MOST_PARTS((int64_t)size);
  TENON_TRY(tn_read_graph(reader, onnx_ModelProto_graph(model), types));
  return tn_close_external_data(reader);
}

static tenon_status check_size(size_t size) {
  TN_REQUIRE_VALID(size > 0, "the file is empty");
  if (size <= INT32_MAX) return TENON_OK;
  return TENON_FAIL(
      TENON_UNSUPPORTED,
      "an ONNX file has at most 2 GiB; a larger model keeps its weights as external data");
}

static tenon_status read_bytes(tn_reader *reader, const char *bytes, size_t size,
                               tn_tallies *types) {
  TENON_TRY(check_size(size));
  bounded_allocator allocator = {{allocate}, MOST_PARSED_BYTES(size), false};
  upb_Arena *arena = upb_Arena_Init(NULL, 0, &allocator.base);
  const tenon_status status = decode(reader, bytes, size, arena, types);
  if (arena) upb_Arena_Free(arena);
  if (!allocator.is_spent) return status;
  return TENON_FAIL(TENON_UNSUPPORTED,
                    "it has far more parts than a model of %d nodes, which is the most",
                    TN_MOST_NODES);
}

// Into pages that can be given back one by one, as the weights move out of them.
static tenon_status read_file(tn_reader *reader, const tenon_file *file, tn_tallies *types) {
  const size_t size = tenon_file_size(file);
  if (size > INT32_MAX) {
    char start[32];
    TENON_TRY(tenon_file_read(file, 0, sizeof start, start));
    TENON_TRY(tn_refuse_other_formats(start, sizeof start));
  }
  TENON_TRY(check_size(size));
  char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED)
    return TENON_FAIL(TENON_OUT_OF_MEMORY, "out of host memory for %zu bytes", size);
  reader->owns_bytes = true;
  tenon_status status = tenon_file_read(file, 0, size, bytes);
  if (status == TENON_OK) status = tenon_file_check_unchanged(file);
  if (status == TENON_OK) status = read_bytes(reader, bytes, size, types);
  munmap(bytes, size);
  return status;
}

tenon_status tn_read_onnx(const tn_onnx_source *source, const tenon_model_options *options,
                          tn_graph *graph, tn_tallies *types, int32_t *opset) {
  tn_reader reader = {.graph = graph, .options = options, .path = source->path};
  tenon_file *file = NULL;
  tenon_status status = source->path ? tenon_file_open(source->path, &file)
                                     : read_bytes(&reader, source->bytes, source->size, types);
  if (file) status = read_file(&reader, file, types);
  tenon_file_close(file);
  tenon_file_close(reader.data_file);
  tn_region_free(&reader.scratch);
  *opset = reader.opset;
  // What an op refuses while the graph is built is the file's fault.
  return status == TENON_INVALID_ARGUMENT ? TENON_BAD_FILE : status;
}

#include "runtime/load/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/base/errors.h"
#include "runtime/base/host_memory.h"
#include "runtime/tensor/dtype.h"
#include "runtime/tensor/geometry.h"
#include "tenon/weights.h"

#define METADATA_KEY "__metadata__"
#define REQUIRE_SOUND(condition, ...)                                 \
  do {                                                                \
    if (!(condition)) return TENON_FAIL(TENON_BAD_FILE, __VA_ARGS__); \
  } while (0)

enum { LENGTH_BYTES = 8 };

// Says what a file is, where it is one that people commonly have instead.
static const char *lookalike_hint(const unsigned char *start) {
  if (memcmp(start, "version ", 8) == 0) return " (it is a Git LFS pointer, not the weights)";
  if (memcmp(start, "PK\3\4", 4) == 0) return " (it is a zip archive, as torch.save writes)";
  return start[0] == '<' ? " (it looks like a web page)" : "";
}

static tenon_status read_header(tn_source source, size_t size, yyjson_doc **out,
                                size_t *data_start) {
  unsigned char start[LENGTH_BYTES];
  REQUIRE_SOUND(size >= sizeof start, "%zu bytes are too few for the header's length", size);
  TENON_TRY(source.read(source.context, 0, sizeof start, start));
  uint64_t length = 0;
  for (int i = LENGTH_BYTES - 1; i >= 0; i--) length = length << 8 | start[i];
  REQUIRE_SOUND(length <= size - sizeof start,
                "the header's length is %" PRIu64 ", but only %zu bytes follow%s", length,
                size - sizeof start, lookalike_hint(start));
  if (length > TENON_MAX_WEIGHTS_HEADER_BYTES) {
    return TENON_FAIL(TENON_UNSUPPORTED, "the header has %" PRIu64 " bytes, over the limit of %d",
                      length, TENON_MAX_WEIGHTS_HEADER_BYTES);
  }
  char *text = tn_malloc(length);
  if (!text) return TENON_OUT_OF_MEMORY;
  tenon_status status = source.read(source.context, sizeof start, length, text);
  if (status == TENON_OK) status = tn_parse_json("the header", text, length, out);
  tn_free(text);
  *data_start = sizeof start + length;
  return status;
}

static tenon_dtype dtype_named(const char *name) {
  for (int dtype = 1; dtype < TN_DTYPE_END; dtype++) {
    if (strcmp(tn_dtypes[dtype].safetensors_name, name) == 0) return (tenon_dtype)dtype;
  }
  return 0;
}

// It keeps no more than TENON_MAX_RANK of them.
static tenon_status read_sizes(yyjson_val *entry, const char *key, int64_t *sizes, int *count) {
  yyjson_val *list = yyjson_obj_get(entry, key);
  REQUIRE_SOUND(yyjson_is_arr(list), "%s is missing or not a list", key);
  *count = (int)yyjson_arr_size(list);
  for (int i = 0; i < *count && i < TENON_MAX_RANK; i++) {
    yyjson_val *size = yyjson_arr_get(list, (size_t)i);
    sizes[i] = yyjson_is_int(size) ? yyjson_get_sint(size) : -1;
    REQUIRE_SOUND(sizes[i] >= 0, "%s[%d] is not a whole number of 0 or more", key, i);
  }
  return TENON_OK;
}

static tenon_status read_entry(yyjson_val *entry, size_t data_start, size_t size,
                               tn_stored_tensor *out) {
  tenon_tensor *tensor = &out->tensor;
  int64_t offsets[TENON_MAX_RANK];
  int offset_count;
  REQUIRE_SOUND(yyjson_is_obj(entry), "its entry is not a JSON object");
  REQUIRE_SOUND(out->dtype_name = yyjson_get_str(yyjson_obj_get(entry, "dtype")),
                "dtype is missing or not a string");
  TENON_TRY(read_sizes(entry, "shape", tensor->shape, &tensor->rank));
  TENON_TRY(read_sizes(entry, "data_offsets", offsets, &offset_count));
  REQUIRE_SOUND(offset_count == 2 && offsets[0] <= offsets[1],
                "data_offsets is not a start and an end");
  size_t bytes = (size_t)(offsets[1] - offsets[0]);
  if (tensor->rank > TENON_MAX_RANK || !(tensor->dtype = dtype_named(out->dtype_name))) {
    *tensor = (tenon_tensor){.rank = tensor->rank};
  } else if (tn_dense_bytes(tensor->dtype, tensor->rank, tensor->shape, &bytes)) {
    return TENON_BAD_FILE;
  }
  REQUIRE_SOUND((size_t)(offsets[1] - offsets[0]) == bytes,
                "data_offsets %s do not span the %zu bytes of %s %s",
                tenon_format_shape(2, offsets).text, bytes, tenon_dtype_name(tensor->dtype),
                tenon_format_shape(tensor->rank, tensor->shape).text);
  REQUIRE_SOUND((size_t)offsets[1] <= size - data_start,
                "data_offsets %s run past the %zu bytes of data; the file is truncated",
                tenon_format_shape(2, offsets).text, size - data_start);
  out->begin = data_start + (size_t)offsets[0];
  out->end = data_start + (size_t)offsets[1];
  return TENON_OK;
}

static tenon_status check_metadata(yyjson_val *metadata) {
  REQUIRE_SOUND(yyjson_is_obj(metadata) || yyjson_is_null(metadata),
                METADATA_KEY " is not a JSON object");
  yyjson_obj_iter members = yyjson_obj_iter_with(metadata);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    REQUIRE_SOUND(yyjson_is_str(yyjson_obj_iter_get_val(key)),
                  METADATA_KEY " '%.200s' is not a string", yyjson_get_str(key));
  }
  return TENON_OK;
}

static int compare_positions(const void *first, const void *second) {
  const tn_stored_tensor *a = first, *b = second;
  if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
  return (a->end > b->end) - (a->end < b->end);
}

static tenon_status check_coverage(const tn_safetensors *file, size_t data_start, size_t size) {
  size_t covered = data_start;
  for (size_t i = 0; i < file->count; i++) {
    const tn_stored_tensor *stored = &file->tensors[i];
    REQUIRE_SOUND(stored->begin >= covered, "tensors '%.200s' and '%.200s' overlap",
                  stored[-1].name, stored->name);
    REQUIRE_SOUND(stored->begin == covered, "a gap of %zu bytes lies before tensor '%.200s'",
                  stored->begin - covered, stored->name);
    covered = stored->end;
  }
  REQUIRE_SOUND(covered == size, "%zu trailing bytes belong to no tensor", size - covered);
  return TENON_OK;
}

tenon_status tn_safetensors_read(tn_source source, size_t size, tn_safetensors *out) {
  size_t data_start;
  TENON_TRY(read_header(source, size, &out->header, &data_start));
  yyjson_val *root = yyjson_doc_get_root(out->header);
  // A sound entry has some fifty bytes, so memory stays in proportion to the header.
  REQUIRE_SOUND(yyjson_obj_size(root) <= 8 + data_start / 32,
                "the header's entries are too short to be tensors");
  out->tensors = tn_calloc(yyjson_obj_size(root), sizeof *out->tensors);
  if (!out->tensors) return TENON_OUT_OF_MEMORY;
  yyjson_obj_iter members = yyjson_obj_iter_with(root);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    const char *name = yyjson_get_str(key);
    yyjson_val *entry = yyjson_obj_iter_get_val(key);
    if (yyjson_equals_str(key, METADATA_KEY)) {
      TENON_TRY(check_metadata(entry));
      continue;
    }
    tn_stored_tensor *stored = &out->tensors[out->count++];
    stored->name = name;
    const tenon_status status = read_entry(entry, data_start, size, stored);
    if (status != TENON_OK) {
      return TENON_FAIL(status, "tensor '%.200s': %s", name, tenon_error_message());
    }
  }
  qsort(out->tensors, out->count, sizeof *out->tensors, compare_positions);
  return check_coverage(out, data_start, size);
}

void tn_safetensors_free(tn_safetensors *file) {
  yyjson_doc_free(file->header);
  tn_free(file->tensors);
}

const char *tn_safetensors_metadata(const tn_safetensors *file, const char *key) {
  return yyjson_get_str(
      yyjson_obj_get(yyjson_obj_get(yyjson_doc_get_root(file->header), METADATA_KEY), key));
}

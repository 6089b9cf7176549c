#include "runtime/load/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "runtime/base/errors.h"
#include "runtime/base/host_memory.h"
#include "runtime/base/json.h"
#include "runtime/tensor/dtype.h"
#include "runtime/tensor/geometry.h"
#include "tenon/weights.h"

#define METADATA_KEY "__metadata__"
#define REQUIRE_SOUND(condition, ...)                                 \
  do {                                                                \
    if (!(condition)) return TENON_FAIL(TENON_BAD_FILE, __VA_ARGS__); \
  } while (0)

enum { LENGTH_BYTES = 8 };

// Parsed JSON can be a hundred times its text. The longest real header needs less than this.
enum { MOST_PARSER_BYTES = 96 << 20 };

static tenon_status parse_json(const char *text, size_t length, json_t **out) {
  const tn_json_usage *usage = tn_json_begin(MOST_PARSER_BYTES);
  json_error_t error;
  *out = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
  if (usage->out_of_memory) return TENON_OUT_OF_MEMORY;
  if (usage->bytes > MOST_PARSER_BYTES) {
    return TENON_FAIL(TENON_UNSUPPORTED,
                      "the header takes more than the limit of %d bytes to parse",
                      MOST_PARSER_BYTES);
  }
  REQUIRE_SOUND(*out, "the header is not valid JSON: %s, at its byte %d", error.text,
                error.position);
  REQUIRE_SOUND(json_is_object(*out), "the header is not a JSON object");
  return TENON_OK;
}

// Says what a file is, where it is one that people commonly have instead.
static const char *lookalike_hint(const unsigned char *start) {
  if (memcmp(start, "version ", 8) == 0) return " (it is a Git LFS pointer, not the weights)";
  if (memcmp(start, "PK\3\4", 4) == 0) return " (it is a zip archive, as torch.save writes)";
  return start[0] == '<' ? " (it looks like a web page)" : "";
}

static tenon_status read_header(tn_source source, size_t size, json_t **out, size_t *data_start) {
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
  if (status == TENON_OK) status = parse_json(text, length, out);
  tn_free(text);
  *data_start = sizeof start + length;
  return status;
}

static tenon_status read_dtype(const json_t *entry, tenon_dtype *out) {
  const char *name = json_string_value(json_object_get(entry, "dtype"));
  REQUIRE_SOUND(name, "dtype is missing or not a string");
  for (int dtype = 1; dtype < TN_DTYPE_END; dtype++) {
    if (strcmp(tn_dtypes[dtype].safetensors_name, name) != 0) continue;
    *out = (tenon_dtype)dtype;
    return TENON_OK;
  }
  return TENON_FAIL(TENON_UNSUPPORTED, "Tenon has no dtype %s", name);
}

static tenon_status read_sizes(const json_t *entry, const char *key, int64_t *sizes, int *count) {
  const json_t *list = json_object_get(entry, key);
  REQUIRE_SOUND(json_is_array(list), "%s is missing or not a list", key);
  if (json_array_size(list) > TENON_MAX_RANK) {
    return TENON_FAIL(TENON_UNSUPPORTED, "%s has %zu entries, over the limit of %d", key,
                      json_array_size(list), TENON_MAX_RANK);
  }
  *count = (int)json_array_size(list);
  for (int i = 0; i < *count; i++) {
    const json_t *size = json_array_get(list, (size_t)i);
    sizes[i] = json_is_integer(size) ? json_integer_value(size) : -1;
    REQUIRE_SOUND(sizes[i] >= 0, "%s[%d] is not a whole number of 0 or more", key, i);
  }
  return TENON_OK;
}

static tenon_status read_entry(const json_t *entry, size_t data_start, size_t size,
                               tn_stored_tensor *out) {
  tenon_tensor *tensor = &out->tensor;
  int64_t offsets[TENON_MAX_RANK];
  int offset_count;
  size_t bytes;
  REQUIRE_SOUND(json_is_object(entry), "its entry is not a JSON object");
  TENON_TRY(read_dtype(entry, &tensor->dtype));
  TENON_TRY(read_sizes(entry, "shape", tensor->shape, &tensor->rank));
  TENON_TRY(read_sizes(entry, "data_offsets", offsets, &offset_count));
  if (tn_dense_bytes(tensor->dtype, tensor->rank, tensor->shape, &bytes)) return TENON_BAD_FILE;
  REQUIRE_SOUND(offset_count == 2 && offsets[0] <= offsets[1],
                "data_offsets %s is not a start and an end",
                tenon_format_shape(offset_count, offsets).text);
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

static tenon_status check_metadata(json_t *metadata) {
  if (json_is_null(metadata)) return TENON_OK;
  REQUIRE_SOUND(json_is_object(metadata), METADATA_KEY " is not a JSON object");
  const char *key;
  json_t *value;
  json_object_foreach(metadata, key, value) {
    REQUIRE_SOUND(json_is_string(value), METADATA_KEY " '%.200s' is not a string", key);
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
  out->tensors = tn_calloc(json_object_size(out->header), sizeof *out->tensors);
  if (!out->tensors) return TENON_OUT_OF_MEMORY;
  const char *name;
  json_t *entry;
  json_object_foreach(out->header, name, entry) {
    if (strcmp(name, METADATA_KEY) == 0) {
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
  json_decref(file->header);
  tn_free(file->tensors);
}

const char *tn_safetensors_metadata(const tn_safetensors *file, const char *key) {
  return json_string_value(json_object_get(json_object_get(file->header, METADATA_KEY), key));
}

// Weights in other files, which a model must not be able to use to read whatever it likes.
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

#include "model/onnx/reader.h"

static bool is_inside(const char *path, const char *folder) {
  const size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
  return strncmp(path, folder, length) == 0 && path[length] == '/';
}

// In a Hugging Face cache, the model and its data are both links into one folder of blobs.
static bool is_beside_real_model(const tn_reader *reader, const char *real) {
  char model[PATH_MAX], data[PATH_MAX];
  snprintf(data, sizeof data, "%s", real);
  return reader->path && realpath(reader->path, model) &&
         strcmp(dirname(model), dirname(data)) == 0;
}

static tenon_status resolve(const tn_reader *reader, upb_StringView location, char real[PATH_MAX]) {
  char given[PATH_MAX], folder[PATH_MAX], joined[2 * PATH_MAX + 2];
  TENON_REQUIRE(reader->path || reader->options->data_folder,
                "a model in memory needs data_folder in its options");
  TN_REQUIRE_VALID(
      location.size > 0 && location.size < PATH_MAX && !memchr(location.data, 0, location.size),
      "that is no file name");
  snprintf(given, sizeof given, "%s", reader->path ? reader->path : reader->options->data_folder);
  if (!realpath(reader->path ? dirname(given) : given, folder))
    return TENON_FAIL(TENON_NOT_FOUND, "cannot open its folder: %m");
  snprintf(joined, sizeof joined, "%s/%.*s/", folder, (int)location.size, location.data);
  TN_REQUIRE_VALID(location.data[0] != '/' && !strstr(joined + strlen(folder), "/../"),
                   "it is outside the model's folder");
  joined[strlen(joined) - 1] = 0;
  if (!realpath(joined, real)) {
    return errno == ENOENT ? TENON_FAIL(TENON_NOT_FOUND, "it is missing; copy it into %s", folder)
                           : TENON_FAIL(TENON_BAD_FILE, "cannot open: %m");
  }
  TN_REQUIRE_VALID(is_inside(real, folder) || is_beside_real_model(reader, real),
                   "it links to outside the model's folder");
  return TENON_OK;
}

tenon_status tn_close_external_data(tn_reader *reader) {
  const tenon_status status =
      reader->data_file ? tenon_file_check_unchanged(reader->data_file) : TENON_OK;
  tenon_file_close(reader->data_file);
  reader->data_file = NULL;
  return status == TENON_OK ? status
                            : TENON_FAIL(status, "%.*s: %s", TN_SHOWN(reader->data_location),
                                         tenon_error_message());
}

static tenon_status parse_count(upb_StringView digits, size_t *out) {
  *out = 0;
  bool is_count = digits.size > 0 && digits.size < 19;
  for (size_t i = 0; is_count && i < digits.size; i++) {
    is_count = digits.data[i] >= '0' && digits.data[i] <= '9';
    *out = *out * 10 + (size_t)(digits.data[i] - '0');
  }
  TN_REQUIRE_VALID(is_count, "'%.*s' is not a number of bytes", TN_SHOWN(digits));
  return TENON_OK;
}

static tenon_status open_at(tn_reader *reader, upb_StringView location, size_t offset,
                            size_t bytes) {
  if (!reader->data_file || !upb_StringView_IsEqual(location, reader->data_location)) {
    char real[PATH_MAX];
    TENON_TRY(tn_close_external_data(reader));
    TENON_TRY(resolve(reader, location, real));
    TENON_TRY(tenon_file_open(real, &reader->data_file));
    reader->data_location = location;
  }
  const size_t size = tenon_file_size(reader->data_file);
  char start[32] = "";
  // A pointer is short, and its bytes may be enough for a small tensor.
  if (size < 1024 && size > sizeof start)
    TENON_TRY(tenon_file_read(reader->data_file, 0, sizeof start, start));
  if (start[0] == 'v') TENON_TRY(tn_refuse_other_formats(start, sizeof start));
  TN_REQUIRE_VALID(offset <= size && bytes <= size - offset,
                   "it is truncated: it has %zu bytes, but the tensor ends at %zu", size,
                   offset + bytes);
  return TENON_OK;
}

tenon_status tn_find_external_data(tn_reader *reader, const onnx_TensorProto *proto, size_t bytes,
                                   size_t *offset) {
  size_t count, length = bytes;
  const onnx_StringStringEntryProto *const *entries = onnx_TensorProto_external_data(proto, &count);
  upb_StringView location = {0};
  *offset = 0;
  for (size_t i = 0; i < count; i++) {
    const upb_StringView key = onnx_StringStringEntryProto_key(entries[i]),
                         value = onnx_StringStringEntryProto_value(entries[i]);
    if (tn_view_is(key, "location")) location = value;
    if (tn_view_is(key, "offset")) TENON_TRY(parse_count(value, offset));
    if (tn_view_is(key, "length")) TENON_TRY(parse_count(value, &length));
  }
  TN_REQUIRE_VALID(length == bytes, "it has %zu bytes of external data, but its shape needs %zu",
                   length, bytes);
  const tenon_status status = open_at(reader, location, *offset, bytes);
  return status == TENON_OK ? status
                            : TENON_FAIL(status, "external data '%.*s': %s", TN_SHOWN(location),
                                         tenon_error_message());
}

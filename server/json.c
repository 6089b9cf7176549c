#include "server/json.h"

#include "server/protocol.h"

tenon_status parse_object(const char *text, size_t size, yyjson_doc **out) {
  const size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  TENON_REQUIRE(size < 2 || (text[0] != '\xFF' && text[0] != '\xFE'),
                "it is in UTF-16, but JSON must be in UTF-8");
  yyjson_read_err error;
  *out = yyjson_read_opts((char *)text + mark, size - mark, YYJSON_READ_ALLOW_INF_AND_NAN, NULL,
                          &error);
  if (!*out && error.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION) return OUT_OF_MEMORY();
  size_t line = 1, column = 1;
  if (!*out) yyjson_locate_pos(text + mark, size - mark, error.pos, &line, &column, NULL);
  TENON_REQUIRE(*out, "it is not valid JSON: %s, at line %zu, column %zu", error.msg, line, column);
  TENON_REQUIRE(yyjson_is_obj(yyjson_doc_get_root(*out)), "it must be a JSON object");
  return TENON_OK;
}

enum { MOST_FILE_BYTES = 16 << 20 };

tenon_status read_text(const char *path, char **text, size_t *size) {
  tenon_file *file;
  TENON_TRY(tenon_file_open(path, &file));
  *size = tenon_file_size(file);
  const tenon_status status =
      *size > MOST_FILE_BYTES
          ? TENON_FAIL(TENON_BAD_FILE, "it has more than %d bytes", MOST_FILE_BYTES)
      : (*text = calloc(*size + 1, 1)) ? tenon_file_read(file, 0, *size, *text)
                                       : OUT_OF_MEMORY();
  tenon_file_close(file);
  return status;
}

tenon_status read_json_file(const char *path, yyjson_doc **out) {
  char *text = NULL;
  size_t size = 0;
  tenon_status status = read_text(path, &text, &size);
  if (status == TENON_OK) status = parse_object(text, size, out);
  free(text);
  return status;
}

tenon_status get_optional(yyjson_val *object, const char *key, json_kind kind, yyjson_val **out) {
  static const struct {
    bool (*fits)(yyjson_val *value);
    const char *name;
  } kinds[] = {{yyjson_is_obj, "an object"},
               {yyjson_is_arr, "an array"},
               {yyjson_is_str, "a string"},
               {yyjson_is_uint, "an integer that is not negative"},
               {yyjson_is_bool, "true or false"}};
  *out = yyjson_obj_get(object, key);
  if (yyjson_is_null(*out)) *out = NULL;
  TENON_REQUIRE(!*out || kinds[kind].fits(*out), "'%s' must be %s", key, kinds[kind].name);
  return TENON_OK;
}

tenon_status get_required(yyjson_val *object, const char *key, json_kind kind, yyjson_val **out) {
  TENON_TRY(get_optional(object, key, kind, out));
  TENON_REQUIRE(*out, "'%s' is missing", key);
  return TENON_OK;
}

tenon_status read_shape(yyjson_val *sizes, tenon_tensor *out) {
  TENON_REQUIRE(yyjson_is_arr(sizes), "a shape must be an array");
  TENON_REQUIRE(yyjson_arr_size(sizes) <= TENON_MAX_RANK, "'shape' has more than %d sizes",
                TENON_MAX_RANK);
  out->rank = (int)yyjson_arr_size(sizes);
  uint64_t extent = 1;
  for (int i = 0; i < out->rank; i++) {
    yyjson_val *item = yyjson_arr_get(sizes, (size_t)i);
    const uint64_t size = yyjson_get_uint(item);
    TENON_REQUIRE(yyjson_is_uint(item), "'shape' must hold integers that are not negative");
    TENON_REQUIRE(size <= MOST_ELEMENTS / extent, "'shape' has more than %d elements",
                  MOST_ELEMENTS);
    extent *= size ? size : 1;
    out->shape[i] = (int64_t)size;
  }
  return TENON_OK;
}

void write_text(FILE *file, const char *text, size_t size) {
  yyjson_mut_val value = {0};
  yyjson_mut_set_strn(&value, size ? text : "", size);
  yyjson_mut_val_write_fp(
      file, &value, YYJSON_WRITE_ESCAPE_UNICODE | YYJSON_WRITE_ALLOW_INVALID_UNICODE, NULL, NULL);
}

void write_string(FILE *file, const char *before, const char *text) {
  fputs(before, file);
  write_text(file, text, strlen(text));
}

void write_integers(FILE *file, const char *before, const int64_t *items, int count) {
  fprintf(file, "%s[", before);
  for (int i = 0; i < count; i++) fprintf(file, "%s%" PRId64, comma_unless_first(i), items[i]);
  fputc(']', file);
}

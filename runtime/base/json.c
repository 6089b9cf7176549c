#include "runtime/base/json.h"

#include "runtime/base/host_memory.h"

static void *allocate(void *unused, size_t bytes) {
  (void)unused;
  return tn_malloc(bytes);
}

static void release(void *unused, void *memory) {
  (void)unused;
  tn_free(memory);
}

static void *reallocate(void *unused, void *old, size_t old_bytes, size_t bytes) {
  void *memory = allocate(unused, bytes);
  if (memory) memcpy(memory, old, old_bytes < bytes ? old_bytes : bytes), tn_free(old);
  return memory;
}

static const yyjson_alc host_memory = {allocate, reallocate, release, NULL};

tenon_status tn_parse_json(const char *what, const char *text, size_t size, yyjson_doc **out) {
  const size_t mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
  yyjson_read_err error;
  *out = yyjson_read_opts((char *)text + mark, size - mark, 0, &host_memory, &error);
  if (yyjson_is_obj(yyjson_doc_get_root(*out))) return TENON_OK;
  if (*out) return TENON_FAIL(TENON_BAD_FILE, "%s is not a JSON object", what);
  if (error.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION) return TENON_OUT_OF_MEMORY;
  size_t line = 1, column = 1;
  yyjson_locate_pos(text + mark, size - mark, error.pos, &line, &column, NULL);
  return TENON_FAIL(TENON_BAD_FILE, "%s is not valid JSON: %s, at line %zu, column %zu", what,
                    error.msg, line, column);
}

bool tn_write_json_string(const char *text, FILE *file) {
  yyjson_mut_val value = {0};
  yyjson_mut_set_str(&value, text);
  char *quoted = yyjson_mut_val_write_opts(&value, 0, &host_memory, NULL, NULL);
  if (quoted) fputs(quoted, file);
  tn_free(quoted);
  return quoted;
}

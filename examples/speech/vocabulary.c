#include "examples/speech/vocabulary.h"

#include "server/json.h"

static bool is_marker(const char *token) {
  const size_t length = strlen(token);
  return length > 2 && ((token[0] == '<' && token[length - 1] == '>') ||
                        (token[0] == '[' && token[length - 1] == ']'));
}

static tenon_status read_tokens(yyjson_val *table, vocabulary *words) {
  words->blank = -1;
  yyjson_obj_iter members = yyjson_obj_iter_with(table);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    const char *token = yyjson_get_str(key);
    yyjson_val *number = yyjson_obj_iter_get_val(key);
    const int64_t id = yyjson_is_int(number) ? yyjson_get_sint(number) : -1;
    TENON_REQUIRE(id >= 0 && id < MOST_CLASSES, "'%s' must have a whole number from 0 to %d", token,
                  MOST_CLASSES - 1);
    TENON_REQUIRE(yyjson_obj_getn(table, token, yyjson_get_len(key)) == number,
                  "'%s' is given twice", token);
    TENON_REQUIRE(!words->spellings[id], "two tokens have the number %" PRId64, id);
    if (id >= words->count) words->count = id + 1;
    if (strcmp(token, "<pad>") == 0 || strcmp(token, "[PAD]") == 0) words->blank = id;
    if (is_marker(token)) continue;
    TENON_REQUIRE(words->spellings[id] = strdup(strcmp(token, "|") == 0 ? " " : token),
                  "out of memory");
    tenon_make_printable(words->spellings[id]);
  }
  TENON_REQUIRE(
      words->blank >= 0,
      "it must be an object of tokens and their numbers, with <pad> or [PAD] for the blank");
  return TENON_OK;
}

tenon_status load_vocabulary(const char *path, vocabulary *words) {
  yyjson_doc *json = NULL;
  tenon_status status = read_json_file(path, &json);
  if (status == TENON_OK) status = read_tokens(yyjson_doc_get_root(json), words);
  yyjson_doc_free(json);
  return status == TENON_OK ? status
                            : TENON_FAIL(TENON_BAD_FILE, "%s: %s", path, tenon_error_message());
}

void free_vocabulary(vocabulary *words) {
  for (int64_t i = 0; i < words->count; i++) free(words->spellings[i]);
}

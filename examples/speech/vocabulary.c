#include "examples/speech/vocabulary.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static bool is_marker(const char *token) {
  const size_t length = strlen(token);
  return length > 2 && ((token[0] == '<' && token[length - 1] == '>') ||
                        (token[0] == '[' && token[length - 1] == ']'));
}

static tenon_status read_tokens(json_t *table, vocabulary *words) {
  const char *token;
  json_t *number;
  words->blank = -1;
  json_object_foreach(table, token, number) {
    const json_int_t id = json_is_integer(number) ? json_integer_value(number) : -1;
    TENON_REQUIRE(id >= 0 && id < MOST_CLASSES, "'%s' must have a whole number from 0 to %d", token,
                  MOST_CLASSES - 1);
    TENON_REQUIRE(!words->spellings[id], "two tokens have the number %lld", id);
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
  FILE *file = fopen(path, "r");
  if (!file) return TENON_FAIL(TENON_NOT_FOUND, "%s: cannot open: %m", path);
  char start[4] = "";
  // Editors on Windows write a byte order mark, which JSON does not allow.
  const bool has_mark = fread(start, 1, 3, file) == 3 && strcmp(start, "\xEF\xBB\xBF") == 0;
  json_error_t error = {.text = "cannot read"};
  json_t *table = fseek(file, has_mark ? 3 : 0, SEEK_SET) == 0
                      ? json_loadf(file, JSON_REJECT_DUPLICATES, &error)
                      : NULL;
  fclose(file);
  if (!table)
    return TENON_FAIL(TENON_BAD_FILE, "%s, line %d: not valid JSON in UTF-8: %s", path, error.line,
                      error.text);
  const tenon_status status = read_tokens(table, words);
  json_decref(table);
  return status == TENON_OK ? status
                            : TENON_FAIL(TENON_BAD_FILE, "%s: %s", path, tenon_error_message());
}

void free_vocabulary(vocabulary *words) {
  for (int64_t i = 0; i < words->count; i++) free(words->spellings[i]);
}

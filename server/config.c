#include "server/config.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

static tenon_status read_count(yyjson_val *root, const char *key, uint32_t most, uint32_t *out) {
  yyjson_val *count = yyjson_obj_get(root, key);
  if (!count || yyjson_is_null(count)) return TENON_OK;
  TENON_REQUIRE(
      yyjson_is_uint(count) && yyjson_get_uint(count) >= 1 && yyjson_get_uint(count) <= most,
      "'%s' must be an integer from 1 to %u", key, most);
  *out = (uint32_t)yyjson_get_uint(count);
  return TENON_OK;
}

// One label to a line. yyjson then checks that they are UTF-8.
static tenon_status split_lines(const char *text, size_t size, yyjson_mut_doc *doc,
                                yyjson_mut_val *labels) {
  TENON_REQUIRE(strlen(text) == size, "it is in UTF-16, or is not text; save it as UTF-8");
  for (const char *line = text + (strncmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0);
       line[strspn(line, "\r\n")];) {
    const size_t length = strcspn(line, "\r\n");
    size_t kept = length;
    while (kept && strchr(" \t", line[kept - 1])) kept--;
    if (!yyjson_mut_arr_add_strn(doc, labels, line, kept)) return OUT_OF_MEMORY();
    line += length + (line[length] != 0) + (line[length] == '\r' && line[length + 1] == '\n');
  }
  TENON_REQUIRE(yyjson_mut_arr_size(labels), "it is empty");
  char *json = yyjson_mut_val_write(labels, 0, NULL);
  free(json);
  TENON_REQUIRE(json, "it is not UTF-8; save it as that");
  return TENON_OK;
}

static tenon_status read_labels(const char *folder, yyjson_val *given, yyjson_doc **out) {
  bool are_strings = yyjson_is_arr(given) || yyjson_is_str(given);
  for (size_t i = 0; are_strings && i < yyjson_arr_size(given); i++)
    are_strings = yyjson_is_str(yyjson_arr_get(given, i));
  TENON_REQUIRE(are_strings, "'labels' must be an array of strings, or a file's name");
  const char *name = yyjson_get_str(given), *suffix = name ? strrchr(name, '.') : NULL;
  TENON_REQUIRE(!suffix || strcasecmp(suffix, ".json") != 0,
                "a file of labels has one on each line; put a JSON array in config.json itself");
  yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
  yyjson_mut_val *labels =
      yyjson_is_arr(given) ? yyjson_val_mut_copy(doc, given) : yyjson_mut_arr(doc);
  char path[PATH_MAX], *text = NULL;
  size_t size = 0;
  tenon_status status = TENON_OK;
  if (name) {
    snprintf(path, sizeof path, "%s/%s", folder, name);
    status = strchr(name, '/') ? TENON_FAIL(TENON_BAD_FILE, "it must lie beside config.json")
                               : read_text(path, &text, &size);
    if (status == TENON_OK) status = split_lines(text, size, doc, labels);
    if (status != TENON_OK) tenon_set_error_message("labels '%s': %s", name, tenon_error_message());
  }
  if (status == TENON_OK && !(*out = yyjson_mut_val_imut_copy(labels, NULL)))
    status = OUT_OF_MEMORY();
  yyjson_mut_doc_free(doc);
  free(text);
  return status;
}

static tenon_status check_keys(yyjson_val *root) {
  static const char *const known[] = {"precision", "batching", "max_batch", "max_queue",
                                      "workers",   "warm_up",  "labels"};
  yyjson_obj_iter members = yyjson_obj_iter_with(root);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    size_t i = 0;
    while (i < COUNT_OF(known) && !yyjson_equals_str(key, known[i])) i++;
    TENON_REQUIRE(i < COUNT_OF(known),
                  "there is no key '%.100s'; there are precision, batching, max_batch, max_queue, "
                  "workers, warm_up and labels",
                  yyjson_get_str(key));
    TENON_REQUIRE(yyjson_obj_get(root, known[i]) == yyjson_obj_iter_get_val(key),
                  "'%s' is given twice", known[i]);
  }
  return TENON_OK;
}

static tenon_status read_members(const char *folder, yyjson_val *root, model_config *config) {
  yyjson_val *precision, *batching, *labels = yyjson_obj_get(root, "labels");
  TENON_TRY(check_keys(root));
  TENON_TRY(get_optional(root, "precision", JSON_STRING, &precision));
  TENON_TRY(get_optional(root, "batching", JSON_FLAG, &batching));
  TENON_TRY(get_optional(root, "warm_up", JSON_ARRAY, &config->warm_up));
  TENON_TRY(read_count(root, "max_batch", 1 << 16, &config->batching.max_batch));
  TENON_TRY(read_count(root, "max_queue", 1 << 16, &config->batching.max_queue));
  TENON_TRY(read_count(root, "workers", 1024, &config->batching.workers));
  if (precision) config->precision = yyjson_get_str(precision);
  if (yyjson_is_false(batching)) config->batching.max_batch = 1;
  config->batching.assume_rows_apart = yyjson_is_true(batching);
  return labels && !yyjson_is_null(labels) ? read_labels(folder, labels, &config->labels)
                                           : TENON_OK;
}

tenon_status read_config(const char *folder, model_config *config) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/config.pbtxt", folder);
  if (access(path, F_OK) == 0)
    LOG("warning: %s is not read; Tenon's settings go in config.json", path);
  snprintf(path, sizeof path, "%s/config.json", folder);
  if (access(path, F_OK) != 0 && errno == ENOENT) return TENON_OK;
  tenon_status status = read_json_file(path, &config->json);
  if (status == TENON_OK) status = read_members(folder, yyjson_doc_get_root(config->json), config);
  return status == TENON_OK ? status
                            : TENON_FAIL(TENON_BAD_FILE, "%s: %s", path, tenon_error_message());
}

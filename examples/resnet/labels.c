#include "examples/resnet/labels.h"

#include "server/json.h"

static tenon_status read_names(yyjson_val *root, labels *out) {
  yyjson_val *table;
  TENON_TRY(get_required(root, "id2label", JSON_OBJECT, &table));
  yyjson_obj_iter members = yyjson_obj_iter_with(table);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    const char *number = yyjson_get_str(key), *name = yyjson_get_str(yyjson_obj_iter_get_val(key));
    int64_t id;
    TENON_REQUIRE(parse_digits(number, RESNET_CLASSES - 1, &id) && name && !out->names[id],
                  "'%s' in id2label must be a class from 0 to %d, given once, with a string",
                  number, RESNET_CLASSES - 1);
    TENON_REQUIRE(out->names[id] = strdup(name), "out of memory");
    tenon_make_printable(out->names[id]);
  }
  return TENON_OK;
}

tenon_status load_labels(const char *path, labels *out) {
  yyjson_doc *json = NULL;
  tenon_status status = read_json_file(path, &json);
  if (status == TENON_OK) status = read_names(yyjson_doc_get_root(json), out);
  yyjson_doc_free(json);
  return status == TENON_OK ? status
                            : TENON_FAIL(TENON_BAD_FILE, "%s: %s", path, tenon_error_message());
}

void free_labels(labels *all) {
  for (int i = 0; i < RESNET_CLASSES; i++) free(all->names[i]);
}

#include "runtime/schema/attributes.h"

#include <string.h>

#include "runtime/base/errors.h"
#include "runtime/base/settings.h"

static const struct {
  const char *description;
  size_t size;
} types[] = {
    [TENON_ATTR_BOOL] = {"a bool", sizeof(bool)},
    [TENON_ATTR_INT] = {"an integer", sizeof(int64_t)},
    [TENON_ATTR_FLOAT] = {"a number", sizeof(double)},
    [TENON_ATTR_PAIR] = {"a pair of integers", 2 * sizeof(int64_t)},
    [TENON_ATTR_CHOICE] = {"a string", sizeof(int32_t)},
};

static bool is_type(tenon_attribute_type type) {
  return type >= TENON_ATTR_BOOL && type <= TENON_ATTR_CHOICE;
}

static int attribute_count(const tenon_op *op) {
  int count = 0;
  while (count < TENON_MAX_ATTRIBUTES && op->attributes[count].name) count++;
  return count;
}

static const tenon_attribute *find_attribute(const tenon_op *op, const char *name) {
  for (int i = 0, count = attribute_count(op); i < count; i++) {
    if (strcmp(op->attributes[i].name, name) == 0) return &op->attributes[i];
  }
  return NULL;
}

typedef struct name_list {
  char text[256];
} name_list;

static void append(name_list *list, const char *name) {
  if (list->text[0]) strncat(list->text, ", ", sizeof list->text - 1 - strlen(list->text));
  strncat(list->text, name, sizeof list->text - 1 - strlen(list->text));
}

static name_list list_choices(const tenon_attribute *attribute) {
  name_list list = {""};
  for (const char *const *choice = attribute->choices; *choice; choice++) append(&list, *choice);
  return list;
}

static tenon_status check_choices(const tenon_op *op, const void *options) {
  for (int i = 0, count = attribute_count(op); i < count; i++) {
    const tenon_attribute *attribute = &op->attributes[i];
    if (attribute->type != TENON_ATTR_CHOICE) continue;
    int32_t value, known = 0;
    memcpy(&value, (const char *)options + attribute->offset, sizeof value);
    while (known <= value && attribute->choices[known]) known++;
    TENON_REQUIRE(value >= 0 && value < known, "%s is %d, which is none of %s", attribute->name,
                  value, list_choices(attribute).text);
  }
  return TENON_OK;
}

tenon_status tn_check_attribute_schema(const tenon_op *op) {
  const size_t size = tn_options_size(op);
  TENON_REQUIRE(!op->default_options || (size >= sizeof size && size <= TENON_MAX_OPTIONS_SIZE),
                "default_options must begin with its size, of at most %d bytes, not %zu",
                TENON_MAX_OPTIONS_SIZE, size);
  for (int i = 0, count = attribute_count(op); i < count; i++) {
    const tenon_attribute *attribute = &op->attributes[i];
    TENON_REQUIRE(is_type(attribute->type), "attribute '%s' has no type", attribute->name);
    TENON_REQUIRE(attribute->offset >= sizeof size && attribute->offset < size &&
                      types[attribute->type].size <= size - attribute->offset,
                  "attribute '%s' is not a field of default_options", attribute->name);
    TENON_REQUIRE(attribute->type != TENON_ATTR_CHOICE || attribute->choices,
                  "attribute '%s' has no choices", attribute->name);
    TENON_REQUIRE(find_attribute(op, attribute->name) == attribute, "two attributes are named '%s'",
                  attribute->name);
  }
  return check_choices(op, op->default_options);
}

tenon_status tn_complete_options(const tenon_op *op, const void *given, tenon_any_options *buffer,
                                 const void **out) {
  const size_t size = tn_options_size(op);
  *out = op->default_options;
  if (!given || size == 0) return TENON_OK;
  if (*(const size_t *)given == size) {
    *out = given;
  } else {
    memcpy(buffer, op->default_options, size);
    TENON_TRY(tn_read_struct("options", given, buffer, size));
    *out = buffer;
  }
  return check_choices(op, *out);
}

// Turns an integer into whichever other type it may stand for.
static tenon_named_value widen(tenon_named_value value, tenon_attribute_type wanted) {
  if (value.type != TENON_ATTR_INT) return value;
  const int64_t integer = value.as.integer;
  if (wanted == TENON_ATTR_FLOAT) {
    value.as.real = (double)integer;
  } else if (wanted == TENON_ATTR_PAIR) {
    value.as.pair[0] = value.as.pair[1] = integer;
  } else if (wanted == TENON_ATTR_BOOL && (integer == 0 || integer == 1)) {
    value.as.flag = integer;
  } else {
    return value;
  }
  value.type = wanted;
  return value;
}

static tenon_status store_choice(const tenon_attribute *attribute, const char *choice,
                                 void *field) {
  for (int32_t i = 0; choice && attribute->choices[i]; i++) {
    if (strcmp(attribute->choices[i], choice) != 0) continue;
    memcpy(field, &i, sizeof i);
    return TENON_OK;
  }
  return TENON_FAIL(TENON_INVALID_ARGUMENT, "%s is '%s', but must be one of %s", attribute->name,
                    choice ? choice : "", list_choices(attribute).text);
}

static tenon_status store_value(const tenon_op *op, const tenon_named_value *given,
                                tenon_any_options *options) {
  TENON_REQUIRE(given->name, "an attribute's name is NULL");
  const tenon_attribute *attribute = find_attribute(op, given->name);
  if (!attribute) {
    name_list known = {""};
    for (int i = 0; i < attribute_count(op); i++) append(&known, op->attributes[i].name);
    return TENON_FAIL(TENON_INVALID_ARGUMENT, "unknown attribute '%s'; it takes %s", given->name,
                      known.text[0] ? known.text : "none");
  }
  const tenon_named_value value = widen(*given, attribute->type);
  TENON_REQUIRE(value.type == attribute->type, "%s must be %s, but is %s", attribute->name,
                types[attribute->type].description,
                is_type(value.type) ? types[value.type].description : "of no type");
  void *field = options->bytes + attribute->offset;
  if (value.type == TENON_ATTR_CHOICE) return store_choice(attribute, value.as.choice, field);
  memcpy(field, &value.as, types[value.type].size);
  return TENON_OK;
}

tenon_status tenon_op_parse_options(const tenon_op *op, const tenon_named_value *values,
                                    int value_count, tenon_any_options *out) {
  TENON_TRY(tn_check_op_handle(__func__, op));
  TN_REQUIRE_NON_NULL(out);
  TENON_REQUIRE(value_count == 0 || (value_count > 0 && values),
                "%s: values is NULL or value_count is negative", op->name);
  tenon_any_options options = {.struct_size = sizeof(size_t)};
  if (op->default_options) memcpy(&options, op->default_options, tn_options_size(op));
  for (int i = 0; i < value_count; i++) {
    TENON_TRY(tn_in_context(op->name, store_value(op, &values[i], &options)));
  }
  *out = options;
  return TENON_OK;
}

#include "runtime/schema/attributes.h"

#include <string.h>

#include "runtime/base/errors.h"
#include "runtime/base/host_memory.h"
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
    [TENON_ATTR_INTS] = {"a list of integers", sizeof(tenon_int_list)},
    [TENON_ATTR_FLOATS] = {"a list of numbers", sizeof(tenon_float_list)},
    [TENON_ATTR_STRING] = {"a string", sizeof(const char *)},
    [TENON_ATTR_DTYPE] = {"a dtype", sizeof(tenon_dtype)},
};

enum { LONGEST_LIST = 1 << 28 };

static bool is_type(tenon_attribute_type type) {
  return type >= TENON_ATTR_BOOL && type <= TENON_ATTR_DTYPE;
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

tenon_named_value tn_read_attribute(const tenon_attribute *attribute, const void *options) {
  tenon_named_value value = {attribute->name, attribute->type, {.pair = {0}}};
  memcpy(&value.as, (const char *)options + attribute->offset, types[attribute->type].size);
  return value;
}

static tenon_status check_choice(const tenon_attribute *attribute, const void *options) {
  int32_t value, known = 0;
  memcpy(&value, (const char *)options + attribute->offset, sizeof value);
  while (known <= value && attribute->choices[known]) known++;
  TENON_REQUIRE(value >= 0 && value < known, "%s is %d, which is none of %s", attribute->name,
                value, list_choices(attribute).text);
  return TENON_OK;
}

// Both kinds of list have the same layout.
static tenon_status check_value(tenon_named_value value) {
  if (value.type == TENON_ATTR_INTS || value.type == TENON_ATTR_FLOATS) {
    const tenon_int_list list = value.as.ints;
    TENON_REQUIRE(list.count >= 0 && list.count <= LONGEST_LIST,
                  "%s has %lld items, but must have 0 to %d", value.name, (long long)list.count,
                  LONGEST_LIST);
    TENON_REQUIRE(list.items || list.count == 0, "%s is not empty, but its items are NULL",
                  value.name);
  }
  TENON_REQUIRE(value.type != TENON_ATTR_STRING || value.as.string, "%s is NULL", value.name);
  TENON_REQUIRE(
      value.type != TENON_ATTR_DTYPE || !value.as.dtype || tenon_dtype_size(value.as.dtype),
      "%s is %d, which is not a tenon_dtype", value.name, value.as.dtype);
  return TENON_OK;
}

static tenon_status check_values(const tenon_op *op, const void *options) {
  for (int i = 0, count = attribute_count(op); i < count; i++) {
    const tenon_attribute *attribute = &op->attributes[i];
    if (attribute->type == TENON_ATTR_CHOICE) TENON_TRY(check_choice(attribute, options));
    if (attribute->type > TENON_ATTR_CHOICE)
      TENON_TRY(check_value(tn_read_attribute(attribute, options)));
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
  return check_values(op, op->default_options);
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
  return check_values(op, *out);
}

// The bytes that the attribute points to, outside its struct.
static size_t bytes_outside(tenon_named_value value) {
  if (value.type == TENON_ATTR_STRING) return strlen(value.as.string) + 1;
  const bool is_list = value.type == TENON_ATTR_INTS || value.type == TENON_ATTR_FLOATS;
  return is_list ? (size_t)value.as.ints.count * sizeof(int64_t) : 0;
}

static size_t aligned(size_t bytes) { return (bytes + 7) / 8 * 8; }

tenon_status tn_clone_options(const tenon_op *op, const void *given, void **out) {
  tenon_any_options buffer;
  const void *options;
  *out = NULL;
  TENON_TRY(tn_complete_options(op, given, &buffer, &options));
  if (!options) return TENON_OK;
  const size_t size = tn_options_size(op);
  size_t total = aligned(size);
  for (int i = 0; i < attribute_count(op); i++) {
    total += aligned(bytes_outside(tn_read_attribute(&op->attributes[i], options)));
  }
  char *clone = tn_malloc(total);
  if (!clone) return TENON_OUT_OF_MEMORY;
  memcpy(clone, options, size);
  char *next = clone + aligned(size);
  for (int i = 0; i < attribute_count(op); i++) {
    const tenon_named_value value = tn_read_attribute(&op->attributes[i], options);
    const size_t bytes = bytes_outside(value);
    if (bytes == 0) continue;
    // A list begins with its pointer, and a string is one.
    memcpy(next, value.as.string, bytes);
    memcpy(clone + op->attributes[i].offset, (const void *)&next, sizeof next);
    next += aligned(bytes);
  }
  *out = clone;
  return TENON_OK;
}

// Turns a value into the type that is wanted, if it may stand for that.
static tenon_named_value convert(const tenon_named_value *given, tenon_attribute_type wanted) {
  const bool is_integer = given->type == TENON_ATTR_INT;
  const bool is_text = given->type == TENON_ATTR_CHOICE || given->type == TENON_ATTR_STRING;
  const tenon_int_list list = given->as.ints;
  const int64_t integer = given->as.integer;
  tenon_named_value value = {given->name, wanted, given->as};
  if (is_integer && wanted == TENON_ATTR_FLOAT) {
    value.as.real = (double)integer;
  } else if (is_integer && wanted == TENON_ATTR_PAIR) {
    value.as.pair[1] = integer;
  } else if (is_integer && wanted == TENON_ATTR_BOOL && (integer == 0 || integer == 1)) {
    value.as.flag = integer;
  } else if ((is_integer || given->type == TENON_ATTR_PAIR) && wanted == TENON_ATTR_INTS) {
    value.as.ints = (tenon_int_list){given->as.pair, is_integer ? 1 : 2};
  } else if (given->type == TENON_ATTR_FLOAT && wanted == TENON_ATTR_FLOATS) {
    value.as.floats = (tenon_float_list){&given->as.real, 1};
  } else if (given->type == TENON_ATTR_INTS && wanted == TENON_ATTR_PAIR && list.count == 2 &&
             list.items) {
    memcpy(value.as.pair, list.items, sizeof value.as.pair);
  } else if (!is_text || (wanted != TENON_ATTR_CHOICE && wanted != TENON_ATTR_STRING)) {
    return *given;
  }
  return value;
}

static tenon_status store_dtype(const tenon_attribute *attribute, const char *name, void *field) {
  for (tenon_dtype dtype = TENON_BOOL; name && tenon_dtype_size(dtype); dtype++) {
    if (strcmp(tenon_dtype_name(dtype), name) != 0) continue;
    memcpy(field, &dtype, sizeof dtype);
    return TENON_OK;
  }
  return TENON_FAIL(TENON_INVALID_ARGUMENT, "%s is '%s', which names no dtype", attribute->name,
                    name ? name : "");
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
  void *field = options->bytes + attribute->offset;
  const tenon_named_value as_text = convert(given, TENON_ATTR_STRING);
  if (attribute->type == TENON_ATTR_DTYPE && as_text.type == TENON_ATTR_STRING) {
    return store_dtype(attribute, as_text.as.string, field);
  }
  const tenon_named_value value = convert(given, attribute->type);
  TENON_REQUIRE(value.type == attribute->type, "%s must be %s, but is %s", attribute->name,
                types[attribute->type].description,
                is_type(value.type) ? types[value.type].description : "of no type");
  TENON_TRY(check_value(value));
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

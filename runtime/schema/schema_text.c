// An op's schema, in words.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "runtime/base/errors.h"
#include "runtime/schema/attributes.h"

typedef struct writer {
  char *text;
  size_t size, length;
} writer;

__attribute__((format(printf, 2, 3))) static void put(writer *w, const char *format, ...) {
  const bool has_room = w->text && w->length < w->size;
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(has_room ? w->text + w->length : NULL,
                               has_room ? w->size - w->length : 0, format, arguments);
  va_end(arguments);
  if (length > 0) w->length += (size_t)length;
}

static void put_arguments(writer *w, const tenon_argument *arguments, int capacity) {
  for (int i = 0; i < capacity && arguments[i].name; i++) {
    put(w, "%s%s%s%s", i ? ", " : "", arguments[i].name,
        arguments[i].flags & TENON_ARG_VARIADIC ? "..." : "",
        arguments[i].flags & TENON_ARG_OPTIONAL ? "?" : "");
  }
}

static void put_list(writer *w, const tenon_named_value *list) {
  put(w, "[");
  for (int64_t i = 0; i < list->as.ints.count; i++) {
    if (list->type == TENON_ATTR_INTS) {
      put(w, "%s%" PRId64, i ? ", " : "", list->as.ints.items[i]);
    } else {
      put(w, "%s%g", i ? ", " : "", list->as.floats.items[i]);
    }
  }
  put(w, "]");
}

static void put_default(writer *w, const tenon_attribute *attribute, const void *options) {
  const tenon_named_value value = tn_read_attribute(attribute, options);
  const int64_t *integers = value.as.pair;
  switch (attribute->type) {
    case TENON_ATTR_BOOL: put(w, "%s", value.as.flag ? "true" : "false"); break;
    case TENON_ATTR_INT: put(w, *integers == INT64_MIN ? "none" : "%" PRId64, *integers); break;
    case TENON_ATTR_FLOAT: put(w, "%g", value.as.real); break;
    case TENON_ATTR_PAIR: put(w, "%s", tenon_format_shape(2, integers).text); break;
    case TENON_ATTR_CHOICE: put(w, "%s", attribute->choices[(int32_t)*integers]); break;
    case TENON_ATTR_INTS:
    case TENON_ATTR_FLOATS: put_list(w, &value); break;
    case TENON_ATTR_STRING: put(w, "\"%s\"", value.as.string); break;
    case TENON_ATTR_DTYPE:
      put(w, "%s", value.as.dtype ? tenon_dtype_name(value.as.dtype) : "none");
      break;
  }
}

size_t tenon_op_describe(const tenon_op *op, char *text, size_t size) {
  writer w = {text, size, 0};
  put(&w, "%s", "");
  if (tn_check_op_handle(__func__, op) != TENON_OK || tn_check_attribute_schema(op) != TENON_OK)
    return 0;
  put(&w, "%s(", op->name);
  put_arguments(&w, op->inputs, TENON_MAX_INPUTS);
  for (int i = 0; i < TENON_MAX_ATTRIBUTES && op->attributes[i].name; i++) {
    put(&w, "%s%s=", i ? ", " : "; ", op->attributes[i].name);
    put_default(&w, &op->attributes[i], op->default_options);
  }
  put(&w, ") -> ");
  put_arguments(&w, op->outputs, TENON_MAX_OUTPUTS);
  return w.length;
}

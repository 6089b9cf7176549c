// An op's attributes are the fields of its options struct.
#ifndef TENON_RUNTIME_SCHEMA_ATTRIBUTES_H_
#define TENON_RUNTIME_SCHEMA_ATTRIBUTES_H_

#include "tenon/op.h"

static inline tenon_status tn_check_op_handle(const char *function, const tenon_op *op) {
  TENON_REQUIRE(op, "%s: op is NULL", function);
  TENON_REQUIRE(op->struct_size == sizeof *op,
                "%s: the op's struct_size is %zu, but this Tenon's tenon_op has %zu bytes; "
                "rebuild it with this Tenon's headers",
                function, op->struct_size, sizeof *op);
  TENON_REQUIRE(op->name, "%s: the op has no name", function);
  return TENON_OK;
}

tenon_status tn_check_attribute_schema(const tenon_op *op);

// Points `*out` at complete, valid options: the caller's, the defaults, or a merger in `buffer`.
tenon_status tn_complete_options(const tenon_op *op, const void *given, tenon_any_options *buffer,
                                 const void **out);

// The same, as one block for tn_free that also holds the lists and strings. NULL if the op has
// none.
tenon_status tn_clone_options(const tenon_op *op, const void *given, void **out);

// A choice is read as its number.
tenon_named_value tn_read_attribute(const tenon_attribute *attribute, const void *options);

static inline size_t tn_options_size(const tenon_op *op) {
  return op->default_options ? *(const size_t *)op->default_options : 0;
}

#endif  // TENON_RUNTIME_SCHEMA_ATTRIBUTES_H_

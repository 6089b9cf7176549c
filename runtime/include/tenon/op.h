// Defining, registering and calling ops. The built-in ops use nothing else.
#ifndef TENON_OP_H_
#define TENON_OP_H_

#include "tenon/request.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_MAX_INPUTS 12
#define TENON_MAX_OUTPUTS 8
#define TENON_MAX_ATTRIBUTES 16
#define TENON_MAX_OPTIONS_SIZE 256

// Without flags an argument is required, is on the request's device, reaches the kernel contiguous
// and overlaps no output. The runtime copies to and from temporaries where that takes it.
typedef enum tenon_argument_flag {
  TENON_ARG_OPTIONAL = 1 << 0,     // An input that may be absent.
  TENON_ARG_ANY_STRIDES = 1 << 1,  // The kernel handles any strides itself.
  TENON_ARG_MAY_BE_HOST = 1 << 2,  // A host input is accepted, and uploaded for the kernel.
  TENON_ARG_ANY_DEVICE = 1 << 3,   // The kernel gets the tensor wherever it is.
  TENON_ARG_IN_PLACE = 1 << 4,     // The kernel allows this input to be exactly output 0.
  TENON_ARG_MUTABLE = 1 << 5,      // The kernel may write this input; see tenon_call_will_write.
} tenon_argument_flag;

typedef struct tenon_argument {
  const char *name;
  uint32_t flags;
} tenon_argument;

// Each names the C type of the attribute's field in the op's options struct.
typedef enum tenon_attribute_type {
  TENON_ATTR_BOOL = 1,    // bool
  TENON_ATTR_INT = 2,     // int64_t
  TENON_ATTR_FLOAT = 3,   // double
  TENON_ATTR_PAIR = 4,    // int64_t[2]
  TENON_ATTR_CHOICE = 5,  // An enum or int32_t that indexes `choices`.
} tenon_attribute_type;

typedef struct tenon_attribute {
  const char *name;
  tenon_attribute_type type;
  size_t offset;
  const char *const *choices;  // Ends with NULL.
} tenon_attribute;

#define TENON_ATTRIBUTE(options_type, field, type) \
  {#field, type, offsetof(options_type, field), NULL}
#define TENON_CHOICE_ATTRIBUTE(options_type, field, choices) \
  {#field, TENON_ATTR_CHOICE, offsetof(options_type, field), choices}

// One call in progress, as a shape function or a kernel sees it; see tenon/kernel.h.
typedef struct tenon_call tenon_call;
typedef tenon_status (*tenon_op_function)(tenon_call *call);

// An op's definition is also its handle. It is not copied, so it must outlive the runtimes that
// register it; a static const is usual. Each list ends at its first entry without a name.
typedef struct tenon_op {
  size_t struct_size;  // sizeof(tenon_op)
  const char *name;
  const char *summary;
  tenon_argument inputs[TENON_MAX_INPUTS];
  tenon_argument outputs[TENON_MAX_OUTPUTS];
  tenon_attribute attributes[TENON_MAX_ATTRIBUTES];
  // An options struct that begins with its own size as a size_t. NULL if there are no attributes.
  const void *default_options;
  tenon_op_function shape;  // Validates, and declares the outputs. Must not read GPU memory.
  tenon_op_function cpu;    // Either kernel may be NULL.
  tenon_op_function cuda;
  void *user_data;
} tenon_op;

// Checks the definition and makes the op callable by name, while other threads serve.
TENON_MUST_USE tenon_status tenon_op_register(tenon_runtime *runtime, const tenon_op *op);

TENON_MUST_USE tenon_status tenon_op_find(const tenon_runtime *runtime, const char *name,
                                          const tenon_op **out);

// Lists the ops in order of registration. Returns NULL past the last.
const tenon_op *tenon_op_at(const tenon_runtime *runtime, int index);

// Writes the op's schema as snprintf would, and returns its full length. For example:
// "sgemm(a, b, c?; alpha=1, beta=1, trans_a=false, ...) -> out". A default of INT64_MIN is "none".
size_t tenon_op_describe(const tenon_op *op, char *text, size_t size);

// Calls an op by handle: no lock and no string work.
//
// An absent input is NULL, or lies past `input_count`. `options` is the op's options struct, or
// NULL for the defaults. An unset output is allocated. A set one is written, and must have the
// result's type and shape; where the length depends on the data, a longer one is narrowed to it.
// An output that the call does not produce is left alone, and may be NULL or past `output_count`.
// A call that is refused changes no output.
TENON_MUST_USE tenon_status tenon_op_call(tenon_request *request, const tenon_op *op,
                                          const tenon_tensor *const *inputs, int input_count,
                                          const void *options, tenon_tensor *const *outputs,
                                          int output_count);

// An attribute given by name. An integer also serves as a float, a pair, or (0 or 1) a bool.
typedef struct tenon_named_value {
  const char *name;
  tenon_attribute_type type;  // Says which member is set.
  union {
    bool flag;
    int64_t integer;
    double real;
    int64_t pair[2];
    const char *choice;
  } as;
} tenon_named_value;

// Room for any op's options struct.
typedef union tenon_any_options {
  size_t struct_size;
  double alignment;
  unsigned char bytes[TENON_MAX_OPTIONS_SIZE];
} tenon_any_options;

// Builds the options for tenon_op_call from the op's defaults and `values`.
TENON_MUST_USE tenon_status tenon_op_parse_options(const tenon_op *op,
                                                   const tenon_named_value *values, int value_count,
                                                   tenon_any_options *out);

// tenon_op_find, tenon_op_parse_options and tenon_op_call in one.
TENON_MUST_USE tenon_status tenon_op_call_by_name(tenon_request *request, const char *name,
                                                  const tenon_tensor *const *inputs,
                                                  int input_count, const tenon_named_value *values,
                                                  int value_count, tenon_tensor *const *outputs,
                                                  int output_count);

#ifdef __cplusplus
}
#endif

#endif  // TENON_OP_H_

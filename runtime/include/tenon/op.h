// Defining, registering and calling ops. The built-in ops use nothing else.
#ifndef TENON_OP_H_
#define TENON_OP_H_

#include "tenon/request.h"

#ifdef __cplusplus
extern "C" {
#endif

// The most that a schema can name. The last may be variadic, and stand for many tensors.
#define TENON_MAX_INPUTS 12
#define TENON_MAX_OUTPUTS 8
#define TENON_MAX_VARIADIC 16384  // The most inputs, and the most outputs, of one call.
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
  TENON_ARG_VARIADIC = 1 << 6,     // The last input or output stands for one or more tensors.
} tenon_argument_flag;

typedef struct tenon_argument {
  const char *name;
  uint32_t flags;
} tenon_argument;

typedef struct tenon_int_list {
  const int64_t *items;
  int64_t count;
} tenon_int_list;

typedef struct tenon_float_list {
  const double *items;
  int64_t count;
} tenon_float_list;

// Each names the C type of the attribute's field in the op's options struct.
typedef enum tenon_attribute_type {
  TENON_ATTR_BOOL = 1,    // bool
  TENON_ATTR_INT = 2,     // int64_t
  TENON_ATTR_FLOAT = 3,   // double
  TENON_ATTR_PAIR = 4,    // int64_t[2]
  TENON_ATTR_CHOICE = 5,  // An enum or int32_t that indexes `choices`.
  TENON_ATTR_INTS = 6,    // tenon_int_list
  TENON_ATTR_FLOATS = 7,  // tenon_float_list
  TENON_ATTR_STRING = 8,  // const char *, which is not NULL.
  TENON_ATTR_DTYPE = 9,   // tenon_dtype, or 0 for none.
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
  // Both are optional; see tenon_op_prepare. The first sees only the constant inputs, which it must
  // validate, and may set call->state. The second frees a state that is not NULL, even if the first
  // failed. It runs on any thread, and must not wait for a request.
  tenon_op_function prepare;
  void (*release)(void *state);
} tenon_op;

// Checks the definition and makes the op callable by name, while other threads serve. It may hide a
// built-in op of that name, unless that is one of the core ops of docs/ops.md.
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

// Runs only the shape function, to learn what the call would produce on the request's device.
//
// An input is a tensor, or a description: an unset tensor with a dtype, rank and shape, and either
// strides or zeros for contiguous ones. Each of `outputs` is overwritten with a description, or
// zeroed if the call does not produce it. A size may be TENON_DATA_DEPENDENT. `workspace_bytes` may
// be NULL, and leaves out what a kernel decides to take as it runs, through tenon_call_scratch.
TENON_MUST_USE tenon_status tenon_op_infer(tenon_request *request, const tenon_op *op,
                                           const tenon_tensor *const *inputs, int input_count,
                                           const void *options, tenon_tensor *outputs,
                                           int output_count, size_t *workspace_bytes);

// One use of an op on one device, with its options and constant inputs. Threads may share it.
typedef struct tenon_prepared_op tenon_prepared_op;

// Copies the options, keeps references to the inputs that are not NULL, and runs the op's prepare
// step, which may pack them. Nothing may write those inputs afterwards.
TENON_MUST_USE tenon_status tenon_op_prepare(tenon_request *request, const tenon_op *op,
                                             const tenon_tensor *const *constants,
                                             int constant_count, const void *options,
                                             tenon_prepared_op **out);

// tenon_op_call, with NULL in the place of each constant input.
TENON_MUST_USE tenon_status tenon_prepared_op_call(tenon_request *request,
                                                   const tenon_prepared_op *prepared,
                                                   const tenon_tensor *const *inputs,
                                                   int input_count, tenon_tensor *const *outputs,
                                                   int output_count);

// The op's release step follows once no queued work and no graph needs it. Does nothing for NULL.
void tenon_prepared_op_destroy(tenon_prepared_op *prepared);

// An attribute given by name. An integer also serves as a float, a pair, a list of one, or (0 or 1)
// a bool. A pair and a list of two serve as each other, as do a choice and a string. Either of
// those can name a dtype.
typedef struct tenon_named_value {
  const char *name;
  tenon_attribute_type type;  // Says which member is set.
  union {
    bool flag;
    int64_t integer;
    double real;
    int64_t pair[2];
    const char *choice;
    tenon_int_list ints;
    tenon_float_list floats;
    const char *string;
    tenon_dtype dtype;
  } as;
} tenon_named_value;

// Room for any op's options struct.
typedef union tenon_any_options {
  size_t struct_size;
  double alignment;
  unsigned char bytes[TENON_MAX_OPTIONS_SIZE];
} tenon_any_options;

// Builds the options for tenon_op_call from the op's defaults and `values`. Lists and strings are
// not copied, so `values` and what they point to must last as long as `out` is used.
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

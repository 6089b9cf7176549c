// The unary, binary and reduction ops, for every float type. An op is one row of a table here, from
// which its schema, its function tenon_NAME, its kernels and its tests follow.
//
// A formula is an expression that is valid in both C and CUDA. Halves are widened to float32 for
// it.
#ifndef TENON_OP_FAMILIES_H_
#define TENON_OP_FAMILIES_H_

#include "tenon/op.h"

#ifdef __cplusplus
extern "C" {
#endif

// clang-format off

// Name, summary, and a formula of x.
#define TENON_UNARY_OPS(ROW) \
  ROW(relu, "Replaces negative values with zero.", x < 0 ? 0 : x)

// Name, summary, and a formula of a and b. These have one dtype, and their shapes broadcast.
#define TENON_BINARY_OPS(ROW) \
  ROW(add, "a + b, with broadcasting.", a + b)

// Name, summary, the total of nothing, a formula that joins totals a and b in any order, and one
// that gives the result from the total and the count.
#define TENON_REDUCTION_OPS(ROW) \
  ROW(sum, "Adds up the elements along some dimensions.", 0, a + b, total)

// clang-format on

typedef struct tenon_reduce_options {
  size_t struct_size;
  tenon_int_list dims;  // Empty means all. A negative one counts from the end.
  bool keepdim;         // Leaves each of those with size 1, instead of dropping it.
} tenon_reduce_options;

#define TENON_REDUCE_DEFAULTS {sizeof(tenon_reduce_options), {NULL, 0}, false}

#define TENON_DECLARE_UNARY(name, ...)                                                    \
  TENON_MUST_USE tenon_status tenon_##name(tenon_request *request, const tenon_tensor *x, \
                                           tenon_tensor *y);
#define TENON_DECLARE_BINARY(name, ...)                                                   \
  TENON_MUST_USE tenon_status tenon_##name(tenon_request *request, const tenon_tensor *a, \
                                           const tenon_tensor *b, tenon_tensor *out);
#define TENON_DECLARE_REDUCTION(name, ...)                                                \
  TENON_MUST_USE tenon_status tenon_##name(tenon_request *request, const tenon_tensor *x, \
                                           const tenon_reduce_options *options, tenon_tensor *y);

TENON_UNARY_OPS(TENON_DECLARE_UNARY)
TENON_BINARY_OPS(TENON_DECLARE_BINARY)
TENON_REDUCTION_OPS(TENON_DECLARE_REDUCTION)

#ifdef __cplusplus
}
#endif

#endif  // TENON_OP_FAMILIES_H_

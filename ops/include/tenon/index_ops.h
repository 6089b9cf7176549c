// The ops that pick and place elements of any type. The rules of tenon/ops.h hold, and
// docs/model-ops.md gives each op's contract. A negative dim or index counts from the end.
#ifndef TENON_INDEX_OPS_H_
#define TENON_INDEX_OPS_H_

#include "tenon/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

// Takes from `a` where the bool `condition` holds, and otherwise from `b`. All three broadcast.
TENON_MUST_USE tenon_status tenon_where(tenon_request *request, const tenon_tensor *condition,
                                        const tenon_tensor *a, const tenon_tensor *b,
                                        tenon_tensor *out);

TENON_MUST_USE tenon_status tenon_concat(tenon_request *request, const tenon_tensor *const *parts,
                                         int count, int64_t dim, tenon_tensor *out);

// Picks slices of x along `dim`, which gives way to the dimensions of the int32 or int64 `indices`.
TENON_MUST_USE tenon_status tenon_gather(tenon_request *request, const tenon_tensor *x,
                                         const tenon_tensor *indices, int64_t dim,
                                         tenon_tensor *out);

// The last dimension of `indices` holds coordinates in those dimensions of x that follow the first
// `batch_dims`, which the two share.
TENON_MUST_USE tenon_status tenon_gather_nd(tenon_request *request, const tenon_tensor *x,
                                            const tenon_tensor *indices, int64_t batch_dims,
                                            tenon_tensor *out);

// How an element takes in another.
typedef enum tenon_join {
  TENON_JOIN_REPLACE = 0,
  TENON_JOIN_ADD = 1,
  TENON_JOIN_MUL = 2,
  TENON_JOIN_MAX = 3,
  TENON_JOIN_MIN = 4,
} tenon_join;

// A copy of x, in which the slices that tenon_gather_nd would pick take in `updates`, in order.
TENON_MUST_USE tenon_status tenon_scatter_nd(tenon_request *request, const tenon_tensor *x,
                                             const tenon_tensor *indices,
                                             const tenon_tensor *updates, tenon_join join,
                                             tenon_tensor *out);

typedef struct tenon_topk_options {
  size_t struct_size;
  int64_t k, dim;
  bool largest;
} tenon_topk_options;

#define TENON_TOPK_DEFAULTS {sizeof(tenon_topk_options), 1, -1, true}

// The best come first, and of equal elements the earlier. NaN is greatest.
TENON_MUST_USE tenon_status tenon_topk(tenon_request *request, const tenon_tensor *x,
                                       const tenon_topk_options *options, tenon_tensor *values,
                                       tenon_tensor *indices);

// Running totals, which for floats are kept in float64.
TENON_MUST_USE tenon_status tenon_cumsum(tenon_request *request, const tenon_tensor *x, int64_t dim,
                                         tenon_tensor *y);
TENON_MUST_USE tenon_status tenon_cumprod(tenon_request *request, const tenon_tensor *x,
                                          int64_t dim, tenon_tensor *y);

typedef enum tenon_pad_mode {
  TENON_PAD_CONSTANT = 0,
  TENON_PAD_REFLECT = 1,
  TENON_PAD_EDGE = 2,
  TENON_PAD_WRAP = 3,
} tenon_pad_mode;

typedef struct tenon_pad_options {
  size_t struct_size;
  tenon_int_list pads;  // Those before each of `dims`, then those after. A negative one crops.
  tenon_int_list dims;  // Empty means all.
  tenon_pad_mode mode;
} tenon_pad_options;

#define TENON_PAD_DEFAULTS {sizeof(tenon_pad_options), {NULL, 0}, {NULL, 0}, TENON_PAD_CONSTANT}

// The optional `value` has one element, and is otherwise 0.
TENON_MUST_USE tenon_status tenon_pad(tenon_request *request, const tenon_tensor *x,
                                      const tenon_tensor *value, const tenon_pad_options *options,
                                      tenon_tensor *out);

// Repeats x along each of its dimensions.
TENON_MUST_USE tenon_status tenon_tile(tenon_request *request, const tenon_tensor *x,
                                       tenon_int_list repeats, tenon_tensor *out);

// out[i] = start + i * step, for `count` elements. Both inputs have one element.
TENON_MUST_USE tenon_status tenon_arange(tenon_request *request, const tenon_tensor *start,
                                         const tenon_tensor *step, int64_t count,
                                         tenon_tensor *out);

// For each number below `count`, where it first occurs in the flattened int64 `ids`, or -1.
TENON_MUST_USE tenon_status tenon_first_occurrence(tenon_request *request, const tenon_tensor *ids,
                                                   int64_t count, tenon_tensor *out);

#ifdef __cplusplus
}
#endif

#endif  // TENON_INDEX_OPS_H_

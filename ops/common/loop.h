// Nested loops over up to four tensors with any strides.
#ifndef TENON_OPS_COMMON_LOOP_H_
#define TENON_OPS_COMMON_LOOP_H_

#include "ops/common/op_support.h"

enum { TN_LOOP_OPERANDS = 4 };

// The dimensions, fastest first by the first tensor's strides, and merged where all the tensors
// allow. There is at least one. Strides are in bytes.
typedef struct tn_loop {
  int rank;
  int64_t shape[TENON_MAX_RANK];
  int64_t strides[TN_LOOP_OPERANDS][TENON_MAX_RANK];
} tn_loop;

// The others broadcast to the shape of `first`, and may be NULL.
TN_C_LINKAGE tn_loop tn_plan_loop(const tenon_tensor *first, const tenon_tensor *second,
                                  const tenon_tensor *third, const tenon_tensor *fourth);

// In bytes, of the `index`th element that the loop visits.
TN_INLINE int64_t tn_loop_offset(const tn_loop *loop, int operand, int64_t index) {
  int64_t offset = 0;
  for (int dim = 0; dim < loop->rank - 1; index /= loop->shape[dim++]) {
    offset += index % loop->shape[dim] * loop->strides[operand][dim];
  }
  return offset + index * loop->strides[operand][loop->rank - 1];
}

#endif  // TENON_OPS_COMMON_LOOP_H_

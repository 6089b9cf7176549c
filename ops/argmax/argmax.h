// The plan is a tn_axis.
#ifndef TENON_OPS_ARGMAX_ARGMAX_H_
#define TENON_OPS_ARGMAX_ARGMAX_H_

#include "ops/common/numbers.h"

TN_DECLARE_KERNELS(argmax);

// The greatest key among every `step`th element of a row from `first`, and where that first is.
TN_INLINE uint64_t tn_find_greatest(tenon_dtype dtype, const void *x, const tn_axis *axis,
                                    int64_t row, int64_t first, int64_t step, int64_t *index) {
  const int64_t start = tn_row_start(axis, row);
  uint64_t best = 0;
  *index = first;
  for (int64_t i = first; i < axis->length; i += step) {
    const uint64_t key = tn_order_key(dtype, tn_load_number(dtype, x, start + i * axis->inner));
    if (key > best) best = key, *index = i;
  }
  return best;
}

#endif  // TENON_OPS_ARGMAX_ARGMAX_H_

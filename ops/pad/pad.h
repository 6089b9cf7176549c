// pad and tile share their kernels, since to tile is to pad by wrapping.
#ifndef TENON_OPS_PAD_PAD_H_
#define TENON_OPS_PAD_PAD_H_

#include "ops/common/integers.h"
#include "tenon/index_ops.h"

TN_DECLARE_KERNELS(pad);

// Along each dimension, `kept` elements of the input from `cropped` on lie `before` into the
// output.
typedef struct tn_pad_plan {
  int64_t cropped[TENON_MAX_RANK], kept[TENON_MAX_RANK], before[TENON_MAX_RANK];
  tenon_pad_mode mode;
} tn_pad_plan;

TN_FITS_IN_PLAN(tn_pad_plan);

// The input's index for one of the output's, or -1 for the constant.
TN_INLINE int64_t tn_pad_source(const tn_pad_plan *plan, int dim, int64_t index) {
  const int64_t size = plan->kept[dim];
  int64_t at = index - plan->before[dim];
  if (at < 0 || at >= size) {
    if (plan->mode == TENON_PAD_CONSTANT) return -1;
    const int64_t period = plan->mode == TENON_PAD_WRAP ? size : tn_max(2 * size - 2, 1);
    const int64_t phase = (at % period + period) % period;
    at = plan->mode == TENON_PAD_EDGE ? (at < 0 ? 0 : size - 1)
         : phase < size               ? phase
                                      : period - phase;
  }
  return plan->cropped[dim] + at;
}

#endif  // TENON_OPS_PAD_PAD_H_

// Max and average pooling share their geometry and their kernels.
#ifndef TENON_OPS_POOL2D_POOL2D_H_
#define TENON_OPS_POOL2D_POOL2D_H_

#include <math.h>

#include "ops/common/windows.h"

TN_DECLARE_KERNELS(pool2d);

typedef struct tn_pool_plan {
  tn_windows windows;
  bool averages;
} tn_pool_plan;

TN_FITS_IN_PLAN(tn_pool_plan);

TN_INLINE float tn_pool_window(const tn_pool_plan *plan, const float *images, int64_t plane,
                               int64_t window_y, int64_t window_x) {
  const tn_window_axis *y = &plan->windows.y, *x = &plan->windows.x;
  const int64_t top = window_y * y->stride - y->padding, left = window_x * x->stride - x->padding;
  const int64_t bottom = tn_min(top + y->taps, y->pixels),
                right = tn_min(left + x->taps, x->pixels);
  double sum = 0;
  float greatest = -INFINITY;
  // An image of no width can have more rows than could be walked.
  for (int64_t row = tn_max(top, 0); row < bottom && x->pixels > 0; row++) {
    const float *line = images + (plane * y->pixels + row) * x->pixels;
    for (int64_t column = tn_max(left, 0); column < right; column++) {
      const float value = line[column];
      sum += value;
      if (value > greatest || isnan(value)) greatest = value;
    }
  }
  return plan->averages ? (float)(sum / (double)plan->windows.taps) : greatest;
}

#endif  // TENON_OPS_POOL2D_POOL2D_H_

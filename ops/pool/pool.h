// Max and average pooling share their geometry and their kernels.
#ifndef TENON_OPS_POOL_POOL_H_
#define TENON_OPS_POOL_POOL_H_

#include <math.h>

#include "ops/common/floats.h"
#include "ops/common/window_grid.h"

TN_DECLARE_KERNELS(pool);

typedef struct tn_pool_plan {
  tn_window_grid grid;
  bool averages, column_major;
  bool is_channels_last;  // Only for maxima.
  bool skips_padding;     // Only for averages, as is the next.
  int64_t divisor;        // Or 0, to count each window's taps.
} tn_pool_plan;

TN_FITS_IN_PLAN(tn_pool_plan);

// The pixels under a window, without its padding: from `first`, a dilation apart, and below `end`.
TN_INLINE tn_window_range tn_pixels_under(const tn_window_axis *axis, int64_t window) {
  const int64_t start = tn_pixel_under(axis, window, 0), step = axis->dilation;
  const int64_t first = start >= 0  ? start
                        : step == 1 ? 0
                                    : start + tn_ceil_div(-start, step) * step;
  const tn_window_range range = {first, tn_min(start + (axis->taps - 1) * step + 1, axis->pixels)};
  return range;
}

TN_INLINE double tn_divisor_of(const tn_pool_plan *plan, const int64_t *window) {
  if (plan->divisor) return (double)plan->divisor;
  double count = 1;
  for (int i = 0; i < TN_GRID_AXES; i++) {
    tn_window_axis counted = plan->grid.axes[i];
    if (!plan->skips_padding)
      counted.pixels += counted.padding + plan->grid.after[i], counted.padding = 0;
    const tn_window_range range = tn_pixels_under(&counted, window[i]);
    const int64_t span = tn_max(range.end - range.first, 0);
    count *= (double)(counted.dilation == 1 ? span : tn_ceil_div(span, counted.dilation));
  }
  return count;
}

// A pixel's column-major index in its plane, from its row-major one.
TN_INLINE int64_t tn_column_major_index(const tn_window_axis *a, int64_t pixel) {
  const int64_t x = pixel % a[2].pixels, line = pixel / a[2].pixels;
  return (x * a[1].pixels + line % a[1].pixels) * a[0].pixels + line / a[1].pixels;
}

// Writes element `out` of y, and of `indices` unless that is NULL. `window` has its coordinates.
TN_INLINE void tn_pool_window(tenon_dtype dtype, const tn_pool_plan *plan, const void *images,
                              int64_t plane, const int64_t *window, int64_t out, void *y,
                              int64_t *indices) {
  const tn_window_axis *a = plan->grid.axes;
  const tn_window_range deep = tn_pixels_under(&a[0], window[0]),
                        down = tn_pixels_under(&a[1], window[1]),
                        across = tn_pixels_under(&a[2], window[2]);
  const int64_t start = plane * plan->grid.pixels;
  double sum = 0, greatest = -INFINITY;
  int64_t place = -1;
  // An image of no width can have more rows than could be walked.
  for (int64_t z = deep.first; z < deep.end && plan->grid.pixels > 0; z += a[0].dilation) {
    for (int64_t row = down.first; row < down.end; row += a[1].dilation) {
      const int64_t line = start + (z * a[1].pixels + row) * a[2].pixels;
      for (int64_t i = line + across.first; i < line + across.end; i += a[2].dilation) {
        const double value = tn_load_float(dtype, images, i);
        if (plan->averages) {
          sum += value;
        } else if (place < 0 || value > greatest || isnan(value)) {
          greatest = value, place = i;
        }
      }
    }
  }
  tn_store_float(dtype, y, out, plan->averages ? sum / tn_divisor_of(plan, window) : greatest);
  if (indices && plan->column_major && place >= 0)
    place = start + tn_column_major_index(a, place - start);
  if (indices) indices[out] = place;
}

#endif  // TENON_OPS_POOL_POOL_H_

// Each stretch of an image row is summed in a buffer on the stack, from the runs of the columns
// that fall on it, and then written once.
#include "ops/common/simd.h"
#include "ops/fold/fold.h"

enum { STRETCH = 512 };

// The taps that can fall on the axis's pixels, in any window.
static tn_window_range taps_in_reach(const tn_window_axis *axis) {
  const int64_t nearest = axis->padding - (axis->windows - 1) * axis->stride;
  const int64_t end = tn_ceil_div(axis->padding + axis->pixels, axis->dilation);
  return (tn_window_range){tn_ceil_div(tn_max(nearest, 0), axis->dilation),
                           tn_min(axis->taps, end)};
}

// Element (tap, window) of the columns is at offset + tap * tap_step + window * window_step.
TN_INLINE void add_runs(tenon_dtype dtype, const tn_window_axis *axis, const void *columns,
                        int64_t offset, int64_t tap_step, int64_t window_step, double *sums) {
  const tn_window_range taps = taps_in_reach(axis);
  const int64_t stride = axis->stride;
  for (int64_t tap = taps.first; tap < taps.end; tap++) {
    const tn_window_range range = tn_windows_on_image(axis, tap);
    const int64_t from = offset + tap * tap_step, shift = tap * axis->dilation - axis->padding;
    if (stride == 1 && window_step == 1) {
      for (int64_t w = range.first; w < range.end; w++) {
        sums[w + shift] += tn_load_float(dtype, columns, from + w);
      }
    } else {
      for (int64_t w = range.first; w < range.end; w++) {
        sums[w * stride + shift] += tn_load_float(dtype, columns, from + w * window_step);
      }
    }
  }
}

// Adds one row of windows, for one row of taps, to the `count` pixels from `start`.
TN_INLINE void add_taps(tenon_dtype dtype, const tn_windows *plan, const void *columns,
                        int64_t offset, int64_t start, int64_t count, double *sums) {
  const tn_window_axis *x = &plan->x;
  const int64_t padding = x->padding + start;
  if (x->stride <= STRETCH) {
    const tn_window_axis stretch = {count, x->taps, x->stride, padding, x->dilation, x->windows};
    add_runs(dtype, &stretch, columns, offset, plan->windows, 1, sums);
  } else {
    // Most taps would miss the stretch, so windows and taps change places.
    const tn_window_axis swapped = {count, x->windows, x->dilation, padding, x->stride, x->taps};
    add_runs(dtype, &swapped, columns, offset, 1, plan->windows, sums);
  }
}

TN_INLINE void fold_row(tenon_dtype dtype, const tn_windows *plan, const void *columns,
                        int64_t plane, int64_t row, void *images) {
  const tn_window_axis *y = &plan->y, *x = &plan->x;
  const int64_t padded_row = row + y->padding;
  const int64_t first_window =
      tn_ceil_div(tn_max(padded_row - (y->taps - 1) * y->dilation, 0), y->stride);
  const int64_t end_window = tn_min(y->windows, padded_row / y->stride + 1);
  for (int64_t start = 0; start < x->pixels; start += STRETCH) {
    const int64_t count = tn_min(STRETCH, x->pixels - start);
    double sums[STRETCH];
    memset(sums, 0, (size_t)count * sizeof *sums);
    for (int64_t window = first_window; window < end_window; window++) {
      const int64_t reach = padded_row - window * y->stride;
      if (reach % y->dilation != 0) continue;
      const int64_t first_tap = plane * plan->taps + reach / y->dilation * x->taps;
      add_taps(dtype, plan, columns, first_tap * plan->windows + window * x->windows, start, count,
               sums);
    }
    const int64_t pixel = (plane * y->pixels + row) * x->pixels + start;
    for (int64_t i = 0; i < count; i++) tn_store_float(dtype, images, pixel + i, sums[i]);
  }
}

static void fold_rows(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  const tn_windows *plan = call->plan;
  const tenon_tensor *columns = call->inputs[0];
  for (int64_t row = begin; row < end; row++) {
    TN_SPECIALIZE_FLOAT(columns->dtype, fold_row, plan, columns->data, row / plan->y.pixels,
                        row % plan->y.pixels, call->outputs[0]->data);
  }
}

TN_SIMD_FUNCTION(tn_fold_cpu, (tenon_call * call), (call)) {
  const tn_windows *plan = call->plan;
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  tenon_call_parallel_for(call, plan->planes * plan->y.pixels,
                          TN_ELEMENTS_FOR_A_THREAD / plan->x.pixels / plan->taps + 1, fold_rows,
                          call);
  return TENON_OK;
}

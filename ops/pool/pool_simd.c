#include "ops/common/simd.h"
#include "ops/common/stoppable.h"
#include "ops/pool/pool.h"

enum { CHUNK = 256 };

// A line is the windows that differ only in the last dimension.
TN_INLINE void pool_lines(tenon_dtype dtype, const tenon_call *call, int64_t begin, int64_t end) {
  const tn_pool_plan *plan = call->plan;
  const tn_window_axis *axes = plan->grid.axes;
  for (int64_t line = begin; line < end; line++) {
    const int64_t slab = line / axes[1].windows;
    int64_t window[] = {slab % axes[0].windows, line % axes[1].windows, 0};
    for (const int64_t plane = slab / axes[0].windows; window[2] < axes[2].windows; window[2]++) {
      tn_pool_window(dtype, plan, call->inputs[0]->data, plane, window,
                     line * axes[2].windows + window[2], call->outputs[0]->data,
                     tn_data_or_null(call->outputs[1]));
    }
  }
}

static void pool_range(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  TN_SPECIALIZE_FLOAT(call->inputs[0]->dtype, pool_lines, call, begin, end);
}

// For some adjacent channels, whose first pixel is at `first`.
static void find_greatest(const tenon_call *call, const tn_window_range *under, int64_t first,
                          int64_t count, float *greatest) {
  const tenon_tensor *images = call->inputs[0];
  const tn_window_axis *a = ((const tn_pool_plan *)call->plan)->grid.axes;
  _Alignas(64) float values[CHUNK];
  for (int64_t i = 0; i < count; i++) greatest[i] = -INFINITY;
  for (int64_t z = under[0].first; z < under[0].end; z += a[0].dilation) {
    for (int64_t y = under[1].first; y < under[1].end; y += a[1].dilation) {
      for (int64_t x = under[2].first; x < under[2].end; x += a[2].dilation) {
        tn_widen(images->dtype, images->data,
                 first + ((z * a[1].pixels + y) * a[2].pixels + x) * images->shape[1], 1, count,
                 values);
        for (int64_t i = 0; i < count; i++)
          greatest[i] = values[i] > greatest[i] || isnan(values[i]) ? values[i] : greatest[i];
      }
    }
  }
}

static void pool_channels_last(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  const tn_window_grid *grid = &((const tn_pool_plan *)call->plan)->grid;
  const tenon_tensor *y = call->outputs[0];
  const int64_t channels = y->shape[1];
  for (int64_t window = begin; window < end; window++) {
    tn_window_range under[TN_GRID_AXES];
    int64_t image = window;
    for (int dim = TN_GRID_AXES - 1; dim >= 0; image /= grid->axes[dim--].windows)
      under[dim] = tn_pixels_under(&grid->axes[dim], image % grid->axes[dim].windows);
    for (int64_t left = 0; left < channels; left += CHUNK) {
      _Alignas(64) float greatest[CHUNK];
      find_greatest(call, under, image * grid->pixels * channels + left,
                    tn_min(CHUNK, channels - left), greatest);
      tn_narrow(y->dtype, y->data, window * channels + left, 1, tn_min(CHUNK, channels - left),
                greatest);
    }
  }
}

TN_SIMD_FUNCTION(tn_pool_cpu, (tenon_call * call), (call)) {
  const tn_window_grid *grid = &((const tn_pool_plan *)call->plan)->grid;
  const int64_t count = tenon_tensor_count(call->outputs[0]), width = grid->axes[2].windows;
  if (count == 0) return TENON_OK;
  if (((const tn_pool_plan *)call->plan)->is_channels_last) {
    const int64_t channels = call->outputs[0]->shape[1];
    tn_parallel_until_stopped(call, count / channels,
                              TN_ELEMENTS_FOR_A_THREAD / channels / grid->taps + 1,
                              pool_channels_last, call);
    return TENON_OK;
  }
  tn_parallel_until_stopped(call, count / width, TN_ELEMENTS_FOR_A_THREAD / width / grid->taps + 1,
                            pool_range, call);
  return TENON_OK;
}

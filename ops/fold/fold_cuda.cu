// Each pixel gathers its own sum, so nothing is zeroed, nothing is atomic and the order is fixed.
// The taps that land on a pixel are evenly spaced in the columns, so a thread divides once to find
// the first and then steps. It does the same pixel of several planes, which shares that work and
// keeps more loads in flight. Reading the columns bounds the speed.
#include <numeric>

#include "ops/common/kernel_support.cuh"
#include "ops/fold/fold.h"

namespace {

constexpr int THREADS = 256;
constexpr int PLANES = 4;
constexpr int TAPS_IN_FLIGHT = 4;

// From one tap on a pixel to the next, the tap goes up by tap_step and the window down by
// window_step.
struct fold_axis {
  tn_window_axis axis;
  tn_divisor stride, dilation, tap_step, window_step;
};

struct fold_job {
  fold_axis y, x;
  int64_t planes, plane_size, windows, items;
  tn_divisor width, height;
};

template <typename Index>
struct hits {
  Index tap, window, count;
};

template <typename Index>
__device__ hits<Index> find_hits(const fold_axis &a, Index pixel) {
  const Index position = pixel + static_cast<Index>(a.axis.padding);
  const Index stride = static_cast<Index>(a.axis.stride);
  // The last window that starts at or before the pixel, and then earlier ones until a tap fits.
  Index window = min(position / a.stride, static_cast<Index>(a.axis.windows) - 1);
  for (Index tries = static_cast<Index>(a.window_step.value); tries > 0 && window >= 0;
       tries--, window--) {
    Index tap = position - window * stride;
    if (tn_peel(tap, a.dilation) != 0) continue;
    const Index taps_left = static_cast<Index>(a.axis.taps) - 1 - tap;
    if (taps_left < 0) break;
    return {tap, window, min(taps_left / a.tap_step, window / a.window_step) + 1};
  }
  return {0, 0, 0};
}

template <typename T, typename Index>
__global__ void __launch_bounds__(THREADS)
    fold(const T *__restrict__ columns, T *__restrict__ images, const fold_job job) {
  const Index windows = static_cast<Index>(job.windows);
  const Index windows_x = static_cast<Index>(job.x.axis.windows);
  const Index tap_row = static_cast<Index>(job.x.axis.taps) * windows;
  const Index step_x = static_cast<Index>(job.x.tap_step.value * windows - job.x.window_step.value);
  const Index step_y =
      static_cast<Index>(job.y.tap_step.value * tap_row - job.y.window_step.value * windows_x);
  for (int64_t item = tn_thread_index(); item < job.items; item += tn_thread_count()) {
    int64_t group = item;
    const Index column = static_cast<Index>(tn_peel(group, job.width));
    const Index row = static_cast<Index>(tn_peel(group, job.height));
    const int planes = static_cast<int>(tn_min(PLANES, job.planes - group * PLANES));
    const hits<Index> y = find_hits(job.y, row), x = find_hits(job.x, column);
    const T *from = columns + group * PLANES * job.plane_size +
                    (y.tap * tap_row + x.tap * windows + y.window * windows_x + x.window);

    tn_sum_t<T> sums[PLANES] = {};
    for (Index i = 0; i < y.count; i++, from += step_y) {
      for (Index j = 0; j < x.count; j += TAPS_IN_FLIGHT) {
        T values[TAPS_IN_FLIGHT][PLANES];
#pragma unroll
        for (int t = 0; t < TAPS_IN_FLIGHT; t++) {
#pragma unroll
          for (int p = 0; p < PLANES; p++) {
            const bool wanted = j + t < x.count && p < planes;
            values[t][p] = wanted ? from[p * job.plane_size + (j + t) * step_x] : T(0.0F);
          }
        }
#pragma unroll
        for (int t = 0; t < TAPS_IN_FLIGHT; t++) {
#pragma unroll
          for (int p = 0; p < PLANES; p++) sums[p] += static_cast<tn_sum_t<T>>(values[t][p]);
        }
      }
    }
    const int64_t area = job.height.value * job.width.value;
    T *to = images + group * PLANES * area + (row * static_cast<Index>(job.width.value) + column);
#pragma unroll
    for (int p = 0; p < PLANES; p++) {
      if (p < planes) to[p * area] = static_cast<T>(sums[p]);
    }
  }
}

fold_axis plan_axis(const tn_window_axis &axis) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  // A step past the end is never taken, and is clipped so that offsets keep within range.
  return {axis, tn_make_divisor(axis.stride), tn_make_divisor(axis.dilation),
          tn_make_divisor(tn_min(axis.stride / common, axis.taps)),
          tn_make_divisor(tn_min(axis.dilation / common, axis.windows))};
}

template <typename T>
tenon_status launch(const tenon_call *call) {
  const tn_windows &plan = *static_cast<const tn_windows *>(call->plan);
  const auto *columns = static_cast<const T *>(call->inputs[0]->data);
  auto *images = static_cast<T *>(call->outputs[0]->data);
  const fold_job job = {plan_axis(plan.y),
                        plan_axis(plan.x),
                        plan.planes,
                        plan.taps * plan.windows,
                        plan.windows,
                        tn_ceil_div(plan.planes, PLANES) * plan.y.pixels * plan.x.pixels,
                        tn_make_divisor(plan.x.pixels),
                        tn_make_divisor(plan.y.pixels)};
  return tenon_launch(call, tn_plane_fits_int32(&plan) ? fold<T, int32_t> : fold<T, int64_t>,
                      {tenon_grid_size(job.items, THREADS), THREADS}, columns, images, job);
}

}  // namespace

tenon_status tn_fold_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  bool served;
  TENON_TRY(tn_fold_by_tiles(call, &served));
  return served ? TENON_OK : TN_DISPATCH_FLOAT(call->inputs[0]->dtype, launch, call);
}

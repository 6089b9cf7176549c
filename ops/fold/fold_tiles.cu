// Long strides, through shared memory. Patches that do not overlap use the bands of
// ops/common/window_tiles.cuh. A signal's frames are added up in squares, which are then
// transposed. One read and one write bound the speed.
#include "ops/common/window_tiles.cuh"
#include "ops/fold/fold.h"

namespace {

// Each pixel is one entry, or else lies beyond the last window and is zero.
template <typename T>
__global__ void __launch_bounds__(TN_BAND_THREADS)
    fold_patches(const T *__restrict__ columns, T *__restrict__ images,
                 const __grid_constant__ tn_window_tiles tiles) {
  constexpr int PLANES = TN_BAND_PLANES<T>;
  __shared__ T pixels[PLANES][TN_BAND_SLOTS];
  const tn_window_tile tile(tiles, PLANES);
  columns += tile.taps;
  images += tile.image;
  T loaded[TN_BAND_ROUNDS][PLANES];
  int places[TN_BAND_ROUNDS];
#pragma unroll
  for (int i = 0; i < TN_BAND_ROUNDS; i++) {
    const int entry = i * TN_BAND_THREADS + threadIdx.x,
              offset = tile.find_entry(entry, &places[i]);
#pragma unroll
    for (int p = 0; p < PLANES; p++) {
      loaded[i][p] = entry < tile.entries() && offset >= 0 && p < tile.planes
                         ? columns[p * tile.columns_size + offset]
                         : T{};
    }
  }
#pragma unroll
  for (int i = 0; i < TN_BAND_ROUNDS; i++) {
    if (static_cast<int>(i * TN_BAND_THREADS + threadIdx.x) >= tile.entries()) break;
#pragma unroll
    for (int p = 0; p < PLANES; p++) pixels[p][tile.slot(places[i])] = loaded[i][p];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < TN_BAND_ROUNDS; i++) {
    const int pixel = i * TN_BAND_THREADS + threadIdx.x, offset = tile.find_pixel(pixel);
#pragma unroll
    for (int p = 0; p < PLANES; p++) {
      if (offset >= 0 && p < tile.planes)
        images[p * tile.image_size + offset] = pixels[p][tile.slot(pixel)];
    }
  }
}

template <typename T>
tn_window_tiles plan_patches(const tn_windows &plan) {
  const auto is_patches = [](const tn_window_axis &axis) {
    return axis.stride == axis.taps && axis.dilation == 1;
  };
  const auto to_cover = [](const tn_window_axis &axis) {
    return tn_ceil_div(axis.padding + axis.pixels, axis.stride);
  };
  if (!is_patches(plan.y) || !is_patches(plan.x)) return {};
  return tn_plan_window_tiles<T>(plan, to_cover(plan.y), to_cover(plan.x));
}

// Pixel hop * stride + phase gets tap phase + j * stride of window hop - j, for each j.
template <typename T>
__global__ void __launch_bounds__(TN_SQUARE_THREADS)
    fold_frames(const T *__restrict__ columns, T *__restrict__ signals,
                const tn_window_squares squares) {
  constexpr int EACH = TN_SQUARE / TN_SQUARE_STEP;
  __shared__ T square[TN_SQUARE][TN_SQUARE + 1];
  const tn_window_axis &x = squares.plan.x;
  const tn_window_square at(squares);
  const int own = threadIdx.x % TN_SQUARE, first = threadIdx.x / TN_SQUARE,
            windows = static_cast<int>(x.windows);
  const T *frames = columns + at.line * x.taps * x.windows;
  tn_sum_t<T> sums[EACH] = {};
  for (int tap = at.phase + first, window = at.hop + own; tap < x.taps && window >= 0;
       tap += x.stride, window--) {
    T values[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const int step = i * TN_SQUARE_STEP;
      const bool inside =
          window < windows && tap + step < x.taps && at.phase + first + step < x.stride;
      values[i] = inside ? frames[(tap + step) * windows + window] : T{};
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) sums[i] += static_cast<tn_sum_t<T>>(values[i]);
  }
#pragma unroll
  for (int i = 0; i < EACH; i++) square[first + i * TN_SQUARE_STEP][own] = static_cast<T>(sums[i]);
  __syncthreads();
#pragma unroll
  for (int i = first; i < TN_SQUARE; i += TN_SQUARE_STEP) {
    const int64_t pixel = (at.hop + i) * x.stride + at.phase + own - x.padding;
    if (at.phase + own < x.stride && pixel >= 0 && pixel < x.pixels)
      signals[at.line * x.pixels + pixel] = square[own][i];
  }
}

tn_window_squares plan_frames(const tn_windows &plan) {
  const bool is_signal = plan.y.pixels == 1 && plan.y.padding == 0 && plan.x.dilation == 1 &&
                         plan.x.stride <= plan.x.pixels;
  if (!is_signal) return {};
  return tn_plan_window_squares(plan, tn_ceil_div(plan.x.padding + plan.x.pixels, plan.x.stride),
                                plan.x.stride, 1, 1);
}

template <typename T>
tenon_status launch(const tenon_call *call, bool *served) {
  const tn_windows &plan = *static_cast<const tn_windows *>(call->plan);
  const auto *columns = static_cast<const T *>(call->inputs[0]->data);
  auto *images = static_cast<T *>(call->outputs[0]->data);
  const tn_window_squares squares = plan_frames(plan);
  const tn_window_tiles bands = plan_patches<T>(plan);
  *served = squares.count || bands.count;
  if (squares.count)
    return tenon_launch(call, fold_frames<T>,
                        {tenon_grid_size(squares.count, 1), TN_SQUARE_THREADS}, columns, images,
                        squares);
  if (!bands.count) return TENON_OK;
  return tenon_launch(call, fold_patches<T>, {tenon_grid_size(bands.count, 1), TN_BAND_THREADS},
                      columns, images, bands);
}

}  // namespace

tenon_status tn_fold_by_tiles(const tenon_call *call, bool *served) {
  return TN_DISPATCH_FLOAT(call->inputs[0]->dtype, launch, call, served);
}

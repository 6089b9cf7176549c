// Long strides, through shared memory. Short kernels use the bands of ops/common/window_tiles.cuh.
// Long ones, such as a signal's frames, are transposed in squares of taps and windows. One read and
// one write bound the speed.
#include "ops/common/window_tiles.cuh"
#include "ops/unfold/unfold.h"

namespace {

template <typename Bits>
__global__ void __launch_bounds__(TN_BAND_THREADS)
    unfold_bands(const Bits *__restrict__ images, Bits *__restrict__ columns,
                 const __grid_constant__ tn_window_tiles tiles) {
  constexpr int PLANES = TN_BAND_PLANES<Bits>;
  __shared__ Bits pixels[PLANES][TN_BAND_SLOTS];
  const tn_window_tile tile(tiles, PLANES);
  images += tile.image;
  columns += tile.taps;
  Bits loaded[TN_BAND_ROUNDS][PLANES];
#pragma unroll
  for (int i = 0; i < TN_BAND_ROUNDS; i++) {
    const int offset = tile.find_pixel(i * TN_BAND_THREADS + threadIdx.x);
#pragma unroll
    for (int p = 0; p < PLANES; p++)
      loaded[i][p] = offset >= 0 && p < tile.planes ? images[p * tile.image_size + offset] : 0;
  }
#pragma unroll
  for (int i = 0; i < TN_BAND_ROUNDS; i++) {
#pragma unroll
    for (int p = 0; p < PLANES; p++)
      pixels[p][tile.slot(i * TN_BAND_THREADS + threadIdx.x)] = loaded[i][p];
  }
  __syncthreads();
  for (int entry = threadIdx.x, pixel; entry < tile.entries(); entry += TN_BAND_THREADS) {
    const int offset = tile.find_entry(entry, &pixel);
#pragma unroll
    for (int p = 0; p < PLANES; p++) {
      if (offset >= 0 && p < tile.planes)
        columns[p * tile.columns_size + offset] = pixels[p][tile.slot(pixel)];
    }
  }
}

template <typename Bits>
__global__ void __launch_bounds__(TN_SQUARE_THREADS)
    unfold_squares(const Bits *__restrict__ images, Bits *__restrict__ columns,
                   const tn_window_squares squares) {
  __shared__ Bits square[TN_SQUARE][TN_SQUARE + 1];
  const tn_window_axis &y = squares.plan.y, &x = squares.plan.x;
  const tn_window_square at(squares);
  int plane = at.line;
  const int window_y = tn_peel(plane, squares.inner), tap_y = tn_peel(plane, squares.outer);
  const int64_t row = window_y * y.stride + tap_y * y.dilation - y.padding;
  const Bits *line = images + (plane * y.pixels + row) * x.pixels;
  const int own = threadIdx.x % TN_SQUARE, first = threadIdx.x / TN_SQUARE;
#pragma unroll
  for (int i = 0; i < TN_SQUARE; i += TN_SQUARE_STEP) {
    const int64_t column =
        (at.hop + first + i) * x.stride + (at.phase + own) * x.dilation - x.padding;
    square[first + i][own] =
        row >= 0 && row < y.pixels && column >= 0 && column < x.pixels ? line[column] : 0;
  }
  __syncthreads();
  Bits *out =
      columns +
      (plane * squares.plan.taps + tap_y * x.taps + at.phase + first) * squares.plan.windows +
      window_y * x.windows + at.hop + own;
#pragma unroll
  for (int i = 0; i < TN_SQUARE; i += TN_SQUARE_STEP) {
    if (at.hop + own < x.windows && at.phase + first + i < x.taps)
      out[i * squares.plan.windows] = square[own][first + i];
  }
}

template <typename Bits>
tenon_status launch(const tenon_call *call, bool *served) {
  const tn_windows &plan = *static_cast<const tn_windows *>(call->plan);
  const auto *images = static_cast<const Bits *>(call->inputs[0]->data);
  auto *columns = static_cast<Bits *>(call->outputs[0]->data);
  const tn_window_squares squares =
      tn_plan_window_squares(plan, plan.x.windows, plan.x.taps, plan.y.windows, plan.y.taps);
  const tn_window_tiles bands = tn_plan_window_tiles<Bits>(plan, plan.y.windows, plan.x.windows);
  *served = squares.count || bands.count;
  if (squares.count)
    return tenon_launch(call, unfold_squares<Bits>,
                        {tenon_grid_size(squares.count, 1), TN_SQUARE_THREADS}, images, columns,
                        squares);
  if (!bands.count) return TENON_OK;
  return tenon_launch(call, unfold_bands<Bits>, {tenon_grid_size(bands.count, 1), TN_BAND_THREADS},
                      images, columns, bands);
}

}  // namespace

tenon_status tn_unfold_by_tiles(const tenon_call *call, bool *served) {
  const size_t size = tenon_dtype_size(call->inputs[0]->dtype);
  return (size == 2   ? launch<uint16_t>
          : size == 4 ? launch<uint32_t>
                      : launch<uint64_t>)(call, served);
}

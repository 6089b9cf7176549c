// One launch for the whole batch. A thread takes a few neighbouring windows of one plane, divides
// once to find them, and then steps through a run of taps, writing 16 bytes for each. The image is
// read many times, but from cache, so writing the columns bounds the speed. Long strides go through
// the tiles of ops/common/window_tiles.cuh instead.
#include "ops/common/window_tiles.cuh"
#include "ops/unfold/unfold.h"

namespace {

constexpr int THREADS = 256;
constexpr int TAPS_IN_FLIGHT = 4;
// Taps are shared out among more threads until each multiprocessor has this many.
constexpr int64_t THREADS_TO_FILL_ONE = 4096;

struct unfold_job {
  tn_windows plan;
  int64_t items, taps_per_run;
  tn_divisor vectors, runs, windows_x, taps_x;
};

template <typename Bits, int WIDTH, typename Index>
__global__ void __launch_bounds__(THREADS)
    unfold(const Bits *__restrict__ images, Bits *__restrict__ columns, const unfold_job job) {
  using Unsigned = std::make_unsigned_t<Index>;
  using vector = tn_vector<Bits, WIDTH>;
  const tn_window_axis &y = job.plan.y, &x = job.plan.x;
  for (int64_t item = tn_thread_index(); item < job.items; item += tn_thread_count()) {
    int64_t plane = item;
    const Index window = static_cast<Index>(tn_peel(plane, job.vectors)) * WIDTH;
    const Index first_tap = static_cast<Index>(tn_peel(plane, job.runs) * job.taps_per_run);
    const Index taps = static_cast<Index>(tn_min(job.taps_per_run, job.plan.taps - first_tap));
    const Bits *image = images + plane * y.pixels * x.pixels;
    Bits *out = columns + (plane * job.plan.taps + first_tap) * job.plan.windows + window;

    Index top[WIDTH], left[WIDTH];
    Index window_y = window, window_x = tn_peel(window_y, job.windows_x);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      top[i] = window_y * static_cast<Index>(y.stride) - static_cast<Index>(y.padding);
      left[i] = window_x * static_cast<Index>(x.stride) - static_cast<Index>(x.padding);
      if (++window_x == static_cast<Index>(x.windows)) window_x = 0, window_y++;
    }

    Index tap_y = first_tap, tap_x = tn_peel(tap_y, job.taps_x);
    for (Index done = 0; done < taps; done += TAPS_IN_FLIGHT) {
      vector values[TAPS_IN_FLIGHT];
#pragma unroll
      for (int t = 0; t < TAPS_IN_FLIGHT; t++) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
          const Unsigned row =
              top[i] + static_cast<Unsigned>(tap_y) * static_cast<Index>(y.dilation);
          const Unsigned column = left[i] + tap_x * static_cast<Index>(x.dilation);
          const bool on_image = done + t < taps && row < static_cast<Unsigned>(y.pixels) &&
                                column < static_cast<Unsigned>(x.pixels);
          values[t].at[i] = on_image ? image[row * static_cast<Unsigned>(x.pixels) + column] : 0;
        }
        if (++tap_x == static_cast<Index>(x.taps)) tap_x = 0, tap_y++;
      }
#pragma unroll
      for (int t = 0; t < TAPS_IN_FLIGHT; t++, out += job.plan.windows) {
        if (done + t < taps) *reinterpret_cast<vector *>(out) = values[t];
      }
    }
  }
}

template <typename Bits>
__global__ void __launch_bounds__(TN_BAND_THREADS)
    unfold_tiles(const Bits *__restrict__ images, Bits *__restrict__ columns,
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

template <typename Bits, int WIDTH, typename Index>
tenon_status launch(const tenon_call *call, const tn_windows &plan) {
  const int64_t vectors = plan.windows / WIDTH;
  const int64_t wanted_runs =
      tn_ceil_div(call->device->multiprocessors * THREADS_TO_FILL_ONE, plan.planes * vectors);
  // Whole rows of taps keep a thread on the cache lines that it has just fetched.
  const int64_t unit = plan.x.taps <= 32 ? plan.x.taps : TAPS_IN_FLIGHT;
  const int64_t taps_per_run = tn_ceil_div(tn_ceil_div(plan.taps, wanted_runs), unit) * unit;
  const int64_t runs = tn_ceil_div(plan.taps, taps_per_run);
  const unfold_job job = {plan,
                          plan.planes * runs * vectors,
                          taps_per_run,
                          tn_make_divisor(vectors),
                          tn_make_divisor(runs),
                          tn_make_divisor(plan.x.windows),
                          tn_make_divisor(plan.x.taps)};
  return tenon_launch(call, unfold<Bits, WIDTH, Index>,
                      {tenon_grid_size(job.items, THREADS), THREADS},
                      static_cast<const Bits *>(call->inputs[0]->data),
                      static_cast<Bits *>(call->outputs[0]->data), job);
}

template <typename Bits>
tenon_status choose_method(const tenon_call *call) {
  const tn_windows &plan = *static_cast<const tn_windows *>(call->plan);
  constexpr int WIDTH = tn_vector_width<Bits>;
  if (!tn_plane_fits_int32(&plan)) return launch<Bits, 1, int64_t>(call, plan);
  if (const tn_window_tiles tiles =
          tn_plan_window_tiles<Bits>(plan, plan.y.windows, plan.x.windows);
      tiles.count) {
    return tenon_launch(call, unfold_tiles<Bits>,
                        {tenon_grid_size(tiles.count, 1), TN_BAND_THREADS},
                        static_cast<const Bits *>(call->inputs[0]->data),
                        static_cast<Bits *>(call->outputs[0]->data), tiles);
  }
  // With a long stride, a thread's several windows would scatter its warp's reads too widely.
  const bool as_vectors = plan.windows % WIDTH == 0 && plan.x.stride <= 2 &&
                          tn_is_vector_aligned(call->outputs[0]->data);
  return as_vectors ? launch<Bits, WIDTH, int32_t>(call, plan)
                    : launch<Bits, 1, int32_t>(call, plan);
}

}  // namespace

tenon_status tn_unfold_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  switch (tenon_dtype_size(call->inputs[0]->dtype)) {
    case 2: return choose_method<uint16_t>(call);
    case 4: return choose_method<uint32_t>(call);
    default: return choose_method<uint64_t>(call);
  }
}

// One launch for the whole batch. A thread takes a few neighbouring windows, and steps through a
// run of taps, writing 16 bytes for each. The image is read many times, but from cache, so writing
// the columns bounds the speed.
#include "ops/common/kernel_support.cuh"
#include "ops/unfold/unfold.h"

namespace {

constexpr int THREADS = 256;
// The vectors that a thread has in flight are of several taps, or if ragged of several planes.
constexpr int IN_FLIGHT = 4;
// Taps are shared out among more threads until each multiprocessor has this many.
constexpr int64_t THREADS_TO_FILL_ONE = 4096;
// With fewer, too many of the vectors would be the partial ones at the ends.
constexpr int64_t FEWEST_RAGGED_WINDOWS = 512;

struct unfold_job {
  tn_windows plan;
  int64_t items, taps_per_run;
  tn_divisor vectors, runs, windows_x, taps_x;
};

// Where WIDTH windows start in the image. The first may lie before window 0.
template <typename Index, int WIDTH>
struct corners {
  Index top[WIDTH], left[WIDTH];

  __device__ corners(const unfold_job &job, Index window) {
    const tn_window_axis &y = job.plan.y, &x = job.plan.x;
    Index window_y = max(window, Index{0}),
          window_x = tn_peel(window_y, job.windows_x) + min(window, Index{0});
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      top[i] = window_y * static_cast<Index>(y.stride) - static_cast<Index>(y.padding);
      left[i] = window_x * static_cast<Index>(x.stride) - static_cast<Index>(x.padding);
      if (++window_x == static_cast<Index>(x.windows)) window_x = 0, window_y++;
    }
  }
};

// For a vector that hangs over an end of its row.
template <typename Bits, int WIDTH, typename Index>
__device__ void store_part(const tn_vector<Bits, WIDTH> &values, Index window, Index windows,
                           Bits *to) {
  using Unsigned = std::make_unsigned_t<Index>;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    if (static_cast<Unsigned>(window + i) < static_cast<Unsigned>(windows)) to[i] = values.at[i];
  }
}

// With RAGGED, the rows of the columns start at any offset from a vector's boundary. Every WIDTHth
// tap and every WIDTHth plane has the same offset, so a thread takes those, and shifts its windows.
template <typename Bits, int WIDTH, typename Index, bool RAGGED>
__global__ void __launch_bounds__(THREADS)
    unfold(const Bits *__restrict__ images, Bits *__restrict__ columns, const unfold_job job) {
  constexpr int STEP = RAGGED ? WIDTH : 1, PLANES = RAGGED ? IN_FLIGHT : 1,
                TAPS = IN_FLIGHT / PLANES;
  using Unsigned = std::make_unsigned_t<Index>;
  using vector = tn_vector<Bits, WIDTH>;
  const tn_window_axis &y = job.plan.y, &x = job.plan.x;
  const Index windows = static_cast<Index>(job.plan.windows);
  const int64_t image_size = y.pixels * x.pixels, columns_size = job.plan.taps * job.plan.windows;
  for (int64_t item = tn_thread_index(); item < job.items; item += tn_thread_count()) {
    int64_t group = item;
    Index window = static_cast<Index>(tn_peel(group, job.vectors)) * WIDTH;
    const Index run = static_cast<Index>(tn_peel(group, job.runs));
    const Index run_start = run / STEP * static_cast<Index>(job.taps_per_run);
    const Index end_tap = static_cast<Index>(tn_min(run_start + job.taps_per_run, job.plan.taps));
    const int64_t plane = group / STEP * STEP * PLANES + group % STEP;
    const int planes =
        RAGGED ? static_cast<int>(tn_min(tn_ceil_div(job.plan.planes - plane, STEP), PLANES)) : 1;
    Index tap = run_start + run % STEP;
    const Bits *image = images + plane * image_size;
    Bits *out = columns + plane * columns_size + tap * job.plan.windows;
    if (RAGGED)
      window -= static_cast<Index>(reinterpret_cast<uintptr_t>(out) / sizeof(Bits) % WIDTH);
    out += window;
    const bool is_whole = !RAGGED || (window >= 0 && window + WIDTH <= windows);

    const corners<Index, WIDTH> at(job, window);

    for (; tap < end_tap; tap += TAPS * STEP, out += TAPS * STEP * job.plan.windows) {
      Index tap_y = tap, tap_x = tn_peel(tap_y, job.taps_x);
      vector values[TAPS][PLANES];
#pragma unroll
      for (int t = 0; t < TAPS; t++) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
          const Unsigned row =
              at.top[i] + static_cast<Unsigned>(tap_y) * static_cast<Index>(y.dilation);
          const Unsigned column = at.left[i] + tap_x * static_cast<Index>(x.dilation);
          const bool on_image = tap + t < end_tap && row < static_cast<Unsigned>(y.pixels) &&
                                column < static_cast<Unsigned>(x.pixels);
          const Bits *pixel = image + (row * static_cast<Unsigned>(x.pixels) + column);
#pragma unroll
          for (int p = 0; p < PLANES; p++)
            values[t][p].at[i] = on_image && p < planes ? pixel[p * STEP * image_size] : 0;
        }
        if (++tap_x == static_cast<Index>(x.taps)) tap_x = 0, tap_y++;
      }
#pragma unroll
      for (int j = 0; j < IN_FLIGHT; j++) {
        const int t = j / PLANES, p = j % PLANES;
        const bool exists = tap + t < end_tap && p < planes;
        Bits *to = out + t * job.plan.windows + p * STEP * columns_size;
        if (exists && is_whole) *reinterpret_cast<vector *>(to) = values[t][p];
        if (exists && !is_whole) store_part(values[t][p], window, windows, to);
      }
    }
  }
}

template <typename Bits, int WIDTH, typename Index, bool RAGGED = false>
tenon_status launch(const tenon_call *call, const tn_windows &plan) {
  const int64_t vectors =
      RAGGED ? tn_ceil_div(plan.windows + WIDTH - 1, WIDTH) : plan.windows / WIDTH;
  constexpr int STEP = RAGGED ? WIDTH : 1, PLANES = RAGGED ? IN_FLIGHT : 1;
  const int64_t groups = tn_min(tn_ceil_div(plan.planes, PLANES * STEP) * STEP, plan.planes);
  const int64_t wanted_runs =
      tn_ceil_div(call->device->multiprocessors * THREADS_TO_FILL_ONE, groups * vectors * STEP);
  // Whole rows of taps keep a thread on the cache lines that it has just fetched.
  const int64_t unit = RAGGED ? WIDTH : plan.x.taps <= 32 ? plan.x.taps : IN_FLIGHT;
  const int64_t taps_per_run = tn_ceil_div(tn_ceil_div(plan.taps, wanted_runs), unit) * unit;
  const int64_t runs = RAGGED ? tn_min(tn_ceil_div(plan.taps, taps_per_run) * WIDTH, plan.taps)
                              : tn_ceil_div(plan.taps, taps_per_run);
  const unfold_job job = {plan,
                          groups * runs * vectors,
                          taps_per_run,
                          tn_make_divisor(vectors),
                          tn_make_divisor(runs),
                          tn_make_divisor(plan.x.windows),
                          tn_make_divisor(plan.x.taps)};
  return tenon_launch(call, unfold<Bits, WIDTH, Index, RAGGED>,
                      {tenon_grid_size(job.items, THREADS), THREADS},
                      static_cast<const Bits *>(call->inputs[0]->data),
                      static_cast<Bits *>(call->outputs[0]->data), job);
}

template <typename Bits>
tenon_status choose_method(const tenon_call *call) {
  const tn_windows &plan = *static_cast<const tn_windows *>(call->plan);
  constexpr int WIDTH = tn_vector_width<Bits>;
  if (!tn_plane_fits_int32(&plan)) return launch<Bits, 1, int64_t>(call, plan);
  if (plan.x.stride > 2) {
    // A thread's several windows would scatter its warp's reads too widely.
    bool served;
    TENON_TRY(tn_unfold_by_tiles(call, &served));
    return served ? TENON_OK : launch<Bits, 1, int32_t>(call, plan);
  }
  if (plan.windows % WIDTH == 0 && tn_is_vector_aligned(call->outputs[0]->data))
    return launch<Bits, WIDTH, int32_t>(call, plan);
  constexpr int RAGGED_WIDTH = WIDTH < 4 ? WIDTH : 4;
  return plan.windows >= FEWEST_RAGGED_WINDOWS
             ? launch<Bits, RAGGED_WIDTH, int32_t, true>(call, plan)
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

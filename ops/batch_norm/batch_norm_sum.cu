// Sums large channels with the whole GPU. Each block writes the sums of its own part, and a second
// kernel adds the parts in a fixed order, so nothing is zeroed and nothing is atomic. Wide planes
// are walked a channel at a time; narrow ones, and channels-last, as the columns of a matrix. One
// read of the data bounds the speed.
#include "ops/batch_norm/batch_norm_planes.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int LEAST_ROWS_PER_THREAD = 16;
// Enough for a warp to fetch at once the parts of two blocks on each of 144 multiprocessors.
constexpr int PARTS_IN_FLIGHT = 9;
constexpr int64_t NARROWEST_PLANE = 32;

// Each takes six registers for its sums.
constexpr int columns_per_thread(int vector_width) { return vector_width < 4 ? vector_width : 4; }

struct partial_sums {
  tn_norm_sums *sums;
  int64_t per_channel;

  __device__ tn_norm_sums *of(int64_t channel) const { return sums + channel * per_channel; }
};

// The slots of one part.
struct stretches {
  int64_t vectors, edges;
};

template <typename T, int WIDTH, bool BACKWARD, tn_slot_kind KIND>
__global__ void __launch_bounds__(THREADS)
    sum_planes(const tn_norm norm, const tn_channel_walk walk, stretches each, partial_sums out) {
  tn_trigger_dependents();
  const int64_t channels = norm.plan.channels;
  for (int64_t item = blockIdx.x; item < channels * out.per_channel; item += gridDim.x) {
    const int64_t channel = item % channels, part = item / channels;
    const double pivot = tn_norm_pivot_of<T, BACKWARD>(norm, channel);
    tn_norm_sums sums = {};
    const auto add = [&](const auto &in, int64_t) { in.add_to(sums, pivot); };
    tn_walk_slots<T, WIDTH, BACKWARD, KIND>(norm, walk.vectors, channel, part * each.vectors,
                                            tn_min((part + 1) * each.vectors, walk.vectors.count),
                                            add);
    if (KIND == tn_slot_kind::INNER) {
      tn_walk_slots<T, WIDTH, BACKWARD, tn_slot_kind::EDGE>(
          norm, walk.edges, channel, part * each.edges,
          tn_min((part + 1) * each.edges, walk.edges.count), add);
    }
    sums = tn_norm_block_sum<BACKWARD>(sums);
    if (threadIdx.x == 0) out.of(channel)[part] = sums;
    __syncthreads();
  }
}

// Threads lie blockDim.x, a power of two up to a warp, across the columns, and the rest down the
// rows.
template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS, 2)
    sum_columns(const tn_norm norm, tn_divisor inner, partial_sums out) {
  constexpr int WARPS = THREADS / TN_WARP,
                ROWS = (BACKWARD ? 4 : 8) * (sizeof(T) * WIDTH < 16 ? 2 : 1);
  __shared__ tn_norm_sums of_warp[WARPS][TN_WARP * WIDTH];
  __shared__ double pivots[TN_WARP * WIDTH];
  tn_trigger_dependents();
  const tn_norm_plan &plan = norm.plan;
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x, tile = blockDim.x * WIDTH;
  const int64_t columns = plan.channels * plan.inner, left = int64_t{blockIdx.x} * tile;
  const int64_t column = left + threadIdx.x * WIDTH, step = int64_t{gridDim.y} * blockDim.y;
  const bool has_column = thread < tile && left + thread < columns;
  const int64_t row = blockIdx.y * blockDim.y + threadIdx.y, stride = step * columns;
  int64_t offset = row * columns + column,
          rows = column < columns ? tn_ceil_div(plan.outer - row, step) : 0;
  // One batch is on its way while the one before is added up.
  tn_norm_operands<T, WIDTH, BACKWARD> next[ROWS];
  const auto load = [&] {
    const int present = static_cast<int>(tn_min(rows, ROWS));
#pragma unroll
    for (int r = 0; r < ROWS; r++, offset += stride) {
      if (r < present) next[r].load(norm, offset);
    }
  };
  load();
  if (has_column) pivots[thread] = tn_norm_pivot_of<T, BACKWARD>(norm, (left + thread) / inner);
  __syncthreads();

  tn_norm_sums sums[WIDTH] = {};
  while (rows > 0) {
    const int present = static_cast<int>(tn_min(rows, ROWS));
    tn_norm_operands<T, WIDTH, BACKWARD> in[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) in[r] = next[r];
    rows -= present;
    load();
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      if (r >= present) break;
#pragma unroll
      for (int i = 0; i < WIDTH; i++)
        tn_norm_accumulate<BACKWARD>(sums[i], pivots[threadIdx.x * WIDTH + i], in[r].x[i],
                                     in[r].grad_y[i]);
    }
  }
#pragma unroll
  for (int i = 0; i < WIDTH; i++) {
    sums[i] = tn_norm_lane_sum<BACKWARD>(sums[i], blockDim.x);
    if (thread % TN_WARP < blockDim.x) of_warp[thread / TN_WARP][threadIdx.x * WIDTH + i] = sums[i];
  }
  __syncthreads();
  if (!has_column) return;
  tn_norm_sums total = {};
  for (int warp = 0; warp < WARPS; warp++) total += of_warp[warp][thread];
  int64_t channel = left + thread;
  const int64_t in_plane = tn_peel(channel, inner);
  out.of(channel)[in_plane * gridDim.y + blockIdx.y] = total;
}

// Each channel has 2^`lane_bits` lanes of a warp.
template <typename T, bool BACKWARD>
__global__ void __launch_bounds__(THREADS)
    finish_channels(const tn_norm norm, partial_sums in, int lane_bits,
                    tn_norm_affine<tn_sum_t<T>> *affines) {
  const int lanes = 1 << lane_bits;
  const int64_t channel = tn_min(tn_thread_index() >> lane_bits, norm.plan.channels - 1);
  tn_norm_prefetch_parameters<T, BACKWARD>(norm, channel);
  const double pivot = tn_norm_pivot_of<T, BACKWARD>(norm, channel);
  tn_await_primary();
  tn_norm_sums sums = {};
  const tn_norm_sums *parts = in.of(channel);
  const auto count = static_cast<int>(in.per_channel);
  for (int first = threadIdx.x & (lanes - 1); first < count; first += PARTS_IN_FLIGHT * lanes) {
    tn_norm_sums batch[PARTS_IN_FLIGHT] = {};
#pragma unroll
    for (int i = 0; i < PARTS_IN_FLIGHT; i++) {
      if (first + i * lanes < count) batch[i] = parts[first + i * lanes];
    }
    for (const tn_norm_sums &part : batch) sums += part;
  }
  sums = tn_norm_lane_sum<BACKWARD>(sums, 1, lanes);
  if (tn_thread_index() != channel * lanes) return;
  affines[channel] = tn_norm_finish_affine<T, BACKWARD>(norm, channel, pivot, sums);
}

tenon_status allocate_parts(tenon_call *call, const tn_norm &norm, int64_t per_channel,
                            partial_sums *out) {
  out->per_channel = per_channel;
  return tn_scratch_array(call, norm.plan.channels * per_channel, &out->sums);
}

template <typename T, int WIDTH, bool BACKWARD, tn_slot_kind KIND>
tenon_status launch_planes(tenon_call *call, const tn_norm &norm,
                           tn_plane_access<WIDTH, BACKWARD, KIND>, partial_sums *out) {
  const tn_channel_walk walk = tn_make_channel_walk(norm.plan, WIDTH);
  const int64_t wanted = tn_ceil_div(call->device->multiprocessors * 16, norm.plan.channels);
  const int64_t stretch = tn_ceil_div(walk.vectors.count, wanted * THREADS * 4) * THREADS * 4;
  TENON_TRY(allocate_parts(call, norm, tn_ceil_div(walk.vectors.count, stretch), out));
  return tenon_launch(call, sum_planes<T, WIDTH, BACKWARD, KIND>,
                      {tenon_grid_size(norm.plan.channels * out->per_channel, 1), THREADS}, norm,
                      walk, stretches{stretch, tn_ceil_div(walk.edges.count, out->per_channel)},
                      *out);
}

template <typename T, int WIDEST, bool BACKWARD>
tenon_status launch_columns(tenon_call *call, const tn_norm &norm, partial_sums *out) {
  constexpr int WIDTH = columns_per_thread(WIDEST);
  const int64_t vectors = norm.plan.channels * norm.plan.inner / WIDTH;
  unsigned across = 1;
  while (across < TN_WARP && across < vectors) across *= 2;
  const dim3 block(across, THREADS / across);
  const unsigned tiles = tenon_grid_size(vectors, across);
  const auto splits =
      static_cast<unsigned>(tn_min(tn_max(call->device->multiprocessors * 2 / tiles, 1),
                                   tn_ceil_div(norm.plan.outer, block.y * LEAST_ROWS_PER_THREAD)));
  TENON_TRY(allocate_parts(call, norm, norm.plan.inner * splits, out));
  return tenon_launch(call, sum_columns<T, WIDTH, BACKWARD>, {dim3(tiles, splits), block}, norm,
                      tn_make_divisor(norm.plan.inner), *out);
}

template <typename T>
tenon_status sum_parts(tenon_call *call, const tn_norm &norm, partial_sums *out) {
  const tn_norm_plan &plan = norm.plan;
  if (plan.inner >= NARROWEST_PLANE) {
    return tn_dispatch_planes<T>(plan, tn_plane_width<T>(norm, false), [&](auto access) {
      return launch_planes<T>(call, norm, access, out);
    });
  }
  const bool wide = tn_norm_is_aligned(norm) &&
                    plan.channels * plan.inner % columns_per_thread(tn_vector_width<T>) == 0;
  return TN_DISPATCH_NORM(launch_columns, wide, call, norm, out);
}

template <typename T>
tenon_status sum(tenon_call *call, const tn_norm &norm, void **out) {
  const tn_norm_plan &plan = norm.plan;
  partial_sums parts;
  tn_norm_affine<tn_sum_t<T>> *affines;
  TENON_TRY(tn_scratch_array(call, plan.channels, &affines));
  *out = affines;
  TENON_TRY(sum_parts<T>(call, norm, &parts));
  int lane_bits = 0;
  while ((1 << lane_bits) < tn_min(parts.per_channel, TN_WARP)) lane_bits++;
  return tn_launch_dependent(call,
                             plan.backward ? finish_channels<T, true> : finish_channels<T, false>,
                             {tenon_grid_size(plan.channels, THREADS >> lane_bits), THREADS}, norm,
                             parts, lane_bits, affines);
}

}  // namespace

tenon_status tn_norm_sum(tenon_call *call, const tn_norm &norm, void **affines) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, sum, call, norm, affines);
}

// For channels that stay on chip: one launch, in which a block sums a channel and then normalises
// it. It holds a small channel in registers, and reads a larger one again from the cache. One read
// and one write bound the speed.
#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int MOST_THREADS = 1024;
// Up to here each access gets a thread: fetching longer code would cost more than it saves.
constexpr int64_t FEW_ACCESSES = 1 << 16;

// Accesses that a thread holds. They take 16 registers for each input.
template <typename T, int WIDTH>
constexpr int MOST_HELD = 64 / (sizeof(T) * WIDTH < 4 ? 4 : sizeof(T) * WIDTH);

// Each thread holds up to HELD accesses. With 0, the channel is read twice.
template <typename T, int WIDTH, bool BACKWARD, int HELD>
__global__ void __launch_bounds__(MOST_THREADS)
    normalize_channels(const tn_norm norm, const tn_channel_walk walk) {
  __shared__ tn_norm_line<tn_sum_t<T>> shared_line;
  const int64_t channel = blockIdx.x;
  const int count = static_cast<int>(walk.count), inner = static_cast<int>(norm.plan.inner);
  const int row = static_cast<int>(norm.plan.channels) * inner;
  const auto offset_of = [&](int access) {
    const int within = tn_peel(access, walk.per_plane);
    return access * row + static_cast<int>(channel) * inner + within * WIDTH;
  };
  tn_norm_operands<T, WIDTH, BACKWARD> held[HELD ? HELD : 1];
#pragma unroll
  for (int i = 0; i != HELD; i++) {
    const int access = i * blockDim.x + threadIdx.x;
    if (access < count) held[i].load(norm, offset_of(access));
  }
  if (threadIdx.x == 0) tn_norm_prefetch_parameters<T, BACKWARD>(norm, channel);
  const double pivot = tn_norm_pivot_of<T, BACKWARD>(norm, channel);

  tn_norm_sums sums = {};
  const auto accumulate = [&](const auto &in, int64_t) {
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
      tn_norm_accumulate<BACKWARD>(sums, pivot, in.x[i], in.grad_y[i]);
  };
  if (HELD == 0) tn_walk_channel<T, WIDTH, BACKWARD>(norm, walk, channel, 0, count, accumulate);
#pragma unroll
  for (int i = 0; i != HELD; i++) {
    if (static_cast<int>(i * blockDim.x + threadIdx.x) >= count) break;
    accumulate(held[i], 0);
  }
  sums = tn_norm_block_sum<BACKWARD>(sums);
  if (threadIdx.x == 0) shared_line = tn_norm_finish_line<T, BACKWARD>(norm, channel, pivot, sums);
  __syncthreads();

  const auto line = shared_line;
  const auto write = [&](const auto &in, int64_t offset) {
    tn_vector<T, WIDTH> out;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
      out.at[i] = tn_norm_evaluate<BACKWARD>(line, norm.plan.training, in.x[i], in.grad_y[i]);
    *reinterpret_cast<tn_vector<T, WIDTH> *>(static_cast<T *>(norm.out) + offset) = out;
  };
  if (HELD == 0) tn_walk_channel<T, WIDTH, BACKWARD>(norm, walk, channel, 0, count, write);
#pragma unroll
  for (int i = 0; i != HELD; i++) {
    int access = i * blockDim.x + threadIdx.x;
    if (access >= count) break;
    asm volatile("" : "+r"(access));  // Finding the offset again is cheaper than a register for it.
    write(held[i], offset_of(access));
  }
}

template <typename T>
bool is_wide(const tn_norm &norm) {
  return norm.plan.inner % tn_vector_width<T> == 0 && tn_norm_is_aligned(norm);
}

template <typename T>
int64_t threads_to_hold(const tn_norm &norm) {
  constexpr int WIDTH = tn_vector_width<T>;
  const int64_t per_thread = is_wide<T>(norm) ? MOST_HELD<T, WIDTH> * WIDTH : MOST_HELD<T, 1>;
  return tn_ceil_div(norm.plan.outer * norm.plan.inner, per_thread * TN_WARP) * TN_WARP;
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  const tn_channel_walk walk = tn_make_channel_walk(norm.plan, WIDTH);
  const int64_t channels = norm.plan.channels;
  const auto run = [&](auto kernel, int64_t threads) {
    return tenon_launch(call, kernel,
                        {static_cast<unsigned>(channels), static_cast<unsigned>(threads)}, norm,
                        walk);
  };
  if (walk.count <= MOST_THREADS / 2 && walk.count * channels <= FEW_ACCESSES)
    return run(normalize_channels<T, WIDTH, BACKWARD, 1>,
               tn_ceil_div(walk.count, TN_WARP) * TN_WARP);
  const int64_t needed = threads_to_hold<T>(norm);
  if constexpr (WIDTH > 1) {
    // With two blocks on a multiprocessor, one can move data while the other finishes its sums.
    const int64_t most = MOST_THREADS / (channels > call->device->multiprocessors ? 2 : 1);
    if (needed > most) return run(normalize_channels<T, WIDTH, BACKWARD, 0>, most);
  }
  return run(normalize_channels<T, WIDTH, BACKWARD, MOST_HELD<T, WIDTH>>, needed);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_NORM(launch, is_wide<T>(norm), call, norm);
}

}  // namespace

bool tn_norm_stays_on_chip(const tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const int64_t per_channel = plan.outer * plan.inner, processors = call->device->multiprocessors;
  if (per_channel * plan.channels > INT32_MAX) return false;
  if (TN_DISPATCH_FLOAT(plan.dtype, threads_to_hold, norm) <= MOST_THREADS) return true;
  const size_t in_flight = tn_min(plan.channels, 2 * processors) * per_channel *
                           tenon_dtype_size(plan.dtype) * (plan.backward ? 2 : 1);
  return TN_DISPATCH_FLOAT(plan.dtype, is_wide, norm) && 2 * plan.channels >= processors &&
         in_flight <= call->device->l2_cache_bytes / 2;
}

tenon_status tn_norm_by_channel(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

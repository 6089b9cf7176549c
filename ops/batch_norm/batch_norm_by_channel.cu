// For channels that stay on chip: one launch, in which a block sums a channel and then normalises
// it. It holds a small channel in registers, and reads a larger one again from the cache. One read
// and one write bound the speed.
#include "ops/batch_norm/batch_norm_planes.cuh"

namespace {

constexpr int MOST_THREADS = 1024;
// Up to here each access gets a thread: fetching longer code would cost more than it saves.
constexpr int64_t FEW_ACCESSES = 1 << 17;
constexpr int64_t SHORTEST_RAGGED_TO_READ_TWICE = 64;

// Accesses that a thread holds. They take 16 registers for each input.
constexpr int most_held(size_t access_bytes) { return 64 / (access_bytes < 4 ? 4 : access_bytes); }

// Each thread holds up to HELD accesses. With 0 the channel is read twice, as edges always are.
template <typename T, int WIDTH, bool BACKWARD, tn_slot_kind KIND, int HELD>
__global__ void __launch_bounds__(MOST_THREADS)
    normalize_channels(const tn_norm norm, const tn_channel_walk walk) {
  constexpr bool IS_RAGGED = KIND == tn_slot_kind::INNER;
  __shared__ tn_norm_affine<tn_sum_t<T>> shared_affine;
  const int channel = blockIdx.x, count = static_cast<int>(walk.vectors.count);
  const auto offset_of = [&](int slot) {
    return tn_locate<WIDTH, KIND>(norm.plan, walk.vectors, channel, slot);
  };
  const auto walk_unheld = [&](auto visit) {
    if (HELD == 0)
      tn_walk_slots<T, WIDTH, BACKWARD, KIND>(norm, walk.vectors, channel, 0, count, visit);
    if (IS_RAGGED) {
      tn_walk_slots<T, WIDTH, BACKWARD, tn_slot_kind::EDGE>(
          norm, walk.edges, channel, 0, static_cast<int>(walk.edges.count), visit);
    }
  };
  tn_norm_operands<T, WIDTH, BACKWARD> held[HELD ? HELD : 1];
  unsigned vacancies = 0;
#pragma unroll
  for (int i = 0; i != HELD; i++) {
    const int slot = i * blockDim.x + threadIdx.x;
    if (slot >= count) continue;
    const int offset = offset_of(slot);
    const bool is_vacant = IS_RAGGED && offset == TN_VACANT;
    if (!is_vacant) held[i].load(norm, offset);
    vacancies |= is_vacant << i;
  }
  const auto walk_held = [&](auto visit) {
#pragma unroll
    for (int i = 0; i != HELD; i++) {
      int slot = i * blockDim.x + threadIdx.x;
      if (slot >= count) break;
      asm volatile("" : "+r"(slot));  // Finding the offset again is cheaper than a register for it.
      if (!(vacancies >> i & 1)) visit(held[i], offset_of(slot));
    }
  };
  if (threadIdx.x == 0) tn_norm_prefetch_parameters<T, BACKWARD>(norm, channel);
  const double pivot = tn_norm_pivot_of<T, BACKWARD>(norm, channel);

  tn_norm_sums sums = {};
  const auto add = [&](const auto &in, int) { in.add_to(sums, pivot); };
  walk_unheld(add);
  walk_held(add);
  sums = tn_norm_block_sum<BACKWARD>(sums);
  if (threadIdx.x == 0)
    shared_affine = tn_norm_finish_affine<T, BACKWARD>(norm, channel, pivot, sums);
  __syncthreads();

  const auto affine = shared_affine;
  const auto write = [&](const auto &in, int offset) { in.write(norm, affine, offset); };
  walk_held(write);
  walk_unheld(write);
}

int64_t threads_to_hold(const tn_norm_plan &plan, int width) {
  const int64_t per_thread = most_held(tenon_dtype_size(plan.dtype) * width) * width;
  return tn_ceil_div(plan.outer * plan.inner, per_thread * TN_WARP) * TN_WARP;
}

// With two blocks on a multiprocessor, one can move data while the other finishes its sums.
int64_t most_threads(const tenon_call *call, const tn_norm_plan &plan) {
  return MOST_THREADS / (plan.channels > call->device->multiprocessors ? 2 : 1);
}

// Vectors let a block hold more, so even short planes take them once single elements do not fit.
template <typename T>
int width_for(const tenon_call *call, const tn_norm &norm) {
  constexpr int64_t LONG_PLANE = 32 * sizeof(T) * sizeof(T), LONG_CHANNEL = 4096;
  const tn_norm_plan &plan = norm.plan;
  const bool is_long = plan.inner >= LONG_PLANE && plan.outer * plan.inner >= LONG_CHANNEL;
  return tn_plane_width<T>(norm, is_long || threads_to_hold(plan, 1) > most_threads(call, plan));
}

template <typename T, int WIDTH, bool BACKWARD, tn_slot_kind KIND>
tenon_status launch(tenon_call *call, const tn_norm &norm, tn_plane_access<WIDTH, BACKWARD, KIND>) {
  const tn_channel_walk walk = tn_make_channel_walk(norm.plan, WIDTH);
  const int64_t channels = norm.plan.channels, count = walk.vectors.count;
  const auto run = [&](auto kernel, int64_t threads) {
    return tenon_launch(call, kernel,
                        {static_cast<unsigned>(channels), static_cast<unsigned>(threads)}, norm,
                        walk);
  };
  if (KIND == tn_slot_kind::WHOLE && count <= MOST_THREADS && count * channels <= FEW_ACCESSES) {
    return run(normalize_channels<T, WIDTH, BACKWARD, tn_slot_kind::WHOLE, 1>,
               tn_ceil_div(count, TN_WARP) * TN_WARP);
  }
  const int64_t needed = threads_to_hold(norm.plan, WIDTH);
  if constexpr (WIDTH > 1) {
    const int64_t most = most_threads(call, norm.plan);
    if (needed > most) return run(normalize_channels<T, WIDTH, BACKWARD, KIND, 0>, most);
  }
  return run(normalize_channels<T, WIDTH, BACKWARD, KIND, most_held(sizeof(T) * WIDTH)>, needed);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  return tn_dispatch_planes<T>(norm.plan, width_for<T>(call, norm),
                               [&](auto access) { return launch<T>(call, norm, access); });
}

}  // namespace

bool tn_norm_stays_on_chip(const tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const int64_t per_channel = plan.outer * plan.inner, processors = call->device->multiprocessors;
  if (per_channel * plan.channels > INT32_MAX) return false;
  const int width = TN_DISPATCH_FLOAT(plan.dtype, width_for, call, norm);
  if (threads_to_hold(plan, width) <= MOST_THREADS) return true;
  // Each busy multiprocessor may count on its own share of the cache.
  const size_t in_flight = tn_min(tn_max(plan.channels, processors), 2 * processors) * per_channel *
                           tenon_dtype_size(plan.dtype) * (plan.backward ? 2 : 1);
  const bool is_mostly_vectors =
      width > 1 && (plan.inner % width == 0 || plan.inner >= SHORTEST_RAGGED_TO_READ_TWICE);
  return is_mostly_vectors && 4 * plan.channels >= processors &&
         in_flight <= call->device->l2_cache_bytes / 10 * 9;
}

tenon_status tn_norm_by_channel(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

// A persistent kernel for channels-last data, which is a matrix with a column for each channel. A
// block on each multiprocessor sums its split of a channel tile's rows, publishes the partial sums,
// adds up those of the tile's other splits, and normalises its rows. They pass through a ring in
// shared memory, so as many as fit are read once. Memory bounds the speed.
//
// A grid barrier would hang while one of the host's kernels held a multiprocessor. So a block that
// waits too long for another's sums works them out itself, with the very same result.
#include <cuda_pipeline.h>

#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int THREADS = 512, WARPS = THREADS / TN_WARP, TILE_CHANNELS = TN_WARP;
constexpr int RING_BYTES = 208 << 10, NARROWEST_COPY = 4;
constexpr int64_t MOST_SPLITS = 256;
constexpr int64_t LEAST_TIMEOUT = 30000;  // Clock cycles.
constexpr unsigned NONE = UINT32_MAX;

struct persistent_job {
  int steps;
  int rows_in_last_step;   // Of all the splits together.
  uint64_t *partial_sums;  // In scratch: [split][sum][channel].
};

// One channel's partial sums. Each word says for itself whether it has come, so no fence is needed.
template <bool BACKWARD>
class partial_sums {
 public:
  static constexpr int WORDS = BACKWARD ? 3 : 2;
  static constexpr uint64_t PENDING = UINT64_MAX;  // A NaN, which `publish` keeps clear of.

  struct entry {
    uint64_t words[WORDS];

    __device__ bool has_come() const {
      bool all = true;
      for (const uint64_t word : words) all &= word != PENDING;
      return all;
    }

    __device__ tn_norm_sums sums() const {
      tn_norm_sums result = {};
      memcpy(&result, words, sizeof words);
      return result;
    }
  };

  __device__ partial_sums(const tn_norm &norm, const persistent_job &job, int channel)
      : channels_(static_cast<int>(norm.plan.channels)), first_(job.partial_sums + channel) {}

  __device__ void clear(int split) const {
    for (int i = 0; i < WORDS; i++) at(split, i) = PENDING;
  }

  __device__ void publish(int split, const tn_norm_sums &sums) const {
    entry own;
    memcpy(own.words, &sums, sizeof own);
#pragma unroll
    for (int i = 0; i < WORDS; i++) at(split, i) = min(own.words[i], PENDING - 1);
  }

  __device__ entry read(int split) const {
    entry seen;
#pragma unroll
    for (int i = 0; i < WORDS; i++) seen.words[i] = at(split, i);
    return seen;
  }

 private:
  __device__ volatile uint64_t &at(int split, int index) const {
    return first_[(split * WORDS + index) * channels_];
  }

  int channels_;
  uint64_t *first_;
};

template <typename Vector>
__device__ void copy_async(Vector *to, const void *from, uint64_t cache_policy) {
  // Before CUDA 13.4, ptxas makes an illegal instruction of a copy with a policy if it can see the
  // address as a sum. It cannot see through blockIdx.z, which is zero.
  const unsigned address = static_cast<unsigned>(__cvta_generic_to_shared(to)) ^ blockIdx.z;
  if constexpr (sizeof(Vector) == 16) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(address), "l"(from), "l"(cache_policy)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::cache_hint.L2::128B [%0], [%1], %2, %3;"
                 :
                 : "r"(address), "l"(from), "n"(sizeof(Vector)), "l"(cache_policy)
                 : "memory");
  }
}

// One split's rows. At each step every thread fetches a vector of each operand.
template <typename T, int WIDTH, bool BACKWARD>
class split_rows {
 public:
  static constexpr int ACROSS = TILE_CHANNELS / WIDTH, ROWS_PER_STEP = THREADS / ACROSS,
                       OPERANDS = BACKWARD ? 2 : 1;
  using operands = tn_norm_operands<T, WIDTH, BACKWARD>;
  using vector = typename operands::packed;
  using slot = vector[OPERANDS][THREADS];
  static constexpr int SLOTS = RING_BYTES / sizeof(slot);
  static constexpr int AHEAD = 8 / OPERANDS;  // Steps in flight.

  __device__ split_rows(const tn_norm &norm, const persistent_job &job, unsigned split)
      : norm_(norm),
        steps_(job.steps),
        stride_(int64_t{gridDim.y} * ROWS_PER_STEP * norm.plan.channels) {
    const int row = split * ROWS_PER_STEP + threadIdx.x / ACROSS,
              column = blockIdx.x * TILE_CHANNELS + threadIdx.x % ACROSS * WIDTH;
    first_ = row * norm.plan.channels + column;
    own_steps_ = column < norm.plan.channels ? steps_ - (row >= job.rows_in_last_step) : 0;
    rows_left_at_last_ = job.rows_in_last_step - (row - threadIdx.x % TN_WARP / ACROSS);
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(for_last_read_));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(for_first_read_));
  }

  __device__ void start() const {
    for (int step = 0; step < AHEAD; step++) fetch(step, step + SLOTS >= steps_);
  }

  // Follows `start`. Gives this warp's sums, and leaves the last SLOTS steps in the ring.
  __device__ tn_norm_sums sum(double pivot) const {
    const unsigned lane = threadIdx.x % TN_WARP, first = threadIdx.x - lane;
    const bool has_channel = blockIdx.x * TILE_CHANNELS + lane < norm_.plan.channels;
    tn_norm_sums sums = {};
    const auto add = [&](int step, int rows) {
      fetch(step + AHEAD, step + AHEAD + SLOTS >= steps_);
      __pipeline_wait_prior(AHEAD);
      __syncwarp();
      const T *x = reinterpret_cast<const T *>(&slot_of(step)[0][first]) + lane,
              *grad_y = reinterpret_cast<const T *>(&slot_of(step)[OPERANDS - 1][first]) + lane;
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        if (i < rows)
          tn_norm_accumulate<BACKWARD>(sums, pivot, x[i * TILE_CHANNELS],
                                       grad_y[i * TILE_CHANNELS]);
      }
    };
#pragma unroll 1
    for (int step = 0; step < steps_ - 1; step++) add(step, WIDTH);
    add(steps_ - 1, rows_left_at_last_);
    return has_channel ? sums : tn_norm_sums{};
  }

  // Where `normalize` looks for this lane's coefficients. In the channels' order, those that a warp
  // reads together would share a bank.
  __device__ static int place_of_affine() {
    return threadIdx.x % WIDTH * ACROSS + threadIdx.x % TILE_CHANNELS / WIDTH;
  }

  // From the end, since the last `held` steps are in the ring, and those before them in the cache.
  __device__ void normalize(int held, const tn_norm_affine<tn_sum_t<T>> *of_tile) const {
    tn_norm_affine<tn_sum_t<T>> affines[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) affines[i] = of_tile[i * ACROSS + threadIdx.x % ACROSS];
#pragma unroll 1
    for (int step = steps_ - 1 + (held ? 0 : AHEAD); step >= 0; step--) {
      fetch(step - AHEAD < steps_ - held ? step - AHEAD : -1, true);
      __pipeline_wait_prior(AHEAD);
      if (step >= own_steps_) continue;
      const operands in = {slot_of(step)[0][threadIdx.x], slot_of(step)[OPERANDS - 1][threadIdx.x]};
      in.write(norm_, affines, first_ + step * stride_);
    }
  }

 private:
  __device__ static slot &slot_of(unsigned step) {
    extern __shared__ int4 ring[];
    return reinterpret_cast<slot *>(ring)[step % SLOTS];
  }

  // Makes a group of copies, which is empty for a step that this thread lacks. What is read for the
  // last time is the first to leave the cache.
  __device__ void fetch(unsigned step, bool is_last_read) const {
#pragma unroll
    for (int i = 0; i < OPERANDS; i++) {
      if (step >= static_cast<unsigned>(own_steps_)) break;
      vector *to = &slot_of(step)[i][threadIdx.x];
      const T *from = static_cast<const T *>(i ? norm_.grad_y : norm_.x) + first_ + step * stride_;
      copy_async(to, from, is_last_read ? for_last_read_ : for_first_read_);
    }
    __pipeline_commit();
  }

  const tn_norm &norm_;
  int steps_, own_steps_;
  int rows_left_at_last_;   // From this warp's first row at the last step.
  int64_t first_, stride_;  // Of this thread's vectors.
  uint64_t for_first_read_, for_last_read_;
};

// The first warp gets each lane's total.
__device__ tn_norm_sums sum_across_warps(tn_norm_sums sums) {
  __shared__ tn_norm_sums of_thread[THREADS];
  of_thread[threadIdx.x] = sums;
  __syncthreads();
  for (int warp = 1; warp < WARPS && threadIdx.x < TN_WARP; warp++)
    sums += of_thread[warp * TN_WARP + threadIdx.x];
  __syncthreads();
  return sums;
}

// The least bid wins. Each block bids in its own order, so that they help with different splits.
__device__ unsigned bid_for(unsigned split) {
  const unsigned hash = (split + 1) * (2 * blockIdx.y + 1) * 2654435761U;
  return (hash >> 16) * MOST_SPLITS + split;
}

// Adds up this warp's share of a tile's partial sums. Returns NONE, or after the deadline a bid for
// a split that is still missing.
template <typename Partials>
__device__ unsigned gather(const Partials &partials, int64_t deadline, tn_norm_sums *total) {
  constexpr int IN_FLIGHT = 5;
  *total = {};
  for (unsigned first = threadIdx.x / TN_WARP; first < gridDim.y; first += IN_FLIGHT * WARPS) {
    typename Partials::entry seen[IN_FLIGHT] = {};
    bool has_come[IN_FLIGHT] = {};
    for (;;) {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        const unsigned split = first + i * WARPS;
        if (split < gridDim.y && !has_come[i]) seen[i] = partials.read(split);
      }
      unsigned missing = NONE;
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        has_come[i] = seen[i].has_come();
        if (!has_come[i]) missing = min(missing, bid_for(first + i * WARPS));
      }
      if (missing == NONE) break;
      if (clock64() > deadline) return missing;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) *total += seen[i].sums();
  }
  return NONE;
}

// Both grids are tiles by splits.
template <bool BACKWARD>
__global__ void __launch_bounds__(TILE_CHANNELS)
    clear_sums(const tn_norm norm, const persistent_job job) {
  tn_trigger_dependents();
  const int channel = blockIdx.x * TILE_CHANNELS + threadIdx.x;
  if (channel < norm.plan.channels) partial_sums<BACKWARD>(norm, job, channel).clear(blockIdx.y);
}

template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS, 1)
    normalize_splits(const tn_norm norm, const persistent_job job) {
  using rows = split_rows<T, WIDTH, BACKWARD>;
  __shared__ tn_norm_affine<tn_sum_t<T>> affines[TILE_CHANNELS];
  __shared__ unsigned wanted;
  const int64_t began = clock64();
  const int own_channel = blockIdx.x * TILE_CHANNELS + threadIdx.x % TN_WARP,
            channel = min(own_channel, static_cast<int>(norm.plan.channels) - 1);
  const bool finishes = threadIdx.x < TILE_CHANNELS && own_channel == channel;
  const partial_sums<BACKWARD> partials(norm, job, channel);
  int64_t deadline = 0;
  double pivot;
  tn_norm_sums total;
  unsigned split = blockIdx.y;
  for (;; split = wanted % MOST_SPLITS) {
    const rows own(norm, job, split);
    pivot = tn_norm_pivot_of<T, BACKWARD>(norm, channel);  // Or it would queue behind the rows.
    own.start();
    if (finishes) tn_norm_prefetch_parameters<T, BACKWARD>(norm, channel);
    const tn_norm_sums sums = sum_across_warps(own.sum(pivot));
    tn_await_primary();
    if (finishes) partials.publish(split, sums);
    if (threadIdx.x == 0) wanted = NONE;
    if (!deadline) deadline = 2 * clock64() - began + LEAST_TIMEOUT;
    __syncthreads();
    const unsigned missing = gather(partials, deadline, &total);
    if (missing != NONE) atomicMin(&wanted, missing);
    if (!__syncthreads_or(missing != NONE)) break;
  }

  total = sum_across_warps(total);
  if (finishes) {
    affines[rows::place_of_affine()] =
        tn_norm_finish_affine<T, BACKWARD>(norm, channel, pivot, total, blockIdx.y == 0);
  }
  __syncthreads();
  rows(norm, job, blockIdx.y).normalize(split == blockIdx.y ? rows::SLOTS : 0, affines);
}

int64_t most_splits(const tenon_call *call, int64_t tiles) {
  return tn_min(call->device->multiprocessors / tiles, MOST_SPLITS);
}

// Past this, the ring saves less than it costs to move the data in tiles. That costs more where
// they cut through sectors, or in 16-bit types leave lanes idle.
int64_t most_rows_for_a_block(const tn_norm_plan &plan) {
  const int64_t size = tenon_dtype_size(plan.dtype), ringful = RING_BYTES / (TILE_CHANNELS * size);
  const bool cuts_cleanly = plan.channels % (size == 2 ? TILE_CHANNELS : 8) == 0;
  return cuts_cleanly ? 5 * ringful / (plan.backward ? 4 : 2) : ringful;
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  using rows = split_rows<T, WIDTH, BACKWARD>;
  const unsigned tiles = tenon_grid_size(norm.plan.channels, TILE_CHANNELS);
  const int64_t all_steps = tn_ceil_div(norm.plan.outer, rows::ROWS_PER_STEP);
  const int64_t steps = tn_ceil_div(all_steps, most_splits(call, tiles));
  const unsigned splits = tenon_grid_size(all_steps, steps);
  persistent_job job = {
      static_cast<int>(steps),
      static_cast<int>(norm.plan.outer - (steps - 1) * splits * rows::ROWS_PER_STEP), nullptr};
  TENON_TRY(tn_scratch_array(call, splits * partial_sums<BACKWARD>::WORDS * norm.plan.channels,
                             &job.partial_sums));
  TENON_TRY((tn_allow_shared_bytes<normalize_splits<T, WIDTH, BACKWARD>>(call, RING_BYTES)));
  TENON_TRY(
      tenon_launch(call, clear_sums<BACKWARD>, {dim3(tiles, splits), TILE_CHANNELS}, norm, job));
  return tn_launch_dependent(
      call, normalize_splits<T, WIDTH, BACKWARD>,
      {dim3(tiles, splits), THREADS, tn_min(job.steps, rows::SLOTS) * sizeof(typename rows::slot)},
      norm, job);
}

// Takes the widest copy that divides a row.
template <typename T, int BYTES = 16>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  constexpr int WIDTH = BYTES / sizeof(T);
  if constexpr (BYTES > NARROWEST_COPY && WIDTH > 1) {
    if (norm.plan.channels % WIDTH != 0) return dispatch<T, BYTES / 2>(call, norm);
  }
  return (norm.plan.backward ? launch<T, WIDTH, true> : launch<T, WIDTH, false>)(call, norm);
}

}  // namespace

// In place, a block that starts late would find x already overwritten.
bool tn_norm_can_persist(const tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const int64_t size = tenon_dtype_size(plan.dtype),
                splits = most_splits(call, tn_ceil_div(plan.channels, TILE_CHANNELS));
  const int generation = call->device->compute_capability / 10;
  const bool has_room_for_the_ring = generation == 9 || generation == 10;
  const bool has_words = plan.channels * size % NARROWEST_COPY == 0 && tn_norm_is_aligned(norm);
  const bool fills_half_the_lanes = 2 * plan.channels >= TILE_CHANNELS;
  return has_room_for_the_ring && plan.inner == 1 && has_words && fills_half_the_lanes &&
         !tn_norm_is_in_place(norm) && plan.outer <= splits * most_rows_for_a_block(plan);
}

tenon_status tn_norm_persistent(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

// For channels-last data, which is a matrix with a column for each channel. A block on each
// multiprocessor sums its split of a strip's rows, publishes the sums, adds up those of the strip's
// other splits, and normalises its rows. They pass through a ring in shared memory, so as many as
// fit are read once. Memory bounds the speed.
//
// Nothing promises that all the blocks run at once. So a block that waits too long for another's
// sums works them out itself, with the very same result. It then leaves any rows that the board
// borrowed from it to the last block.
#include <cuda_pipeline.h>

#include "ops/batch_norm/batch_norm_board.cuh"

namespace {

constexpr int THREADS = 512, WARPS = THREADS / TN_WARP;
constexpr int RING_BYTES = 208 << 10;
constexpr int64_t MOST_SPLITS = 256;
constexpr int64_t LEAST_PATIENCE = 30000;  // Clock cycles.
constexpr unsigned NONE = UINT32_MAX;

struct resident_job {
  int steps;
  int rows_in_last_step;  // Of all the splits together.
};

// One split's rows. At each step every thread fetches a vector of each operand.
template <typename T, int WIDTH, bool BACKWARD>
class split_rows {
 public:
  static constexpr int ACROSS = TN_STRIP / WIDTH, ROWS_PER_STEP = THREADS / ACROSS,
                       OPERANDS = BACKWARD ? 2 : 1;
  using operands = tn_norm_operands<T, WIDTH, BACKWARD>;
  using vector = typename operands::packed;
  using slot = vector[OPERANDS][THREADS];
  static constexpr int SLOTS = RING_BYTES / sizeof(slot);
  static constexpr int AHEAD = 8 / OPERANDS;  // Steps in flight.

  __device__ split_rows(const tn_norm &norm, const resident_job &job, unsigned split)
      : norm_(norm),
        steps_(job.steps),
        stride_(int64_t{gridDim.y} * ROWS_PER_STEP * norm.plan.channels) {
    const int row = split * ROWS_PER_STEP + threadIdx.x / ACROSS,
              column = blockIdx.x * TN_STRIP + threadIdx.x % ACROSS * WIDTH;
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
    const bool has_channel = blockIdx.x * TN_STRIP + lane < norm_.plan.channels;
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
          tn_norm_accumulate<BACKWARD>(sums, pivot, x[i * TN_STRIP], grad_y[i * TN_STRIP]);
      }
    };
#pragma unroll 1
    for (int step = 0; step < steps_ - 1; step++) add(step, WIDTH);
    add(steps_ - 1, rows_left_at_last_);
    return has_channel ? sums : tn_norm_sums{};
  }

  // From the end, since the last `held` steps are in the ring, and those before them in the cache.
  __device__ void normalize(int held, int first_step,
                            const tn_norm_line<tn_sum_t<T>> *of_strip) const {
    tn_norm_line<tn_sum_t<T>> lines[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) lines[i] = of_strip[threadIdx.x % ACROSS * WIDTH + i];
#pragma unroll 1
    for (int step = steps_ - 1 + (held ? 0 : AHEAD); step >= first_step; step--) {
      fetch(step - AHEAD < steps_ - held ? step - AHEAD : -1, true);
      __pipeline_wait_prior(AHEAD);
      if (step >= own_steps_) continue;
      const operands in = {slot_of(step)[0][threadIdx.x], slot_of(step)[OPERANDS - 1][threadIdx.x]};
      in.write(norm_, lines, first_ + step * stride_);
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
      if constexpr (sizeof(vector) < 16) {
        __pipeline_memcpy_async(to, from, sizeof(vector));
      } else {
        asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;"
                     :
                     : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))), "l"(from),
                       "l"(is_last_read ? for_last_read_ : for_first_read_)
                     : "memory");
      }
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

// Adds up this warp's share of a strip's notices. Returns NONE, or after the deadline a bid for a
// split that is still missing.
template <typename Notices>
__device__ unsigned gather(const Notices &notices, int64_t deadline, tn_norm_sums *total) {
  constexpr int IN_FLIGHT = 5;
  for (;;) {
    unsigned missing = NONE;
    *total = {};
    for (unsigned first = threadIdx.x / TN_WARP; first < gridDim.y; first += IN_FLIGHT * WARPS) {
      typename Notices::notice seen[IN_FLIGHT] = {};
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        if (first + i * WARPS < gridDim.y) seen[i] = notices.read(first + i * WARPS);
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        if (!seen[i].has_come()) missing = min(missing, bid_for(first + i * WARPS));
        *total += seen[i].sums();
      }
    }
    if (missing == NONE || clock64() > deadline) return missing;
    __nanosleep(100);
  }
}

// Both grids are strips by splits.
template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(TN_STRIP) clear_board(const tn_norm norm) {
  tn_let_next_start();
  const int channel = blockIdx.x * TN_STRIP + threadIdx.x;
  if (channel < norm.plan.channels)
    tn_notices<T, WIDTH, BACKWARD>(norm, channel).unpublish(blockIdx.y);
  if (blockIdx.y == 0 && threadIdx.x == 0) tn_roll_call<T, BACKWARD>(norm).open();
}

// The notices are in rows of the first step.
template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS, 1)
    normalize_splits(const tn_norm norm, const resident_job job) {
  using rows = split_rows<T, WIDTH, BACKWARD>;
  __shared__ tn_norm_line<tn_sum_t<T>> lines[TN_STRIP];
  __shared__ unsigned wanted;
  __shared__ typename tn_roll_call<T, BACKWARD>::duties duties;
  const int64_t began = clock64();
  const int own_channel = blockIdx.x * TN_STRIP + threadIdx.x % TN_WARP,
            channel = min(own_channel, static_cast<int>(norm.plan.channels) - 1);
  const bool finishes = threadIdx.x < TN_STRIP && own_channel == channel;
  const bool answers = threadIdx.x == THREADS - 1, listens = threadIdx.x == 2 * TN_WARP;
  const tn_notices<T, WIDTH, BACKWARD> notices(norm, channel);
  int64_t deadline = 0;
  double pivot;
  tn_norm_sums total;
  unsigned split = blockIdx.y;
  for (;; split = wanted % MOST_SPLITS) {
    const rows own(norm, job, split);
    own.start();
    if (finishes) tn_norm_prefetch_parameters<T, BACKWARD>(norm, channel);
    pivot = tn_norm_pivot_of<T, BACKWARD>(norm, channel);
    const tn_norm_sums sums = sum_across_warps(own.sum(pivot));
    tn_await_previous();
    if (finishes) notices.publish(split, sums);
    if (threadIdx.x == 0) wanted = NONE;
    if (!deadline) deadline = 2 * clock64() - began + LEAST_PATIENCE;
    __syncthreads();
    if (answers) __threadfence();  // No notice may land after the roll call, on top of the output.
    const unsigned missing = gather(notices, deadline, &total);
    if (missing != NONE) atomicMin(&wanted, missing);
    if (!__syncthreads_or(missing != NONE)) break;
  }

  // The roll call goes on while the first warp finishes.
  const tn_roll_call<T, BACKWARD> roll(norm);
  const int borrowed_rows = gridDim.y * notices.ROWS_OF_A_SPLIT;
  const unsigned place = answers ? roll.answer() : 0;
  total = sum_across_warps(total);
  if (finishes) {
    lines[threadIdx.x] = tn_norm_finish_line<T, BACKWARD>(roll.without_its_statistic(norm), channel,
                                                          pivot, total, blockIdx.y == 0);
  }
  if (answers) duties = roll.duties_at(place);
  const bool has_left = __syncthreads_or(
      listens && blockIdx.y * rows::ROWS_PER_STEP < borrowed_rows && !roll.await_all(deadline));
  if (finishes && duties.is_last) roll.close(channel, total, lines[threadIdx.x]);
  rows(norm, job, blockIdx.y).normalize(split == blockIdx.y ? rows::SLOTS : 0, has_left, lines);
  for (split = 0; duties.stands_in && split * rows::ROWS_PER_STEP < borrowed_rows; split++)
    rows(norm, {1, job.steps > 1 ? INT32_MAX : job.rows_in_last_step}, split)
        .normalize(0, 0, lines);
}

bool has_vectors(const tn_norm &norm) {
  return norm.plan.channels * tenon_dtype_size(norm.plan.dtype) % 16 == 0 &&
         tn_norm_is_aligned(norm);
}

int64_t most_splits(const tenon_call *call, int64_t strips) {
  return tn_min(call->device->multiprocessors / strips, MOST_SPLITS);
}

// Past this, the ring saves less than it costs to move the data in strips. That costs more where
// they cut through sectors, or in 16-bit types leave lanes idle.
int64_t most_bytes_for_a_block(const tn_norm_plan &plan) {
  const bool cuts_cleanly = plan.channels % (tenon_dtype_size(plan.dtype) == 2 ? TN_STRIP : 8) == 0;
  return 5 * RING_BYTES / (cuts_cleanly ? 2 : 4);
}

template <typename T, int WIDEST, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  constexpr int WIDTH = WIDEST == 1 && sizeof(T) == 2 ? 2 : WIDEST;  // No copy is under 4 bytes.
  using rows = split_rows<T, WIDTH, BACKWARD>;
  static_assert(2 * tn_notices<T, WIDTH, BACKWARD>::ROWS_OF_A_SPLIT <= rows::ROWS_PER_STEP,
                "The first step holds the notices, even if its last split has one row.");
  const unsigned strips = tenon_grid_size(norm.plan.channels, TN_STRIP);
  const int64_t all_steps = tn_ceil_div(norm.plan.outer, rows::ROWS_PER_STEP);
  const int64_t steps = tn_ceil_div(all_steps, most_splits(call, strips));
  const unsigned splits = tenon_grid_size(all_steps, steps);
  const resident_job job = {
      static_cast<int>(steps),
      static_cast<int>(norm.plan.outer - (steps - 1) * splits * rows::ROWS_PER_STEP)};
  TENON_TRY((tn_allow_shared_bytes<normalize_splits<T, WIDTH, BACKWARD>>(call, RING_BYTES)));
  TENON_TRY(
      tenon_launch(call, clear_board<T, WIDTH, BACKWARD>, {dim3(strips, splits), TN_STRIP}, norm));
  return tn_launch_next(
      call, normalize_splits<T, WIDTH, BACKWARD>,
      {dim3(strips, splits), THREADS, tn_min(job.steps, rows::SLOTS) * sizeof(typename rows::slot)},
      norm, job);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_NORM(launch, has_vectors(norm), call, norm);
}

}  // namespace

// In place, a block that starts late would find x already overwritten.
bool tn_norm_can_reside(const tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const int64_t size = tenon_dtype_size(plan.dtype),
                splits = most_splits(call, tn_ceil_div(plan.channels, TN_STRIP));
  const int generation = call->device->compute_capability / 10;
  const bool has_room_for_the_ring = generation == 9 || generation == 10;
  const bool has_words = plan.channels * size % 4 == 0 && tn_norm_is_aligned(norm);
  return has_room_for_the_ring && plan.inner == 1 &&
         plan.outer * size >= int64_t{sizeof(tn_norm_sums)} && has_words &&
         !tn_norm_is_in_place(norm) &&
         plan.outer <=
             splits * most_bytes_for_a_block(plan) / (TN_STRIP * size * (plan.backward ? 2 : 1));
}

tenon_status tn_norm_resident(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

// For narrow planes: one launch, and no scratch. The data is a matrix with a row for each sample. A
// block sums a strip of whole channels and then normalises it, from registers or else from the
// cache. Where strips are too few to fill the GPU, the blocks of a cluster share out the rows. The
// launch bounds small tensors, and one read and one write the others.
#include <cooperative_groups.h>

#include <algorithm>

#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int MOST_THREADS = 1024;
// Rows that a thread holds. With so few as two, the code for more would be most of the work.
constexpr int MOST_HELD = 8, FEWEST_HELD = 2;

// A thread's share of a column, HELD rows at a time.
template <typename T, bool BACKWARD, int HELD, typename Index>
class column_rows {
 public:
  __device__ column_rows(const tn_norm &norm, Index column, bool exists) : norm_(norm) {
    const auto row_length = static_cast<Index>(norm.plan.channels * norm.plan.inner);
    stride_ = gridDim.y * blockDim.y * row_length;
    first_ = (blockIdx.y * blockDim.y + threadIdx.y) * row_length + column;
    end_ = exists ? static_cast<int>(norm.plan.outer) * row_length : 0;
    move(0);
  }

  __device__ bool has_next() const { return first_ + HELD * stride_ < end_; }
  __device__ bool has_previous() const { return first_ >= stride_; }

  __device__ void move(int batches) {
    first_ += batches * HELD * stride_;
    for_each([&](auto &in, Index offset) { in.load(norm_, offset); });
  }

  template <typename Visit>
  __device__ void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < HELD; i++) {
      if (first_ + i * stride_ >= end_) break;
      visit(held_[i], first_ + i * stride_);
    }
  }

 private:
  const tn_norm &norm_;
  tn_norm_operands<T, 1, BACKWARD> held_[HELD];
  Index first_, stride_, end_;  // Offsets in elements.
};

// The blocks that share a strip, which may be one alone.
struct cluster {
#if __CUDA_ARCH__ >= 900
  // A block's memory may be written only once it has started.
  __device__ static void say_started() {
    if (gridDim.y > 1) asm volatile("barrier.cluster.arrive.relaxed;");
  }
  __device__ static void await_started() {
    if (gridDim.y > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  }
  __device__ static tn_norm_sums *in_block(tn_norm_sums *own, unsigned part) {
    return gridDim.y > 1 ? cooperative_groups::this_cluster().map_shared_rank(own, part) : own;
  }
  __device__ static void sync() {
    gridDim.y > 1 ? cooperative_groups::this_cluster().sync() : __syncthreads();
  }
#else
  __device__ static void say_started() {}
  __device__ static void await_started() {}
  __device__ static tn_norm_sums *in_block(tn_norm_sums *own, unsigned) { return own; }
  __device__ static void sync() { __syncthreads(); }
#endif
};

// A group is a warp, or a row of threads if that is longer.
struct strip_job {
  tn_divisor inner;
  int channels, groups;
};

// Leaves every block's sum of each column in `of_part`, in all the blocks.
template <bool BACKWARD>
__device__ void share_sums(tn_norm_sums sums, int groups, tn_norm_sums *of_part) {
  const unsigned columns = blockDim.x, thread = threadIdx.y * columns + threadIdx.x;
  tn_norm_sums *of_group = of_part + gridDim.y * columns + threadIdx.x;
  sums = tn_norm_lane_sum<BACKWARD>(sums, columns);
  if (groups > 1) {
    if (thread % TN_WARP < columns) of_group[min(thread / TN_WARP, threadIdx.y) * columns] = sums;
    __syncthreads();
    if (threadIdx.y < gridDim.y) {
      sums = {};
#pragma unroll 4
      for (int group = 0; group < groups; group++) sums += of_group[group * columns];
    }
  }
  cluster::await_started();
  if (threadIdx.y < gridDim.y)
    *cluster::in_block(&of_part[blockIdx.y * columns + threadIdx.x], threadIdx.y) = sums;
  cluster::sync();
}

// The grid is strips by parts. Threads lie blockDim.x, a power of two, across the columns.
template <typename T, bool BACKWARD, int HELD, typename Index>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    normalize_strips(const tn_norm norm, const strip_job job) {
  extern __shared__ int4 memory[];
  auto *lines = reinterpret_cast<tn_norm_line<tn_sum_t<T>> *>(memory);
  auto *of_part = reinterpret_cast<tn_norm_sums *>(lines + blockDim.x);
  int in_strip = threadIdx.x;
  const int in_plane = tn_peel(in_strip, job.inner), inner = static_cast<int>(job.inner.value);
  const Index channel = static_cast<Index>(blockIdx.x) * job.channels + in_strip;
  const bool exists = in_strip < job.channels && channel < norm.plan.channels,
             finishes = exists && in_plane == 0 && threadIdx.y == 0;
  column_rows<T, BACKWARD, HELD, Index> rows(norm, channel * inner + in_plane, exists);
  cluster::say_started();
  if (finishes) tn_norm_prefetch_parameters<T, BACKWARD>(norm, channel);
  const double pivot = exists ? tn_norm_pivot_of<T, BACKWARD>(norm, channel) : 0;

  tn_norm_sums sums = {};
  for (;; rows.move(1)) {
    rows.for_each([&](const auto &in, Index) { in.add_to(sums, pivot); });
    if (!rows.has_next()) break;
  }
  share_sums<BACKWARD>(sums, job.groups, of_part);
  if (finishes) {
    sums = {};
#pragma unroll 4
    for (int i = 0; i < static_cast<int>(gridDim.y) * inner; i++) {
      int part = i;
      const int column = threadIdx.x + tn_peel(part, job.inner);
      sums += of_part[part * blockDim.x + column];
    }
    lines[in_strip] = tn_norm_finish_line<T, BACKWARD>(norm, channel, pivot, sums, blockIdx.y == 0);
  }
  __syncthreads();

  if (!exists) return;
  const auto line = lines[in_strip];
  for (;; rows.move(-1)) {
    rows.for_each([&](const auto &in, Index offset) { in.write(norm, line, offset); });
    if (!rows.has_previous()) break;
  }
}

struct arrangement {
  unsigned columns, rows;  // Of a block's threads.
  unsigned parts;          // Blocks that share a strip.
  bool is_spread;          // Over much of the GPU.
};

// Narrows the strips until there are blocks for much of the GPU, and then gives each block enough
// threads to hold its rows. The limits are fitted to timings of random shapes on Hopper.
arrangement arrange(const tenon_call *call, const tn_norm_plan &plan) {
  constexpr unsigned FEWEST_THREADS = 128;
  constexpr int64_t FEW_ROWS = 16, FEWEST_ROWS_TO_SHARE = 512;
  const int64_t processors = call->device->multiprocessors;
  unsigned columns = plan.outer <= FEW_ROWS ? FEWEST_THREADS : TN_WARP,
           parts = plan.outer >= FEWEST_ROWS_TO_SHARE ? tn_largest_cluster(call) : 1;
  const auto blocks = [&] { return tn_ceil_div(plan.channels, columns / plan.inner) * parts; };
  const auto is_spread = [&] { return 5 * blocks() >= 2 * processors; };
  while (columns >= 2 * plan.inner && !is_spread()) columns /= 2;
  while (parts > 1 && blocks() > processors) parts /= 2;

  // A cluster needs neighbouring multiprocessors, so those of the largest blocks cannot fill a GPU.
  const unsigned most_threads = MOST_THREADS / (4 * blocks() > 3 * processors ? 2 : 1);
  const int64_t for_a_thread = MOST_HELD * (blocks() > 2 * processors ? 2 : 1);
  unsigned rows = tn_max(FEWEST_THREADS / columns, parts);
  while (rows * columns < most_threads && rows * parts * for_a_thread < plan.outer) rows *= 2;
  return {columns, rows, parts, is_spread()};
}

template <typename T, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const auto [columns, rows, parts, is_spread] = arrange(call, plan);
  const strip_job job = {tn_make_divisor(plan.inner), static_cast<int>(columns / plan.inner),
                         static_cast<int>(tn_min(columns * rows / TN_WARP, rows))};
  const tenon_launch_shape shape = {
      dim3(tenon_grid_size(plan.channels, job.channels), parts), dim3(columns, rows),
      columns * (sizeof(tn_norm_line<tn_sum_t<T>>) + (parts + job.groups) * sizeof(tn_norm_sums))};
  const bool offsets_are_short =
      plan.outer + (MOST_HELD + 1) * rows * parts < INT32_MAX / (plan.channels * plan.inner);
  const auto kernel = !offsets_are_short ? normalize_strips<T, BACKWARD, MOST_HELD, int64_t>
                      : plan.outer <= FEWEST_HELD * rows * parts
                          ? normalize_strips<T, BACKWARD, FEWEST_HELD, int>
                          : normalize_strips<T, BACKWARD, MOST_HELD, int>;
  return tn_launch_clusters(dim3(1, parts), call, kernel, shape, norm, job);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  return (norm.plan.backward ? launch<T, true> : launch<T, false>)(call, norm);
}

}  // namespace

// A narrow strip fetches whole sectors for a few bytes, so it suits only a small tensor. A good fit
// is faster than blocks that meet through memory.
tn_fit tn_norm_fit_of_strips(const tenon_call *call, const tn_norm &norm) {
  constexpr int64_t MOST_IN_ONE_OR_TWO_COLUMNS = 5 << 16, FEWEST_COLUMNS_FOR_LONG_WALKS = 8;
  constexpr int64_t SHORT_WALK = 10, LONGEST_GOOD_WALK = 16, LONG_WALK = 32;  // A thread's rows.
  const tn_norm_plan &plan = norm.plan;
  if (plan.inner >= TN_WARP) return tn_fit::POOR;
  const auto [columns, rows, parts, is_spread] = arrange(call, plan);
  const bool walks_far = is_spread && columns >= FEWEST_COLUMNS_FOR_LONG_WALKS;
  const int64_t walk = tn_ceil_div(plan.outer, rows * parts);
  if (walk > (walks_far ? LONG_WALK : SHORT_WALK)) return tn_fit::POOR;
  if (columns <= 2 && plan.outer * plan.channels * plan.inner > MOST_IN_ONE_OR_TWO_COLUMNS)
    return tn_fit::POOR;
  const int64_t good_walk =
      plan.backward ? MOST_HELD : std::clamp<int64_t>(columns, MOST_HELD, LONGEST_GOOD_WALK);
  return walk <= good_walk ? tn_fit::GOOD : tn_fit::FAIR;
}

tenon_status tn_norm_by_strip(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

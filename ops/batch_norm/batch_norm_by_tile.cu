// For narrow planes: one launch, and no scratch. The data is a matrix with a row for each sample. A
// block sums a tile of whole channels and then normalises it, from registers or else from the
// cache. Where tiles are too few to fill the GPU, the blocks of a cluster share out the rows. The
// launch bounds small tensors, and one read and one write the others.
#include <cooperative_groups.h>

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

// The blocks that share a tile, which may be one alone.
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
struct tile_job {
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

// The grid is tiles by parts. Threads lie blockDim.x, a power of two, across the columns.
template <typename T, bool BACKWARD, int HELD, typename Index>
__global__ void __launch_bounds__(MOST_THREADS, 1)
    normalize_tiles(const tn_norm norm, const tile_job job) {
  extern __shared__ int4 memory[];
  auto *affines = reinterpret_cast<tn_norm_affine<tn_sum_t<T>> *>(memory);
  auto *of_part = reinterpret_cast<tn_norm_sums *>(affines + blockDim.x);
  int in_tile = threadIdx.x;
  const int in_plane = tn_peel(in_tile, job.inner), inner = static_cast<int>(job.inner.value);
  const Index channel = static_cast<Index>(blockIdx.x) * job.channels + in_tile;
  const bool exists = in_tile < job.channels && channel < norm.plan.channels,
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
    affines[in_tile] =
        tn_norm_finish_affine<T, BACKWARD>(norm, channel, pivot, sums, blockIdx.y == 0);
  }
  __syncthreads();

  if (!exists) return;
  const auto affine = affines[in_tile];
  for (;; rows.move(-1)) {
    rows.for_each([&](const auto &in, Index offset) { in.write(norm, affine, offset); });
    if (!rows.has_previous()) break;
  }
}

struct arrangement {
  unsigned columns, rows;  // Of a block's threads.
  unsigned parts;          // Blocks that share a tile.
};

// Narrows the tiles until there are blocks for much of the GPU, and then gives each block enough
// threads to hold its rows.
arrangement arrange(const tenon_call *call, const tn_norm_plan &plan) {
  constexpr unsigned FEWEST_THREADS = 128;
  constexpr int64_t FEW_ROWS = 2 * MOST_HELD, FEWEST_ROWS_TO_SHARE = MOST_THREADS / 2;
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
  return {columns, rows, parts};
}

template <typename T, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const auto [columns, rows, parts] = arrange(call, plan);
  const tile_job job = {tn_make_divisor(plan.inner), static_cast<int>(columns / plan.inner),
                        static_cast<int>(tn_min(columns * rows / TN_WARP, rows))};
  const tenon_launch_shape shape = {
      dim3(tenon_grid_size(plan.channels, job.channels), parts), dim3(columns, rows),
      columns *
          (sizeof(tn_norm_affine<tn_sum_t<T>>) + (parts + job.groups) * sizeof(tn_norm_sums))};
  const bool offsets_are_short =
      plan.outer + (MOST_HELD + 1) * rows * parts < INT32_MAX / (plan.channels * plan.inner);
  const auto kernel = !offsets_are_short ? normalize_tiles<T, BACKWARD, MOST_HELD, int64_t>
                      : plan.outer <= FEWEST_HELD * rows * parts
                          ? normalize_tiles<T, BACKWARD, FEWEST_HELD, int>
                          : normalize_tiles<T, BACKWARD, MOST_HELD, int>;
  return tn_launch_clusters(dim3(1, parts), call, kernel, shape, norm, job);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  return (norm.plan.backward ? launch<T, true> : launch<T, false>)(call, norm);
}

}  // namespace

// A tile of under eight columns fetches whole sectors for a few bytes, so it is never read twice.
int64_t tn_norm_tile_batches(const tenon_call *call, const tn_norm &norm) {
  if (norm.plan.inner >= TN_WARP) return INT64_MAX;
  const auto [columns, rows, parts] = arrange(call, norm.plan);
  const int64_t batches = tn_ceil_div(norm.plan.outer, rows * parts * MOST_HELD);
  return columns < 8 && batches > 1 ? INT64_MAX : batches;
}

tenon_status tn_norm_by_tile(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

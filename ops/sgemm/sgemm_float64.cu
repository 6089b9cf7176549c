// Float64 tensor cores, for products too small or thin to repay split float16. Hopper's are as fast
// as its float32 units, but need so few reads and instructions that tiles can be small enough to
// fill the GPU. Elements are widened as they leave shared memory, so every product is exact and no
// scratch is needed. Where tiles are still too few, the blocks of a cluster share out k (split-k).
// The launch bounds small products, memory thin ones, and the tensor cores the rest.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include "ops/sgemm/sgemm_panel.cuh"

namespace {

constexpr int WARPS_IN_BLOCK = 4, BLOCKS_PER_PROCESSOR = 4;
constexpr int MOST_PARTS = 8;  // A GPU may allow fewer: see tn_largest_cluster.

// A block has a tile of results, and each warp a patch of it. Warps with the same patch are layers,
// which share out each step along k.
struct tile_shape {
  int rows, columns, patch_rows, patch_columns;
  int patches = rows / patch_rows * (columns / patch_columns);
  int layers = WARPS_IN_BLOCK / patches, step = 16 * layers;
};

constexpr tile_shape TILINGS[] = {
    {16, 16, 16, 16}, {16, 32, 16, 32}, {32, 32, 16, 32}, {64, 64, 32, 32}};
constexpr int TILING_COUNT = sizeof TILINGS / sizeof *TILINGS;

#if __CUDA_ARCH__ >= 900
constexpr bool IS_FOR_HOPPER = true;
#else
constexpr bool IS_FOR_HOPPER = false;
#endif

constexpr int THREADS = WARPS_IN_BLOCK * TN_WARP, STAGES = 4;
constexpr int MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_K = 8;

template <int T>
constexpr tile_shape TILING = TILINGS[T];

struct job {
  tn_product product;
  bool a_has_vectors, b_has_vectors, c_has_vectors;
  // Blocks run along the result's shorter side first, so that the larger operand is read once.
  bool is_flat;
  tn_divisor tiles_on_shorter_side;
  int k_per_part;
};

template <int T, bool A_ALONG_K, bool B_ALONG_K>
struct stage {
  tn_panel<TILING<T>.rows, TILING<T>.step, A_ALONG_K, THREADS> a;
  tn_panel<TILING<T>.columns, TILING<T>.step, B_ALONG_K, THREADS> b;
};

// Takes the stages' place once they are spent. The padding spreads a warp's writes over the banks.
template <int T>
using tile_sums = float[TILING<T>.layers][TILING<T>.rows][TILING<T>.columns + 8];

struct tile_of_c {
  float *corner;
  int rows, columns;
};

__device__ void multiply_add(const double (&a)[4], const double (&b)[2], double (&c)[4]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      "  {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#endif
}

// A warp's sums. The instruction takes its lanes as eight groups of four: a group has every eighth
// line, and a member every fourth k, and then a pair of each eight columns.
template <int T>
class patch {
 public:
  template <typename Stage>
  __device__ void add(const Stage &step) {
#pragma unroll
    for (int first = 0; first < TILING<T>.step; first += TILING<T>.layers * MMA_K) {
      const int k = first + layer_ * MMA_K + member_;
      double a[DOWN][4], b[ACROSS][2];
#pragma unroll
      for (int i = 0; i < DOWN * 4; i++)
        a[i / 4][i % 4] =
            step.a.at(top_ + i / 4 * MMA_ROWS + i % 2 * 8 + group_, k + i / 2 % 2 * 4);
#pragma unroll
      for (int i = 0; i < ACROSS * 2; i++)
        b[i / 2][i % 2] = step.b.at(left_ + i / 2 * MMA_COLUMNS + group_, k + i % 2 * 4);
#pragma unroll
      for (int i = 0; i < DOWN * ACROSS; i++)
        multiply_add(a[i % DOWN], b[i / DOWN], sums_[i % DOWN][i / DOWN]);
    }
  }

  __device__ void write(tile_sums<T> &to) const {
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * 2; i++) {
      const int half = i % 2, across = i / 2 % ACROSS, down = i / 2 / ACROSS;
      const int row = top_ + down * MMA_ROWS + half * 8 + group_,
                column = left_ + across * MMA_COLUMNS + 2 * member_;
      const double *pair = sums_[down][across] + 2 * half;
      *reinterpret_cast<float2 *>(&to[layer_][row][column]) = make_float2(pair[0], pair[1]);
    }
  }

 private:
  static constexpr int DOWN = TILING<T>.patch_rows / MMA_ROWS,
                       ACROSS = TILING<T>.patch_columns / MMA_COLUMNS,
                       PATCHES_DOWN = TILING<T>.rows / TILING<T>.patch_rows;
  const int warp_ = threadIdx.x / TN_WARP, group_ = threadIdx.x % TN_WARP / 4,
            member_ = threadIdx.x % 4;
  const int top_ = warp_ % PATCHES_DOWN * TILING<T>.patch_rows,
            left_ = warp_ % TILING<T>.patches / PATCHES_DOWN * TILING<T>.patch_columns,
            layer_ = TILING<T>.layers == 1 ? 0 : warp_ / TILING<T>.patches;
  double sums_[DOWN][ACROSS][4] = {};
};

template <int T, int WIDTH>
__device__ tn_vector<float, WIDTH> sum_layers(const tile_sums<T> &sums, int row, int column) {
  using vector = tn_vector<float, WIDTH>;
  vector total = *reinterpret_cast<const vector *>(&sums[0][row][column]);
#pragma unroll
  for (int layer = 1; layer < TILING<T>.layers; layer++) {
    const vector more = *reinterpret_cast<const vector *>(&sums[layer][row][column]);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) total.at[i] += more.at[i];
  }
  return total;
}

template <int T, int WIDTH>
__device__ void store(const tn_product &p, const tile_sums<T> &sums, tile_of_c tile) {
  constexpr int ACROSS = TILING<T>.columns / WIDTH, DOWN = THREADS / ACROSS;
  const int first_row = threadIdx.x / ACROSS, column = threadIdx.x % ACROSS * WIDTH;
  if (column >= tile.columns) return;
  float *out = tile.corner + first_row * p.c.line_stride + column;
#pragma unroll 1
  for (int row = first_row; row < tile.rows; row += DOWN, out += DOWN * p.c.line_stride) {
    auto total = sum_layers<T, WIDTH>(sums, row, column);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) total.at[i] = p.scaled(total.at[i], out + i);
    *reinterpret_cast<decltype(total) *>(out) = total;
  }
}

// Each block of the cluster takes some rows, and adds up all the blocks' sums in a fixed order.
template <int T>
__device__ void store_parts(const tn_product &p, tile_sums<T> &sums, tile_of_c tile) {
#if __CUDA_ARCH__ >= 900
  constexpr int DOWN = THREADS / TILING<T>.columns;
  const int first_row = threadIdx.x / TILING<T>.columns, column = threadIdx.x % TILING<T>.columns;
  for (int row = first_row; TILING<T>.layers > 1 && row < tile.rows; row += DOWN)
    sums[0][row][column] = sum_layers<T, 1>(sums, row, column).at[0];
  const auto cluster = cooperative_groups::this_cluster();
  cluster.sync();
#pragma unroll 1
  for (int row = first_row * gridDim.z + blockIdx.z; row < tile.rows && column < tile.columns;
       row += DOWN * gridDim.z) {
    float total = 0;
#pragma unroll
    for (unsigned part = 0; part < MOST_PARTS; part++)
      total += part < gridDim.z ? *cluster.map_shared_rank(&sums[0][row][column], part) : 0;
    float *out = tile.corner + row * p.c.line_stride + column;
    *out = p.scaled(total, out);
  }
  // No block may end while another reads it. A full sync would also wait for the stores.
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
}

// The grid is tiles by batch by parts.
template <int T, bool A_ALONG_K, bool B_ALONG_K>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR) multiply_in_float64(const job j) {
  if (!IS_FOR_HOPPER) return;
  constexpr int ROWS = TILING<T>.rows, COLUMNS = TILING<T>.columns, STEP = TILING<T>.step;
  extern __shared__ float4 memory[];
  auto *const stages = reinterpret_cast<stage<T, A_ALONG_K, B_ALONG_K> *>(memory);
  const tn_product &p = j.product;
  int on_longer_side = blockIdx.x;
  const int on_shorter_side = tn_peel(on_longer_side, j.tiles_on_shorter_side);
  const int64_t top = (j.is_flat ? on_shorter_side : on_longer_side) * int64_t{ROWS},
                left = (j.is_flat ? on_longer_side : on_shorter_side) * int64_t{COLUMNS};
  const tn_band a = {p.a.line(blockIdx.y, top), A_ALONG_K ? p.a.line_stride : p.a.k_stride,
                     static_cast<int>(tn_min(p.a.count - top, ROWS)), j.a_has_vectors};
  const tn_band b = {p.b.line(blockIdx.y, left), B_ALONG_K ? p.b.line_stride : p.b.k_stride,
                     static_cast<int>(tn_min(p.b.count - left, COLUMNS)), j.b_has_vectors};
  const int begin = blockIdx.z * j.k_per_part,
            end = min(static_cast<int>(p.k), begin + j.k_per_part);

  // The first turns only fetch. One loop keeps the code short, and a small product waits for that.
  constexpr int LEAD = (STAGES - 1) * STEP;
  patch<T> own;
#pragma unroll 1
  for (int k = begin - LEAD, next = 0; k < end; k += STEP) {
    if (k >= begin) {
      __pipeline_wait_prior(STAGES - 2);
      __syncthreads();
    }
    if (k + LEAD < end) {
      stages[next].a.fetch(a, k + LEAD, end);
      stages[next].b.fetch(b, k + LEAD, end);
    }
    __pipeline_commit();
    next = (next + 1) % STAGES;
    if (k >= begin) own.add(stages[next]);
  }

  auto &sums = *reinterpret_cast<tile_sums<T> *>(memory);
  __syncthreads();
  own.write(sums);
  __syncthreads();
  const tile_of_c tile = {p.c.line(blockIdx.y, top) + left, a.lines, b.lines};
  if (gridDim.z > 1) {
    store_parts<T>(p, sums, tile);
  } else if (ROWS * COLUMNS >= 4 * THREADS && j.c_has_vectors && tile.columns % 4 == 0) {
    store<T, 4>(p, sums, tile);
  } else {
    store<T, 1>(p, sums, tile);
  }
}

template <int T, bool A_ALONG_K, bool B_ALONG_K>
tenon_status launch(tenon_call *call, const tn_product &p, unsigned parts) {
  constexpr auto kernel = multiply_in_float64<T, A_ALONG_K, B_ALONG_K>;
  constexpr int STAGE_BYTES = sizeof(stage<T, A_ALONG_K, B_ALONG_K>);
  static_assert(sizeof(tile_sums<T>) <= STAGES * STAGE_BYTES);
  const unsigned down = tenon_grid_size(p.a.count, TILING<T>.rows),
                 across = tenon_grid_size(p.b.count, TILING<T>.columns);
  const bool is_flat = p.a.count <= p.b.count;
  const job j = {p,
                 p.a.has_vectors(),
                 p.b.has_vectors(),
                 p.c.has_vectors(),
                 is_flat,
                 tn_make_divisor(is_flat ? down : across),
                 static_cast<int>(tn_ceil_div(p.k, MMA_K * parts) * MMA_K)};
  const int64_t stages = tn_min(tn_ceil_div(j.k_per_part, TILING<T>.step), STAGES);
  const tenon_launch_shape shape = {
      dim3(down * across, static_cast<unsigned>(p.batch), parts), THREADS,
      static_cast<size_t>(tn_max(stages * STAGE_BYTES, sizeof(tile_sums<T>)))};
  TENON_TRY(tn_allow_shared_bytes<kernel>(call, STAGES * STAGE_BYTES));
  return tn_launch_clusters(dim3(1, 1, parts), call, kernel, shape, j);
}

template <int T = 0>
tenon_status launch_tiling(tenon_call *call, const tn_product &p, int tiling, int parts) {
  if constexpr (T + 1 < TILING_COUNT) {
    if (tiling > T) return launch_tiling<T + 1>(call, p, tiling, parts);
  }
  constexpr decltype(&launch<T, true, true>) BY_LAYOUT[2][2] = {
      {launch<T, false, false>, launch<T, false, true>},
      {launch<T, true, false>, launch<T, true, true>}};
  return BY_LAYOUT[p.a.k_stride == 1][p.b.k_stride == 1](call, p, parts);
}

int64_t count_tiles(const tn_product &p, const tile_shape &tile) {
  return tn_ceil_div(p.a.count, tile.rows) * tn_ceil_div(p.b.count, tile.columns);
}

}  // namespace

// Some Hoppers have hardly any float64.
bool tn_can_multiply_in_float64(const tenon_call *call, const tn_product &p) {
  return tn_newest_architecture() >= 900 && call->device->compute_capability == 90 &&
         call->device->float64_ratio == 2 && p.k <= INT32_MAX / 2 && p.batch <= UINT16_MAX &&
         count_tiles(p, TILINGS[0]) <= INT32_MAX;
}

// Takes the largest tile that can still give each multiprocessor a block, and is at most a fifth
// padding. Then it splits k for as long as all the blocks can run at once.
tenon_status tn_multiply_in_float64(tenon_call *call, const tn_product &p) {
  constexpr int SHORTEST_PART = 128;
  const int processors = call->device->multiprocessors;
  const int allowed = tn_min(MOST_PARTS, tn_largest_cluster(call));
  int parts = 1;
  while (2 * parts <= allowed && p.k >= 2 * parts * SHORTEST_PART) parts *= 2;
  const auto blocks = [&](int tiling) { return p.batch * count_tiles(p, TILINGS[tiling]) * parts; };
  const auto area = [&](int tiling) {
    return blocks(tiling) * TILINGS[tiling].rows * TILINGS[tiling].columns;
  };
  int tiling = TILING_COUNT - 1;
  while (tiling > 0 && (blocks(tiling) < processors || area(tiling) > area(0) + area(0) / 4))
    tiling--;
  while (parts > 1 && blocks(tiling) > BLOCKS_PER_PROCESSOR * processors) parts /= 2;
  return launch_tiling(call, p, tiling, parts);
}

// Computes in plain float32 the results that the tensor cores were unsure of. Nearly always there
// are none, and the launch bounds the time. A few in a tile get a warp each. With more, the block
// multiplies the whole tile, bound by the float32 rate.
#include "ops/sgemm/sgemm_split.cuh"

namespace {

constexpr int THREADS = TN_TILE_THREADS, WARPS = THREADS / TN_WARP;
constexpr int MOST_TAKEN_SINGLY = 256;
constexpr int STEP = 8;   // Of k, through shared memory.
constexpr int SIDE = 16;  // The threads form a square,
constexpr int PATCH = 8;  // and each has a patch of results, in two runs of four each way.
constexpr int LOADS = TN_TILE * STEP / THREADS;

using step_of_lines = float[STEP][TN_TILE + 4];

__device__ void repair_singly(const tn_product &p, const tn_tile_place &place, int row,
                              int column) {
  const int64_t i = place.row_band * TN_TILE + row, j = place.column_band * TN_TILE + column;
  const float *a = p.a.line(place.batch, i), *b = p.b.line(place.batch, j);
  float sum = 0;
#pragma unroll 16
  for (int64_t k = threadIdx.x % TN_WARP; k < p.k; k += TN_WARP)
    sum += __ldg(a + k * p.a.k_stride) * __ldg(b + k * p.b.k_stride);
  sum = tn_warp_sum(sum);
  if (threadIdx.x % TN_WARP == 0) p.store(place.batch, i, j, sum);
}

// A thread's share of each step: a few neighbouring k of one line.
struct reader {
  const float *next;
  int64_t stride;
  int line, first_k, k_left;
  float values[LOADS];

  __device__ reader(const tn_lines &lines, int64_t batch, int64_t band, int64_t k)
      : stride(lines.k_stride) {
    line = stride == 1 ? threadIdx.x / (STEP / LOADS) : threadIdx.x % TN_TILE;
    first_k = (stride == 1 ? threadIdx.x % (STEP / LOADS) : threadIdx.x / TN_TILE) * LOADS;
    k_left = static_cast<int>(k) - first_k;
    next = lines.line(batch, tn_min(band * TN_TILE + line, lines.count - 1)) + first_k * stride;
  }

  __device__ void load() {
#pragma unroll
    for (int i = 0; i < LOADS; i++) values[i] = i < k_left ? __ldg(next + i * stride) : 0;
    next += STEP * stride;
    k_left -= STEP;
  }

  __device__ void store(step_of_lines &to) const {
#pragma unroll
    for (int i = 0; i < LOADS; i++) to[first_k + i][line] = values[i];
  }
};

__device__ int place_in_tile(int thread, int index) {
  return index / 4 * (TN_TILE / 2) + thread * 4 + index % 4;
}

__device__ void repair_tile(const tn_product &p, const tn_tile_place &place,
                            const uint64_t *unsure) {
  __shared__ alignas(16) step_of_lines of_a[2], of_b[2];
  reader a(p.a, place.batch, place.row_band, p.k), b(p.b, place.batch, place.column_band, p.k);
  const int y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
  float sums[PATCH][PATCH] = {};
  a.load(), b.load();
  for (int left = static_cast<int>(p.k), side = 0; left > 0; left -= STEP, side ^= 1) {
    a.store(of_a[side]), b.store(of_b[side]);
    __syncthreads();
    a.load(), b.load();
#pragma unroll
    for (int k = 0; k < STEP; k++) {
      tn_vector<float, 4> from_a[2], from_b[2];
#pragma unroll
      for (int run = 0; run < 2; run++) {
        from_a[run] =
            reinterpret_cast<const tn_vector<float, 4> &>(of_a[side][k][place_in_tile(y, 4 * run)]);
        from_b[run] =
            reinterpret_cast<const tn_vector<float, 4> &>(of_b[side][k][place_in_tile(x, 4 * run)]);
      }
#pragma unroll
      for (int i = 0; i < PATCH; i++) {
#pragma unroll
        for (int j = 0; j < PATCH; j++)
          sums[i][j] += from_a[i / 4].at[i % 4] * from_b[j / 4].at[j % 4];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < PATCH * PATCH; i++) {
    const int row = place_in_tile(y, i / PATCH), column = place_in_tile(x, i % PATCH);
    // The inverse of tn_result_row and tn_result_column.
    const int thread = row / 16 * TN_WARP + row % 8 * 4 + column % 8 / 2,
              result = column / 8 * 4 + row % 16 / 8 * 2 + column % 2;
    if (!(unsure[thread] >> result & 1)) continue;
    p.store(place.batch, place.row_band * TN_TILE + row, place.column_band * TN_TILE + column,
            sums[i / PATCH][i % PATCH]);
  }
}

__global__ void __launch_bounds__(THREADS, 2) repair(const tn_split_job job) {
  __shared__ int count;
  __shared__ uchar2 listed[MOST_TAKEN_SINGLY];
  tn_await_primary();
  const uint64_t *unsure = job.unsure + blockIdx.x * int64_t{THREADS};
  uint64_t own = unsure[threadIdx.x];
  if (threadIdx.x == 0) count = 0;
  if (!__syncthreads_or(own != 0)) return;
  for (int slot = atomicAdd(&count, __popcll(own)); own && slot < MOST_TAKEN_SINGLY;
       own &= own - 1, slot++) {
    const int result = __ffsll(static_cast<long long>(own)) - 1;
    listed[slot] =
        make_uchar2(tn_result_row(threadIdx.x, result), tn_result_column(threadIdx.x, result));
  }
  __syncthreads();
  const tn_tile_place place = job.place(blockIdx.x);
  if (count > MOST_TAKEN_SINGLY) return repair_tile(job.product, place, unsure);
  for (int slot = threadIdx.x / TN_WARP; slot < count; slot += WARPS)
    repair_singly(job.product, place, listed[slot].x, listed[slot].y);
}

}  // namespace

tenon_status tn_repair_unsure(tenon_call *call, const tn_split_job &job) {
  return tn_launch_dependent(call, repair, {job.tiles, THREADS}, job);
}

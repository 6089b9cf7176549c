// A small result with a long k, in plain float32. Tiles as large as cuBLAS's would leave most of
// the GPU idle, so these are small, and a warp's lanes share out k. A few steps of both operands
// are always on their way into shared memory. Its bandwidth, and the cache's, bound the speed.
#include <cuda_pipeline.h>

#include "ops/sgemm/sgemm.cuh"

namespace {

constexpr int SIDE = 16, PATCH = 8;  // A block has a square of results, and a warp a quarter of it.
constexpr int WARPS = 4, THREADS = WARPS * TN_WARP;
constexpr int STEP = 4 * TN_WARP, STAGES = 3;

using quad = tn_vector<float, 4>;
using step_of_lines = quad[SIDE][TN_WARP];

// A thread's share of each step: four neighbouring k of a few lines.
struct reader {
  const float *lines[SIDE / WARPS];

  __device__ reader(const tn_lines &all, int64_t first) {
#pragma unroll
    for (int i = 0; i < SIDE / WARPS; i++)
      lines[i] = all.line(blockIdx.y, tn_min(first + i * WARPS + threadIdx.y, all.count - 1));
  }

  __device__ void fetch(int k, step_of_lines &to) const {
#pragma unroll
    for (int i = 0; i < SIDE / WARPS; i++)
      __pipeline_memcpy_async(&to[i * WARPS + threadIdx.y][threadIdx.x], lines[i] + k,
                              sizeof(quad));
  }
};

// Result r of a patch is sums[r / 32][r % 32].
__device__ void multiply_patch(const quad (*of_a)[TN_WARP], const quad (*of_b)[TN_WARP],
                               float (&sums)[2][TN_WARP]) {
  quad a[PATCH];
#pragma unroll
  for (int row = 0; row < PATCH; row++) a[row] = of_a[row][threadIdx.x];
#pragma unroll
  for (int column = 0; column < PATCH; column++) {
    const quad b = of_b[column][threadIdx.x];
#pragma unroll
    for (int i = 0; i < 4 * PATCH; i++) {
      const int row = i % PATCH, part = i / PATCH, result = row * PATCH + column;
      sums[result / TN_WARP][result % TN_WARP] += a[row].at[part] * b.at[part];
    }
  }
}

// threadIdx.y is the warp.
__global__ void __launch_bounds__(THREADS, 4)
    multiply_small_tiles(const tn_product p, unsigned row_bands) {
  __shared__ step_of_lines of_a[STAGES], of_b[STAGES];
  const int64_t top = blockIdx.x % row_bands * int64_t{SIDE},
                left = blockIdx.x / row_bands * int64_t{SIDE};
  const reader a(p.a, top), b(p.b, left);
  const int k = static_cast<int>(p.k), own_k = 4 * threadIdx.x;
  const auto fetch = [&](int step) {
    if (step * STEP + own_k < k) {
      a.fetch(step * STEP + own_k, of_a[step % STAGES]);
      b.fetch(step * STEP + own_k, of_b[step % STAGES]);
    }
    __pipeline_commit();
  };
  for (int step = 0; step < STAGES - 1; step++) fetch(step);

  const int row = threadIdx.y / 2 * PATCH, column = threadIdx.y % 2 * PATCH;
  float sums[2][TN_WARP] = {};
  for (int step = 0; step * STEP < k; step++) {
    __pipeline_wait_prior(STAGES - 2);
    __syncthreads();
    fetch(step + STAGES - 1);
    if (step * STEP + own_k < k)
      multiply_patch(of_a[step % STAGES] + row, of_b[step % STAGES] + column, sums);
  }
#pragma unroll
  for (int half = 0; half < 2; half++) {
    tn_sum_across_lanes(sums[half]);
    const int result = half * TN_WARP + threadIdx.x;
    const int64_t i = top + row + result / PATCH, j = left + column + result % PATCH;
    if (i < p.a.count && j < p.b.count) p.store(blockIdx.y, i, j, sums[half][0]);
  }
}

int64_t tiles_of(const tn_product &p) {
  return tn_ceil_div(p.a.count, SIDE) * tn_ceil_div(p.b.count, SIDE);
}

}  // namespace

// The limits are where cuBLAS catches up on Hopper. It splits a long k among blocks, and its larger
// tiles read less, unless a is so short that they are mostly empty.
bool tn_suits_small_tiles(const tenon_call *call, const tn_product &p) {
  if (p.k < STEP || p.k > INT32_MAX / 2 || p.k % 4 != 0 || !p.a.has_vectors_along_k() ||
      !p.b.has_vectors_along_k() || p.batch > UINT16_MAX || tiles_of(p) > INT32_MAX) {
    return false;
  }
  const int64_t blocks = tiles_of(p) * p.batch, processors = call->device->multiprocessors;
  if (3 * blocks < processors) return p.k <= 8 * STEP;
  if (p.a.count <= SIDE) return 4 * blocks >= 7 * processors || p.k <= 64 * STEP;
  return blocks <= 4 * processors && p.k <= 24 * STEP;
}

tenon_status tn_multiply_small_tiles(tenon_call *call, const tn_product &p) {
  const dim3 grid(static_cast<unsigned>(tiles_of(p)), static_cast<unsigned>(p.batch));
  return tenon_launch(call, multiply_small_tiles, {grid, dim3(TN_WARP, WARPS)}, p,
                      tenon_grid_size(p.a.count, SIDE));
}

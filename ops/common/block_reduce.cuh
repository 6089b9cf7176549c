// For kernels that give each row to a block.
#ifndef TENON_OPS_COMMON_BLOCK_REDUCE_CUH_
#define TENON_OPS_COMMON_BLOCK_REDUCE_CUH_

#include "ops/common/kernel_support.cuh"

constexpr int TN_MOST_ROW_THREADS = 1024;

// Whole warps, with a few of the row's elements for each thread.
inline unsigned tn_row_threads(int64_t length) {
  constexpr int ELEMENTS = 4;
  return static_cast<unsigned>(
      tn_min(tn_ceil_div(tn_max(length, 1), ELEMENTS * TN_WARP) * TN_WARP, TN_MOST_ROW_THREADS));
}

// Every thread of the block gets all the values joined, in a fixed order.
template <typename T, typename Join>
__device__ T tn_block_reduce(T value, Join join) {
  __shared__ T of_warp[TN_MOST_ROW_THREADS / TN_WARP];
  for (int distance = TN_WARP / 2; distance > 0; distance /= 2)
    value = join(value, __shfl_xor_sync(TN_ALL_LANES, value, distance));
  if (blockDim.x == TN_WARP) return value;
  __syncthreads();
  if (threadIdx.x % TN_WARP == 0) of_warp[threadIdx.x / TN_WARP] = value;
  __syncthreads();
  value = of_warp[0];
  for (unsigned warp = 1; warp < blockDim.x / TN_WARP; warp++) value = join(value, of_warp[warp]);
  return value;
}

template <typename T>
__device__ T tn_block_sum(T value) {
  return tn_block_reduce(value, [](T a, T b) { return a + b; });
}

#endif  // TENON_OPS_COMMON_BLOCK_REDUCE_CUH_

// An implicit GEMM for Hopper: result[window, filter] = sum over taps and channels of pixel *
// weight. A plain product has one tap. The sum runs in steps of 64 channels of one tap.
//
// The tensor memory accelerator gathers each step's pixels, with zeros for the padding. The weights
// are packed ahead of time, just as the tensor cores read them from shared memory.
#ifndef TENON_OPS_GEMM_GEMM_CUH_
#define TENON_OPS_GEMM_GEMM_CUH_

#include <cuda.h>

#include "ops/common/float_vectors.cuh"
#include "ops/common/hopper.cuh"
#include "ops/gemm/gemm.h"

constexpr int TN_STEP = 64;

// The packed weights are [group][step][plane][filter][TN_STEP] halves, with the filters padded to a
// multiple of 32. Float32 has two planes. The last tile of filters reads on into whatever follows.
template <typename T>
constexpr int tn_planes = sizeof(T) / sizeof(__half);
constexpr int TN_MOST_TILE_COLUMNS = 256;

inline int tn_padded_filters(const tn_packed_weights &w) { return (w.filters + 31) / 32 * 32; }
inline int tn_steps_per_tap(const tn_packed_weights &w) {
  return (w.channels + TN_STEP - 1) / TN_STEP;
}

// The tensor cores give a thread two adjacent results of every eight. The filters are shuffled so
// that its results make whole vectors.
template <typename T>
__device__ int tn_filter_at(int place) {
  constexpr int WIDTH = tn_vector_width<T>, RUN = 4 * WIDTH;
  return place / RUN * RUN + place % 8 / 2 * WIDTH + place % RUN / 8 * 2 + place % 2;
}

// Likewise, a step's channels of float32 are shuffled so that a thread's operands are whole
// vectors.
template <typename T>
__device__ int tn_channel_at(int place) {
  if (tn_planes<T> == 1) return place;
  return place / 32 * 32 + place % 8 / 2 * 8 + place % 32 / 8 * 2 + place % 2;
}

// For float32; see gemm_float32.cuh.
constexpr int TN_TOP_EXPONENT = 14;
constexpr float TN_LOW_PART_SCALE = 2048;

struct tn_gemm_axis {
  tn_divisor windows, taps;
  int pixels, stride, padding, dilation;
};

struct tn_gemm_job {
  CUtensorMap map, residual_map;
  bool is_im2col;  // Otherwise the map is of a matrix.
  tn_pixels pixels;
  tn_gemm_axis y, x;
  tn_packed_weights weights;
  int padded_filters, steps;
  tn_divisor steps_per_tap;
  bool has_ragged_groups;  // A tap's last step reaches into the next group's channels.
  int rows, row_tiles, column_tiles, tiles;
  int splits;  // The blocks of a cluster, which share one tile's steps.
  void *out;
  bool has_residual;
  tenon_activation activation;
  bool allows_tf32;
  tn_range_check check_range;

  __device__ int64_t offset_of(int row, int column) const {
    return int64_t{row} * (weights.groups * weights.filters) + column;
  }
};

// The work of one block on one tile.
struct tn_gemm_tile {
  int group, row, filter;  // The filter counts within the group.
  int first_step, end_step;
};

// How a block's warpgroups share its tiles.
enum tn_schedule {
  // One warpgroup and one tile, for small products. Two blocks fit on a multiprocessor.
  TN_SOLO,
  // Two or three, which each take 64 rows of tile after tile.
  TN_COOPERATIVE,
  // Two, which take whole tiles in turn, so that one's epilogue hides behind the other's products.
  TN_PING_PONG,
};

struct tn_gemm_kernel {
  int rows, columns;
  tn_schedule schedule;
  tenon_status (*launch)(const tenon_call *call, const tn_gemm_job &job);
};

// The list for a type ends with a zeroed one.
const tn_gemm_kernel *tn_gemm_kernels(tenon_dtype dtype);

#endif  // TENON_OPS_GEMM_GEMM_CUH_

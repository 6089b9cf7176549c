// Split float16: float32 products on float16 tensor cores, after Ootomo and Yokota (2022), in three
// kernels.
//
// Split: each line is scaled by a power of two that brings its largest finite element just under
// 2^15, and each element becomes high + low / 2^11 in two float16s, which keep 23 of its 24 bits.
//
// Multiply: high * high + (high * low + low * high) / 2^11. Tensor cores truncate as they add, so
// the first term leaves them after every TN_TILE_K products, and is summed in float32. Where a line
// holds inf or NaN, the first term alone is the result.
//
// Repair: an element more than 2^28 below its line's largest has fewer bits left. Where such losses
// could reach a result's last bit, the result is left unwritten and
// computed from the operands in plain float32.
#ifndef TENON_OPS_SGEMM_SGEMM_SPLIT_CUH_
#define TENON_OPS_SGEMM_SGEMM_SPLIT_CUH_

#include "ops/common/dependent_launch.cuh"
#include "ops/sgemm/sgemm.cuh"

constexpr int TN_TILE = 128, TN_TILE_K = 64;
constexpr float TN_LOW_SCALE = 2048;

// As the tensor cores read it from shared memory: piece p of line l is at place p ^ (l % 8).
struct tn_half_tile {
  using piece = tn_vector<__half, 8>;
  piece high[TN_TILE][TN_TILE_K / 8], low[TN_TILE][TN_TILE_K / 8];
};

struct alignas(8) tn_line_scale {
  int exponent;  // Of the power of two that undoes the scaling.
  float doubt;   // A scaled result is unsure if it is less than the sum of its two lines' doubts.
};

// Padded with zeros to whole tiles. A batch that repeats one matrix holds it once.
struct tn_split_operand {
  tn_half_tile *tiles;    // [batch][band][step]
  tn_line_scale *scales;  // [batch][band][line]
  int64_t batch, bands;

  __device__ int64_t band_of(int64_t batch_index, int64_t band) const {
    return (batch > 1 ? batch_index : 0) * bands + band;
  }
};

// 256 threads hold a tile's results, 64 each, in the tensor cores' layout.
constexpr int TN_TILE_THREADS = 256, TN_RESULTS_PER_THREAD = TN_TILE * TN_TILE / TN_TILE_THREADS;

__device__ inline int tn_result_row(int thread, int result) {
  return thread / TN_WARP * 16 + thread % TN_WARP / 4 + (result & 2) * 4;
}

__device__ inline int tn_result_column(int thread, int result) {
  return result / 4 * 8 + thread % 4 * 2 + result % 2;
}

struct tn_tile_place {
  int64_t batch, row_band, column_band;
};

struct tn_split_job {
  tn_product product;  // Its rows are contiguous.
  tn_split_operand a, b;
  int steps;
  unsigned tiles;
  uint64_t *unsure;  // [tile][thread], with a bit for each result.

  // Tiles run down a few bands of rows at a time, so that those in flight share their operands.
  __device__ tn_tile_place place(unsigned tile) const {
    constexpr unsigned GROUP = 12;
    const unsigned rows = a.bands, columns = b.bands, within = tile % (rows * columns);
    const unsigned top = within / columns / GROUP * GROUP, height = min(GROUP, rows - top),
                   rest = within - top * columns;
    return {tile / (rows * columns), top + rest % height, rest / height};
  }
};

tenon_status tn_multiply_split(tenon_call *call, const tn_split_job &job);
tenon_status tn_repair_unsure(tenon_call *call, const tn_split_job &job);

#endif  // TENON_OPS_SGEMM_SGEMM_SPLIT_CUH_

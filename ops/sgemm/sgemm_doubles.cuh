// How a product on the float64 tensor cores is shared out among blocks and warps.
#ifndef TENON_OPS_SGEMM_SGEMM_DOUBLES_CUH_
#define TENON_OPS_SGEMM_SGEMM_DOUBLES_CUH_

#include "ops/sgemm/sgemm.cuh"

constexpr int TN_TILING_WARPS = 4, TN_RESIDENT_TILES = 4;
constexpr int TN_MOST_PARTS = 8;  // A GPU may allow fewer: see tn_largest_cluster.

// A block has a tile of results, and each warp a patch of it. Warps with the same patch are layers,
// which share out each step along k.
struct tn_tiling {
  int rows, columns, patch_rows, patch_columns;
  int patches = rows / patch_rows * (columns / patch_columns);
  int layers = TN_TILING_WARPS / patches, step = 16 * layers;
};

constexpr tn_tiling TN_TILINGS[] = {
    {16, 16, 16, 16}, {16, 32, 16, 32}, {32, 32, 16, 32}, {64, 64, 32, 32}};
constexpr int TN_TILING_COUNT = sizeof TN_TILINGS / sizeof *TN_TILINGS;

struct tn_doubles_plan {
  int tiling;  // An index into TN_TILINGS.
  int parts;   // The blocks of a cluster, each with one part of k.
  double microseconds;
};

bool tn_can_multiply_doubles(const tenon_call *call, const tn_product &product);
// The product's rows are contiguous.
tenon_status tn_multiply_doubles(tenon_call *call, const tn_product &product,
                                 const tn_doubles_plan &plan);

#endif  // TENON_OPS_SGEMM_SGEMM_DOUBLES_CUH_

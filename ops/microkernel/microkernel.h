// The inner loop of every product on the CPU: a few rows of a, times a panel of b, with the sums in
// registers. A panel is `length` rows of one to TN_PANEL_VECTORS vectors, one after another.
#ifndef TENON_OPS_MICROKERNEL_MICROKERNEL_H_
#define TENON_OPS_MICROKERNEL_MICROKERNEL_H_

#include "ops/common/simd.h"

// AVX-512 has 32 registers, and the others 16.
enum {
  TN_TILE_ROWS = 6,
  TN_PANEL_VECTORS = TN_LANES == 16 ? 4 : 2,
  TN_PANEL_COLUMNS = TN_PANEL_VECTORS * TN_LANES
};

// out = clamp(a * b + bias + addend), in whole vectors.
typedef struct tn_tile {
  int rows, vectors;
  const float *a[TN_TILE_ROWS];
  int64_t length, a_step;
  const float *panel;
  bool holds_pairs;            // Each float of a and the panel is two bfloat16s. For AVX-512 BF16.
  const float *bias, *addend;  // Either may be NULL.
  float *out;
  int64_t addend_stride, out_stride;
  bool clamps;
  float least, most;
  uintptr_t ahead;  // Any address to prefetch from, a cache line for each row of the panel.
} tn_tile;

void TN_SIMD(tn_multiply_tile)(const tn_tile *tile);

static inline int tn_vectors_for(int64_t columns) { return (int)tn_ceil_div(columns, TN_LANES); }

// Fills a panel with `length` rows of `columns` elements, from `index` on, and zeros after them.
static inline void tn_pack_panel(tenon_dtype dtype, const void *data, int64_t index,
                                 int64_t row_step, int64_t column_step, int64_t length,
                                 int64_t columns, float *panel) {
  const int64_t width = tn_vectors_for(columns) * TN_LANES;
  for (int64_t i = 0; i < length; i++, panel += width) {
    *(tn_lanes *)(panel + width - TN_LANES) = (tn_lanes){0};
    tn_widen(dtype, data, index + i * row_step, column_step, columns, panel);
  }
}

#endif  // TENON_OPS_MICROKERNEL_MICROKERNEL_H_

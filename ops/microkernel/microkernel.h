// The inner loop of every product on the CPU: a few rows of a, times a panel of b, with the sums in
// registers. A panel is `length` rows of one to TN_PANEL_VECTORS vectors, one after another.
#ifndef TENON_OPS_MICROKERNEL_MICROKERNEL_H_
#define TENON_OPS_MICROKERNEL_MICROKERNEL_H_

#include "ops/common/simd.h"

// AVX-512 has 32 registers, and the others 16.
enum {
  TN_CACHE_LINE = 64,
  TN_TILE_ROWS = 6,
  TN_AMX_ROWS = 32,
  TN_AMX_LENGTH = 192,
  TN_PANEL_VECTORS = TN_LANES == 16 ? 4 : 2,
  TN_PANEL_COLUMNS = TN_PANEL_VECTORS * TN_LANES
};

// out = clamp(a * b + bias + addend), in whole vectors.
typedef struct tn_tile {
  int rows, vectors;
  const float *const *a;  // Its rows.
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

// The layout of a thread's AMX registers.
typedef struct tn_amx_config {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} tn_amx_config;

// These three are only in the build for AVX-512. Between the first two, a thread may multiply up to
// TN_AMX_ROWS rows of TN_AMX_LENGTH adjacent pairs. The host's own layout is put back afterwards.
void tn_begin_amx(tn_amx_config *saved);
void tn_end_amx(const tn_amx_config *saved);
void tn_multiply_amx(const tn_tile *t);

// The first few tiles that multiply by a panel each prefetch a part of the one after it.
static inline void tn_prefetch_next_panel(tn_tile *tile, int64_t turn) {
  const int64_t bytes = tile->length * tile->vectors * (int64_t)sizeof(tn_lanes),
                fetched = turn * tile->length * TN_CACHE_LINE;
  tile->ahead = (uintptr_t)tile->panel + (uintptr_t)(fetched < bytes ? bytes + fetched : 0);
}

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

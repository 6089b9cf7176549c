// Each element of a is broadcast and multiplies a row of the panel. The multipliers bound the
// speed.
#include "ops/microkernel/microkernel.h"

TN_INLINE tn_lanes multiply_add(bool holds_pairs, const float *a, tn_lanes b, tn_lanes sum) {
  float one;
  memcpy(&one, a, sizeof one);  // Pairs may be misaligned.
#if TN_LANES == 16
  if (holds_pairs) {
    typedef uint32_t words __attribute__((vector_size(sizeof b)));
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"((words){0} + tn_bits_of_float(one)), "v"(b));
    return sum;
  }
#endif
  (void)holds_pairs;
  return sum + one * b;
}

TN_INLINE void prefetch(uintptr_t floats, int64_t index) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be out of bounds.
  __builtin_prefetch((const void *)(floats + (uintptr_t)index * sizeof(float)));
}

TN_INLINE void multiply(int rows, int vectors, bool holds_pairs, const tn_tile *restrict t) {
  tn_lanes sums[TN_TILE_ROWS][TN_PANEL_VECTORS] = {0};
  const tn_lanes *panel = (const tn_lanes *)t->panel;
  uintptr_t ahead = t->ahead;
  const float *a[TN_TILE_ROWS];  // Or GCC reads them again at every step.
#pragma GCC unroll 6
  for (int r = 0; r < rows; r++) {
    a[r] = t->a[r];
    // A short product would wait for the lines that it adds and writes.
    for (int v = 0; v < vectors; v += TN_CACHE_LINE / sizeof(tn_lanes)) {
      prefetch((uintptr_t)t->out, (r + TN_TILE_ROWS) * t->out_stride + v * TN_LANES);
      if (t->addend) prefetch((uintptr_t)t->addend, r * t->addend_stride + v * TN_LANES);
    }
  }
#pragma GCC unroll 4
  for (int64_t i = 0, at = 0; i < t->length;
       i++, at += t->a_step, panel += vectors, ahead += TN_CACHE_LINE) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be out of bounds.
    __builtin_prefetch((const void *)ahead, 0, 2);
#pragma GCC unroll 6
    for (int r = 0; r < rows; r++) {
#pragma GCC unroll 4
      for (int v = 0; v < vectors; v++)
        sums[r][v] = multiply_add(holds_pairs, a[r] + at, panel[v], sums[r][v]);
    }
  }
#define FOR_EACH_SUM(statement)                          \
  _Pragma("GCC unroll 6") for (int r = 0; r < rows; r++) \
      _Pragma("GCC unroll 4") for (int v = 0; v < vectors; v++) statement
  if (t->bias) FOR_EACH_SUM(sums[r][v] += ((const tn_lanes *)t->bias)[v]);
  if (t->addend)
    FOR_EACH_SUM(sums[r][v] += ((const tn_lanes *)(t->addend + r * t->addend_stride))[v]);
  const float least = t->least, most = t->most;
  if (t->clamps) FOR_EACH_SUM(sums[r][v] = tn_clamp_lanes(sums[r][v], least, most));
  float *out = t->out;
  const int64_t stride = t->out_stride;
  FOR_EACH_SUM(((tn_lanes *)(out + r * stride))[v] = sums[r][v]);
}

TN_INLINE void multiply_rows(int vectors, bool holds_pairs, const tn_tile *t) {
  switch (t->rows) {
    case 1: return multiply(1, vectors, holds_pairs, t);
    case 2: return multiply(2, vectors, holds_pairs, t);
    case 3: return multiply(3, vectors, holds_pairs, t);
    case 4: return multiply(4, vectors, holds_pairs, t);
    case 5: return multiply(5, vectors, holds_pairs, t);
    default: return multiply(TN_TILE_ROWS, vectors, holds_pairs, t);
  }
}

TN_INLINE void multiply_vectors(bool holds_pairs, const tn_tile *t) {
  if (t->vectors == TN_PANEL_VECTORS) return multiply_rows(TN_PANEL_VECTORS, holds_pairs, t);
#if TN_LANES == 16
  if (t->vectors == 3) return multiply_rows(3, holds_pairs, t);
  if (t->vectors == 2) return multiply_rows(2, holds_pairs, t);
#endif
  multiply_rows(1, holds_pairs, t);
}

void TN_SIMD(tn_multiply_tile)(const tn_tile *tile) {
  TN_LANES == 16 && tile->holds_pairs ? multiply_vectors(true, tile)
                                      : multiply_vectors(false, tile);
}

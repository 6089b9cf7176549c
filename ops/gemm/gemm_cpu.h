// How the CPU packs weights, and what its kernels share. For *_simd.c files.
//
// The weights are [group][panel][tap][channel][filter] floats, of which each may be a pair of
// channels in bfloat16. A depthwise convolution's are [tap][group]. The bias follows. Filters are
// padded with zeros to whole vectors.
#ifndef TENON_OPS_GEMM_GEMM_CPU_H_
#define TENON_OPS_GEMM_GEMM_CPU_H_

#include <stdatomic.h>

#include "ops/common/activations.h"
#include "ops/gemm/gemm.h"
#include "ops/microkernel/microkernel.h"

enum { TN_WINOGRAD_TAPS = 16, TN_PRODUCTS_FOR_A_THREAD = 1 << 19 };

typedef struct tn_packing {
  bool is_depthwise, holds_pairs;
  int64_t groups, filters, padded_filters;  // A depthwise convolution counts as one group.
  int64_t taps, length;                     // The second is the floats of one tap of a filter.
  int64_t panels, panel_columns;            // The last panel may be narrower.
} tn_packing;

static inline tn_packing tn_describe_packing(const tn_packed_weights *w) {
  tn_packing p = {.is_depthwise = w->groups > 1 && w->filters == 1 && w->channels == 1,
                  .holds_pairs = w->isa >= TENON_ISA_AVX512_BF16 && TN_LANES == 16 &&
                                 w->source.dtype == TENON_BFLOAT16 && w->channels % 2 == 0};
  p.groups = p.is_depthwise ? 1 : w->groups;
  p.filters = p.is_depthwise ? w->groups : w->filters;
  p.padded_filters = tn_vectors_for(p.filters) * TN_LANES;
  p.taps = w->is_winograd ? TN_WINOGRAD_TAPS : w->taps;
  p.length = w->channels / (1 + p.holds_pairs);
  p.panel_columns = p.is_depthwise ? p.padded_filters
                                   : tn_ceil_div(tn_vectors_for(p.filters),
                                                 tn_ceil_div(p.filters, TN_PANEL_COLUMNS)) *
                                         TN_LANES;
  p.panels = tn_ceil_div(p.filters, p.panel_columns);
  return p;
}

typedef struct tn_cpu_product {
  const tn_packed_weights *weights;
  tn_packing packing;
  tn_pixels pixels;  // Of floats, unless the kernel reads bfloat16.
  int64_t rows;
  const void *residual;
  void *out;
  tenon_epilogue epilogue;
  atomic_bool is_out_of_range;
} tn_cpu_product;

// Where a window begins, which may be in the padding.
typedef struct tn_corner {
  int64_t offset, y, x, column;
} tn_corner;

static inline tn_corner tn_corner_of(const tn_pixels *p, int64_t window) {
  const int64_t line = window / p->x.windows;
  const int64_t y = line % p->y.windows * p->y.stride - p->y.padding,
                x = window % p->x.windows * p->x.stride - p->x.padding;
  return (tn_corner){line / p->y.windows * p->image_stride + y * p->y_stride + x * p->x_stride, y,
                     x, window % p->x.windows};
}

// The same, given the corner of the window before. It seldom divides.
static inline tn_corner tn_next_corner(const tn_pixels *p, tn_corner last, int64_t window) {
  if (last.column + 1 == p->x.windows) return tn_corner_of(p, window);
  return (tn_corner){last.offset + p->x.stride * p->x_stride, last.y, last.x + p->x.stride,
                     last.column + 1};
}

static inline bool tn_is_on_axis(const tn_window_axis *axis, int64_t pixel) {
  return (uint64_t)pixel < (uint64_t)axis->pixels;
}

// Takes rows of clamped sums the rest of the way, to the results from `index` on.
static inline void tn_finish_sums(tn_cpu_product *product, float *sums, int64_t step, int64_t rows,
                                  int64_t count, int64_t index) {
  const tenon_dtype dtype = product->weights->source.dtype;
  const int64_t stride = product->packing.groups * product->packing.filters;
  if (step == count && stride == count) count *= rows, rows = 1;
  for (; rows > 0; rows--, sums += step, index += stride) {
    tn_apply_gelu(product->epilogue.activation, sums, count);
    if (product->epilogue.check_range && dtype == TENON_FLOAT16 &&
        tn_overflows_float16(sums, count))
      product->is_out_of_range = true;
    if (dtype != TENON_FLOAT32 || sums != (float *)product->out + index)
      tn_narrow(dtype, product->out, index, 1, count, sums);
  }
}

void TN_SIMD(tn_convolve_depthwise)(const tenon_call *call, tn_cpu_product *product);

// Turns a panel of 9 taps, which have `floats` each, into one of TN_WINOGRAD_TAPS.
void TN_SIMD(tn_transform_filters)(float *panel, int64_t floats);
tenon_status TN_SIMD(tn_convolve_winograd)(tenon_call *call, tn_cpu_product *product);

#endif  // TENON_OPS_GEMM_GEMM_CPU_H_

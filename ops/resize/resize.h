// Resizing is separable, so each dimension that changes gets a pass. A pass works out the weights
// of its output positions, and then applies them to every row.
#ifndef TENON_OPS_RESIZE_RESIZE_H_
#define TENON_OPS_RESIZE_RESIZE_H_

#include "ops/common/each.h"
#include "ops/common/numbers.h"
#include "tenon/vision_ops.h"

typedef struct tn_tap {
  int64_t pixel;  // Or -1, to extrapolate.
  double weight;
} tn_tap;

typedef struct tn_resize_pass {
  tenon_resize_options options;
  int64_t pixels, positions, inner, taps;
  // Position i lies at (i * rise + shift) / run. The division is last, so that whole pixels are
  // hit.
  double rise, shift, run;
  double stretch;  // The filter's width shrinks by this, which is under 1 when antialiasing.
  tn_tap *table;   // [position, tap]
  tenon_dtype from_type, to_type;
  const void *from;
  void *to;
} tn_resize_pass;

TN_INLINE double tn_filter(const tenon_resize_options *options, double distance) {
  const double d = fabs(distance), a = options->cubic_a;
  if (options->mode == TENON_RESIZE_LINEAR) return d < 1 ? 1 - d : 0;
  return d < 1 ? ((a + 2) * d - a - 3) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

TN_INLINE double tn_nearest(tenon_rounding rounding, double x) {
  return rounding == TENON_ROUND_PREFER_FLOOR  ? ceil(x - 0.5)
         : rounding == TENON_ROUND_PREFER_CEIL ? floor(x + 0.5)
         : rounding == TENON_ROUND_FLOOR       ? floor(x)
                                               : ceil(x);
}

TN_INLINE void tn_weigh_taps(const tn_resize_pass *p, int64_t position, int64_t unused,
                             int64_t also_unused) {
  (void)unused, (void)also_unused;
  const tenon_resize_options *options = &p->options;
  const bool is_nearest = options->mode == TENON_RESIZE_NEAREST;
  const double x = ((double)position * p->rise + p->shift) / p->run, last = (double)(p->pixels - 1);
  const int64_t before = p->taps / 2 - 1;
  const double first = is_nearest ? tn_nearest(options->rounding, x) : floor(x) - (double)before;
  tn_tap *taps = p->table + position * p->taps;
  double total = 0;
  for (int64_t i = 0; i < p->taps; i++) {
    const double pixel = first + (double)i, inside = fmin(fmax(pixel, 0.0), last);
    taps[i].pixel = (int64_t)inside;
    total += taps[i].weight = is_nearest ? 1
                              : options->exclude_outside && pixel != inside
                                  ? 0
                                  : tn_filter(options, (pixel - x) * p->stretch);
  }
  for (int64_t i = 0; i < p->taps; i++) taps[i].weight /= total;
  if (options->coordinates == TENON_CROP_AND_RESIZE && !(x >= 0 && x <= last)) taps[0].pixel = -1;
}

TN_INLINE void tn_resample(const tn_resize_pass *p, int64_t outer, int64_t position,
                           int64_t inner) {
  const tn_tap *taps = p->table + position * p->taps;
  const int64_t start = outer * p->pixels * p->inner + inner;
  tn_number y = {0};
  if (taps[0].pixel < 0) {
    y.real = p->options.extrapolation;
  } else if (p->options.mode == TENON_RESIZE_NEAREST) {
    y = tn_load_number(p->from_type, p->from, start + taps[0].pixel * p->inner);
  } else {
    for (int64_t i = 0; i < p->taps; i++) {
      if (taps[i].weight != 0)
        y.real +=
            taps[i].weight * tn_load_float(p->from_type, p->from, start + taps[i].pixel * p->inner);
    }
  }
  tn_store_number(p->to_type, p->to, (outer * p->positions + position) * p->inner + inner, y);
}

TN_DECLARE_EACH(tn_weigh_taps, tn_resize_pass);
TN_DECLARE_EACH(tn_resample, tn_resize_pass);

#endif  // TENON_OPS_RESIZE_RESIZE_H_

// SplitMix64, whose ith number needs none of the others. So both devices give the same ones.
#ifndef TENON_OPS_RAND_RAND_H_
#define TENON_OPS_RAND_RAND_H_

#include "ops/common/each.h"
#include "ops/common/floats.h"

typedef struct tn_draws {
  uint64_t state;
  int bits;  // As many as the type holds, so that no number rounds up to 1.
  tenon_dtype dtype;
  void *out;
} tn_draws;

TN_INLINE uint64_t tn_scramble(uint64_t x) {
  x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
  return x ^ x >> 31;
}

TN_INLINE void tn_draw(const tn_draws *d, int64_t unused, int64_t also_unused, int64_t index) {
  (void)unused, (void)also_unused;
  const uint64_t x = tn_scramble(d->state + (uint64_t)(index + 1) * UINT64_C(0x9E3779B97F4A7C15));
  tn_store_float(d->dtype, d->out, index,
                 (double)(x >> (64 - d->bits)) / (double)(UINT64_C(1) << d->bits));
}

TN_DECLARE_EACH(tn_draw, tn_draws);

#endif  // TENON_OPS_RAND_RAND_H_

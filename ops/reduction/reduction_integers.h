// Integers are reduced exactly, in two passes: over each chunk of an output's terms, and then over
// the chunks.
#ifndef TENON_OPS_REDUCTION_REDUCTION_INTEGERS_H_
#define TENON_OPS_REDUCTION_REDUCTION_INTEGERS_H_

#include "ops/common/each.h"
#include "ops/common/numbers.h"
#include "ops/reduction/reduction.h"

typedef struct tn_integer_reduction {
  tn_loop outputs, terms;
  tenon_dtype dtype;
  tenon_join join;
  tn_number identity;
  int64_t term_count, chunk_length, chunks;
  const char *x;
  char *y;
  tn_number *totals;  // [output, chunk]
} tn_integer_reduction;

TN_INLINE void tn_join_terms(const tn_integer_reduction *r, int64_t output, int64_t chunk,
                             int64_t unused) {
  (void)unused;
  const char *x = r->x + tn_loop_offset(&r->outputs, TN_X, output);
  const int64_t end = tn_min((chunk + 1) * r->chunk_length, r->term_count);
  tn_number total = r->identity;
  for (int64_t i = chunk * r->chunk_length; i < end; i++)
    total = tn_join(r->join, r->dtype, total,
                    tn_load_number(r->dtype, x + tn_loop_offset(&r->terms, TN_X, i), 0));
  r->totals[output * r->chunks + chunk] = total;
}

TN_INLINE void tn_join_chunks(const tn_integer_reduction *r, int64_t output, int64_t unused,
                              int64_t also_unused) {
  (void)unused, (void)also_unused;
  tn_number total = r->identity;
  for (int64_t i = 0; i < r->chunks; i++)
    total = tn_join(r->join, r->dtype, total, r->totals[output * r->chunks + i]);
  tn_store_number(r->dtype, r->y + tn_loop_offset(&r->outputs, TN_Y, output), 0, total);
}

TN_DECLARE_EACH(tn_join_terms, tn_integer_reduction);
TN_DECLARE_EACH(tn_join_chunks, tn_integer_reduction);

#endif  // TENON_OPS_REDUCTION_REDUCTION_INTEGERS_H_

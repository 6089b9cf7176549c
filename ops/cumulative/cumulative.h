// A scan in two passes. The first totals each chunk of a row but the last. The second joins the
// totals before a chunk, and goes through it.
#ifndef TENON_OPS_CUMULATIVE_CUMULATIVE_H_
#define TENON_OPS_CUMULATIVE_CUMULATIVE_H_

#include "ops/common/each.h"
#include "ops/common/numbers.h"

typedef struct tn_scan {
  tn_axis axis;
  tenon_dtype dtype;
  tenon_join join;
  int64_t chunk_length, chunks;
  const void *x;
  void *y;
  tn_number *totals;  // [outer, chunks - 1, inner]
} tn_scan;

TN_INLINE tn_number *tn_total_of(const tn_scan *s, int64_t outer, int64_t chunk, int64_t inner) {
  return &s->totals[(outer * (s->chunks - 1) + chunk) * s->axis.inner + inner];
}

TN_INLINE void tn_total_chunk(const tn_scan *s, int64_t outer, int64_t chunk, int64_t inner) {
  const int64_t step = s->axis.inner,
                first = (outer * s->axis.length + chunk * s->chunk_length) * step + inner;
  tn_number total = tn_load_number(s->dtype, s->x, first);
  for (int64_t i = 1; i < s->chunk_length; i++)
    total = tn_join(s->join, s->dtype, total, tn_load_number(s->dtype, s->x, first + i * step));
  *tn_total_of(s, outer, chunk, inner) = total;
}

TN_INLINE void tn_scan_chunk(const tn_scan *s, int64_t outer, int64_t chunk, int64_t inner) {
  tn_number total = {0};
  for (int64_t i = 0; i < chunk; i++)
    total = tn_join(i ? s->join : TENON_JOIN_REPLACE, s->dtype, total,
                    *tn_total_of(s, outer, i, inner));
  const int64_t end = tn_min((chunk + 1) * s->chunk_length, s->axis.length);
  for (int64_t i = chunk * s->chunk_length; i < end; i++) {
    const int64_t at = (outer * s->axis.length + i) * s->axis.inner + inner;
    total = tn_join(i ? s->join : TENON_JOIN_REPLACE, s->dtype, total,
                    tn_load_number(s->dtype, s->x, at));
    tn_store_number(s->dtype, s->y, at, total);
  }
}

TN_DECLARE_EACH(tn_total_chunk, tn_scan);
TN_DECLARE_EACH(tn_scan_chunk, tn_scan);

#endif  // TENON_OPS_CUMULATIVE_CUMULATIVE_H_

// The plan is a tn_axis.
#ifndef TENON_OPS_TOPK_TOPK_H_
#define TENON_OPS_TOPK_TOPK_H_

#include "ops/common/numbers.h"

TN_DECLARE_KERNELS(topk);

typedef struct tn_topk {
  tn_axis axis;
  int64_t k;
  bool largest;
  tenon_dtype dtype;
  const void *x;
  void *values;
  int64_t *indices;
} tn_topk;

static inline tn_topk tn_topk_of(const tenon_call *call) {
  const tenon_topk_options *options = (const tenon_topk_options *)call->options;
  const tn_topk t = {*(const tn_axis *)call->plan,
                     options->k,
                     options->largest,
                     call->inputs[0]->dtype,
                     call->inputs[0]->data,
                     call->outputs[0]->data,
                     (int64_t *)call->outputs[1]->data};
  return t;
}

// No two of a row are equal, so every method gives the same order.
typedef struct tn_entry {
  uint64_t key;
  int64_t index;
} tn_entry;

TN_INLINE bool tn_precedes(tn_entry a, tn_entry b) {
  return a.key != b.key ? a.key < b.key : a.index < b.index;
}

// `start` is the row's, in x.
TN_INLINE tn_entry tn_entry_at(const tn_topk *t, int64_t start, int64_t index) {
  const uint64_t key =
      tn_order_key(t->dtype, tn_load_number(t->dtype, t->x, start + index * t->axis.inner));
  const tn_entry entry = {t->largest ? ~key : key, index};
  return entry;
}

TN_INLINE void tn_write_winner(const tn_topk *t, int64_t row, int64_t place, int64_t index) {
  const int64_t inner = t->axis.inner, size = tn_size_of(t->dtype),
                to = (row / inner * t->k + place) * inner + row % inner;
  t->indices[to] = index;
  tn_move_element((size_t)size,
                  (const char *)t->x + (tn_row_start(&t->axis, row) + index * inner) * size,
                  (char *)t->values + to * size);
}

#endif  // TENON_OPS_TOPK_TOPK_H_

// A heap keeps a row's best k so far, with the worst of them on top.
#include "ops/common/stoppable.h"
#include "ops/topk/topk.h"

typedef struct job {
  tn_topk t;
  tn_entry *heaps;  // [row, k]
} job;

static void sift_down(tn_entry *heap, int64_t count, int64_t at, tn_entry entry) {
  for (int64_t child; (child = 2 * at + 1) < count; at = child) {
    child += child + 1 < count && tn_precedes(heap[child], heap[child + 1]);
    if (!tn_precedes(entry, heap[child])) break;
    heap[at] = heap[child];
  }
  heap[at] = entry;
}

static void select_rows(void *context, int64_t begin, int64_t end) {
  const tn_topk *t = &((const job *)context)->t;
  for (int64_t row = begin; row < end; row++) {
    tn_entry *heap = ((const job *)context)->heaps + row * t->k;
    const int64_t start = tn_row_start(&t->axis, row);
    for (int64_t i = t->k - 1; i >= 0; i--) sift_down(heap, t->k, i, tn_entry_at(t, start, i));
    for (int64_t i = t->k; i < t->axis.length; i++) {
      const tn_entry entry = tn_entry_at(t, start, i);
      if (tn_precedes(entry, heap[0])) sift_down(heap, t->k, 0, entry);
    }
    for (int64_t place = t->k - 1; place >= 0; place--) {
      tn_write_winner(t, row, place, heap[0].index);
      sift_down(heap, place, 0, heap[place]);
    }
  }
}

tenon_status tn_topk_cpu(tenon_call *call) {
  job j = {tn_topk_of(call), NULL};
  const int64_t count = tenon_tensor_count(call->outputs[0]);
  if (count == 0) return TENON_OK;
  TENON_TRY(tenon_call_scratch(call, count, sizeof(tn_entry), (void **)&j.heaps));
  tn_parallel_until_stopped(call, count / j.t.k, TN_ELEMENTS_FOR_A_THREAD / 4 / j.t.axis.length + 1,
                            select_rows, &j);
  return TENON_OK;
}

// A merge sort with a thread for each element, which finds its own place: first in a tile by
// counting, and then in each doubled run by a binary search of the other half. A run keeps only its
// best k. The launches, one for each doubling, bound the speed.
#include "ops/common/kernel_support.cuh"
#include "ops/topk/topk.h"

namespace {

constexpr int THREADS = 128, TILE = 64;

__global__ void __launch_bounds__(THREADS) sort_tiles(tn_topk t, int64_t count, tn_entry *runs) {
  const int64_t length = t.axis.length;
  for (int64_t at = tn_thread_index(); at < count; at += tn_thread_count()) {
    const int64_t start = tn_row_start(&t.axis, at / length), index = at % length,
                  first = index / TILE * TILE;
    const tn_entry own = tn_entry_at(&t, start, index);
    int64_t place = 0;
    for (int64_t i = first; i < tn_min(first + TILE, length); i++)
      place += tn_precedes(tn_entry_at(&t, start, i), own);
    if (place < t.k) runs[at - index + first + place] = own;
  }
}

__global__ void __launch_bounds__(THREADS)
    merge_runs(tn_topk t, int64_t count, int64_t width, const tn_entry *runs, tn_entry *merged) {
  const int64_t length = t.axis.length;
  for (int64_t at = tn_thread_index(); at < count; at += tn_thread_count()) {
    const int64_t index = at % length, within = index & (width - 1), first = index - within,
                  other = first ^ width;
    if (within >= t.k) continue;
    const tn_entry own = runs[at];
    int64_t low = 0, high = tn_min(tn_min(width, t.k), length - other);
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      tn_precedes(runs[at - index + other + middle], own) ? low = middle + 1 : high = middle;
    }
    if (within + low < t.k) merged[at - index + tn_min(first, other) + within + low] = own;
  }
}

__global__ void __launch_bounds__(THREADS)
    write_winners(tn_topk t, int64_t count, const tn_entry *runs) {
  for (int64_t at = tn_thread_index(); at < count; at += tn_thread_count())
    tn_write_winner(&t, at / t.k, at % t.k, runs[at / t.k * t.axis.length + at % t.k].index);
}

}  // namespace

tenon_status tn_topk_cuda(tenon_call *call) {
  const tn_topk t = tn_topk_of(call);
  const int64_t count = tenon_tensor_count(call->inputs[0]),
                winners = tenon_tensor_count(call->outputs[0]);
  if (winners == 0) return TENON_OK;
  tn_entry *runs;
  TENON_TRY(tn_scratch_array(call, t.axis.length > TILE ? 2 * count : count, &runs));
  tn_entry *spare = runs + count;
  const unsigned blocks = tenon_grid_size(count, THREADS);
  TENON_TRY(tenon_launch(call, sort_tiles, {blocks, THREADS}, t, count, runs));
  for (int64_t width = TILE; width < t.axis.length; width *= 2, std::swap(runs, spare))
    TENON_TRY(tenon_launch(call, merge_runs, {blocks, THREADS}, t, count, width, runs, spare));
  return tenon_launch(call, write_winners, {tenon_grid_size(winners, THREADS), THREADS}, t, winners,
                      runs);
}

// The order of unique's stages. Keys in a narrow range go through a bitmap, and are never moved.
// Wide integers that repeat go through a hash table. Any others are sorted, and then each run of
// equal ones is written.
#include <optional>

#include "ops/unique/unique.cuh"

namespace {

// Beyond this a bitmap falls out of the cache, and sorting is quicker.
constexpr int64_t MOST_BITMAP_WORDS = 1 << 22;

// Room is made for a sort, and a bitmap or a hash table borrows it. Small integers never need the
// sort.
tenon_status by_bitmap_or_sort(tenon_call *call, tn_sequence s, bool with_order) {
  const auto size = static_cast<int64_t>(s.format.size);
  const bool may_sort = size > 2 || s.format.infinity;
  const int64_t bytes =
      may_sort ? s.count * size : (INT64_C(1) << 8 * size) / 32 * sizeof(tn_bitmap_word);
  tn_bitmap bitmap = {nullptr, tn_min(bytes / sizeof(tn_bitmap_word), MOST_BITMAP_WORDS), nullptr};
  tn_key_summary *summary;
  std::optional<tn_temporary<char>> room_for_counts(std::in_place);
  tn_runs runs;
  TENON_TRY(tenon_call_scratch(call, bytes, 1, reinterpret_cast<void **>(&bitmap.words)));
  TENON_TRY(tn_scratch_array(call, 1, &summary));
  if (may_sort && !tn_suits_merging(s))
    TENON_TRY(room_for_counts->allocate(call, tn_radix_counts::bytes_for(size)));
  auto *counts = reinterpret_cast<tn_radix_counts *>(room_for_counts->data());
  TENON_TRY(tn_min_max_of_keys(call, s, bitmap, counts, summary));
  TENON_TRY(tn_fill_bitmap(call, s, summary, &bitmap));
  tn_hash_table table = {reinterpret_cast<tn_hash_slot *>(bitmap.words),
                         static_cast<uint32_t>(bytes / sizeof(tn_hash_slot) - 1), nullptr};
  if (may_sort) {
    uint32_t *&order = table.slot_of_item;
    if (with_order) TENON_TRY(tn_scratch_array(call, s.count, &order));
    if (tn_suits_hashing(s)) TENON_TRY(tn_fill_hash_table(call, s, summary, table));
    TENON_TRY(counts ? tn_radix_sort(call, &s, bitmap.words, order, summary, counts)
                     : tn_merge_sort(call, &s, bitmap.words, order, summary));
    room_for_counts.reset();
    TENON_TRY(tn_write_runs(call, s, summary, &runs));
  } else {
    TENON_TRY(tenon_call_read(call, summary, sizeof *summary, &runs.found));
  }
  if (runs.found.needs_no_sort()) tenon_call_cancel_reservations(call);
  TENON_TRY(tenon_call_resolve_length(call, runs.found.runs));
  table.size = runs.found.hash_slots;
  if (table.size) return tn_write_hash_table(call, s, summary, table, runs.found.runs);
  return runs.found.range.bitmap_words ? tn_write_bitmap(call, s, summary, bitmap) : TENON_OK;
}

// The order is given back on return, so that the output of slices can take its place.
tenon_status order_and_write_runs(tenon_call *call, tn_sequence s, bool with_order, tn_runs *runs) {
  tn_temporary<uint32_t> order;
  if (s.are_slices) {
    TENON_TRY(tn_sort_slices(call, &s, &order));
  } else {
    void *sorted;
    TENON_TRY(tenon_call_scratch(call, s.count, s.format.size, &sorted));
    if (with_order) TENON_TRY(order.allocate(call, s.count));
    TENON_TRY(tn_sort_by_rank(call, &s, sorted, order.data()));
  }
  return tn_write_runs(call, s, nullptr, runs);
}

tenon_status find_unique(tenon_call *call, const tenon_tensor *items) {
  const auto &plan = *static_cast<const tn_unique_plan *>(call->plan);
  const auto &options = *static_cast<const tenon_unique_options *>(call->options);
  tn_sequence s = {plan.format, items->data, plan.axis.length, plan.axis.outer * plan.axis.inner,
                   items->data, nullptr};
  if (s.count == 0) return tenon_call_resolve_length(call, 0);
  const bool orders = !options.consecutive && s.count > 1;
  if (orders && s.count > UINT32_MAX && (s.width > 1 || options.return_inverse)) {
    return TENON_FAIL(TENON_UNSUPPORTED,
                      "x has %" PRId64
                      " items, and a GPU sorts fewer than 2^32 with dim or return_inverse",
                      s.count);
  }
  // Even slices of one element take less scratch as slices.
  s.are_slices = s.width > 1 || (orders && options.dim != TENON_FLATTEN && s.count <= UINT32_MAX);
  if (orders && !s.are_slices && s.count > TN_MOST_TO_RANK)
    return by_bitmap_or_sort(call, s, options.return_inverse);
  tn_runs runs;
  TENON_TRY(orders ? order_and_write_runs(call, s, options.return_inverse, &runs)
                   : tn_write_runs(call, s, nullptr, &runs));
  TENON_TRY(tenon_call_resolve_length(call, runs.found.runs));
  return s.are_slices ? tn_write_slices(call, s, runs) : TENON_OK;
}

}  // namespace

tenon_status tn_unique_cuda(tenon_call *call) { return tn_unique_with(call, find_unique); }

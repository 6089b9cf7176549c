// The order of unique's stages. Keys in a narrow range go through a bitmap, and are never moved.
// Any others are sorted, and then each run of equal ones is written.
#include "ops/unique/unique.cuh"

namespace {

// Beyond this a bitmap falls out of the cache, and sorting is quicker.
constexpr int64_t MOST_BITMAP_WORDS = 1 << 22;

// Room is made for a sort, and a bitmap borrows it. Small integers never need the sort.
tenon_status by_bitmap_or_sort(tenon_call *call, tn_sequence s, bool with_order) {
  const auto size = static_cast<int64_t>(s.format.size);
  const bool may_sort = size > 2 || s.format.infinity;
  const int64_t bytes =
      may_sort ? s.count * size : (INT64_C(1) << 8 * size) / 32 * sizeof(tn_bitmap_word);
  tn_bitmap bitmap = {nullptr, tn_min(bytes / sizeof(tn_bitmap_word), MOST_BITMAP_WORDS)};
  tn_survey *survey;
  tn_unique_summary summary;
  TENON_TRY(tenon_call_scratch(call, bytes, 1, reinterpret_cast<void **>(&bitmap.words)));
  TENON_TRY(tn_survey_keys(call, s.format, s.items, s.count, bitmap, &survey));
  TENON_TRY(tn_fill_bitmap(call, s, survey, bitmap));
  if (may_sort) {
    uint32_t *order = nullptr;
    if (with_order) TENON_TRY(tn_scratch_array(call, s.count, &order));
    TENON_TRY(tn_radix_sort(call, &s, bitmap.words, order, survey));
    TENON_TRY(tn_write_runs(call, s, survey, &summary));
  } else {
    TENON_TRY(tenon_call_read(call, &survey->summary, sizeof summary, &summary));
    TENON_TRY(tenon_call_resolve_length(call, summary.runs));
  }
  return summary.range.bitmap_words ? tn_write_bitmap(call, s, survey, bitmap) : TENON_OK;
}

tenon_status order_directly(tenon_call *call, tn_sequence *s, bool with_order) {
  if (s->width > 1) return tn_sort_slices(call, s);
  void *sorted;
  TENON_TRY(tenon_call_scratch(call, s->count, s->format.size, &sorted));
  uint32_t *order = nullptr;
  if (with_order) TENON_TRY(tn_scratch_array(call, s->count, &order));
  return tn_sort_by_rank(call, s, sorted, order);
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
  if (orders && s.width == 1 && s.count > TN_MOST_TO_RANK)
    return by_bitmap_or_sort(call, s, options.return_inverse);
  if (orders) TENON_TRY(order_directly(call, &s, options.return_inverse));
  tn_unique_summary summary;
  return tn_write_runs(call, s, nullptr, &summary);
}

}  // namespace

tenon_status tn_unique_cuda(tenon_call *call) { return tn_unique_with(call, find_unique); }

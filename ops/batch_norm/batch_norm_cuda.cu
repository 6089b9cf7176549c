// Chooses batch norm's method. All are bound by memory, so the choice is how often x is fetched,
// and in how many launches. The limits are fitted to timings of random shapes on Hopper.
#include "ops/batch_norm/batch_norm_lines.cuh"

namespace {

// A block for each channel reads a whole sector for each plane, however narrow.
bool suits_channels(const tenon_call *call, const tn_norm &norm) {
  constexpr size_t WIDEST_NARROW_PLANE = 16;
  constexpr int64_t MOST_NARROW_PLANES = 1 << 14, MOST_ON_A_SIDE = 1024;
  const tn_norm_plan &plan = norm.plan;
  const bool are_wide = plan.inner * tenon_dtype_size(plan.dtype) > WIDEST_NARROW_PLANE;
  const bool are_few = plan.outer * plan.channels <= MOST_NARROW_PLANES &&
                       tn_max(plan.outer, plan.channels) <= MOST_ON_A_SIDE;
  return (are_wide || are_few) && tn_norm_stays_on_chip(call, norm);
}

// With less data its blocks spend more time meeting than summing, and with fewer channels most of
// their lanes are idle.
bool suits_residence(const tenon_call *call, const tn_norm &norm) {
  constexpr int64_t FEWEST_ROWS = 512, FEWEST_CHANNELS = 16, FEWEST_ELEMENTS = 3 << 17;
  const tn_norm_plan &plan = norm.plan;
  return plan.outer >= FEWEST_ROWS && plan.channels >= FEWEST_CHANNELS &&
         plan.outer * plan.channels >= FEWEST_ELEMENTS && tn_norm_can_reside(call, norm);
}

}  // namespace

tenon_status tn_batch_norm_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return tn_norm_of_nothing(call);
  const tn_norm norm = tn_norm_of_call(call);
  if (!norm.plan.training && !norm.plan.backward) return tn_norm_apply(call, norm, {});
  if (suits_channels(call, norm)) return tn_norm_by_channel(call, norm);
  const tn_fit strips = tn_norm_fit_of_strips(call, norm);
  if (strips != tn_fit::GOOD && suits_residence(call, norm)) return tn_norm_resident(call, norm);
  if (strips != tn_fit::POOR) return tn_norm_by_strip(call, norm);
  tn_norm_lines lines;
  TENON_TRY(tn_norm_place_lines(call, norm, &lines));
  TENON_TRY(tn_norm_sum(call, norm, lines));
  TENON_TRY(tn_norm_apply(call, norm, lines));
  return tn_norm_write_over_lines(call, norm, lines);
}

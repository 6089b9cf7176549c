// Chooses batch norm's method. All are bound by memory, so the choice is how often x is fetched,
// and in how many launches. The limits are fitted to timings of random shapes on Hopper.
#include "ops/batch_norm/batch_norm.cuh"

namespace {

// A block for each channel reads a whole sector for each plane, however narrow.
bool suits_channels(const tenon_call *call, const tn_norm &norm, int64_t most_narrow_planes) {
  constexpr size_t WIDEST_NARROW_PLANE = 16;
  constexpr int64_t MOST_NARROW_IN_A_CHANNEL = 8192;
  const tn_norm_plan &plan = norm.plan;
  const bool are_wide = plan.inner * tenon_dtype_size(plan.dtype) > WIDEST_NARROW_PLANE;
  const bool are_few =
      plan.outer <= MOST_NARROW_IN_A_CHANNEL && plan.outer * plan.channels <= most_narrow_planes;
  return (are_wide || are_few) && tn_norm_stays_on_chip(call, norm);
}

// With fewer rows its blocks spend more time meeting than summing, and with fewer channels most of
// their lanes are idle.
bool suits_residence(const tenon_call *call, const tn_norm &norm) {
  constexpr int64_t FEWEST_ROWS = 128, MANY_ROWS = 1024, FEWEST_ELEMENTS = 1 << 17,
                    FEWEST_CHANNELS = 16;
  const tn_norm_plan &plan = norm.plan;
  const bool is_large = plan.outer >= FEWEST_ROWS && plan.outer * plan.channels >= FEWEST_ELEMENTS;
  return (is_large || plan.outer >= MANY_ROWS) && plan.channels >= FEWEST_CHANNELS &&
         tn_norm_can_reside(call, norm);
}

// Enough strips to occupy the GPU, and short enough to stay in its cache.
bool suits_strips(const tn_norm_plan &plan) {
  constexpr int64_t FEWEST_COLUMNS = 1024, MANY_CHANNELS = 8192, MOST_ROWS = 256;
  return plan.inner < TN_WARP && plan.channels * plan.inner >= FEWEST_COLUMNS &&
         plan.outer <= MOST_ROWS * (plan.channels >= MANY_CHANNELS ? 2 : 1);
}

}  // namespace

tenon_status tn_batch_norm_cuda(tenon_call *call) {
  constexpr int64_t PLANES_IF_TINY = 1 << 15, PLANES_IF_SMALL = 1 << 18;
  if (tenon_tensor_count(call->outputs[0]) == 0) return tn_norm_of_nothing(call);
  const tn_norm norm = tn_norm_of_call(call);
  if (!norm.plan.training && !norm.plan.backward) return tn_norm_apply(call, norm, nullptr);
  if (suits_channels(call, norm, PLANES_IF_TINY)) return tn_norm_by_channel(call, norm);
  if (suits_residence(call, norm)) return tn_norm_resident(call, norm);
  if (suits_strips(norm.plan)) return tn_norm_by_strip(call, norm);
  if (suits_channels(call, norm, PLANES_IF_SMALL)) return tn_norm_by_channel(call, norm);
  const void *lines;
  TENON_TRY(tn_norm_sum(call, norm, &lines));
  return tn_norm_apply(call, norm, lines);
}

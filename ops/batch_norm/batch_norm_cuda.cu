// Chooses batch norm's method. All are bound by memory, so the choice is how often x is fetched.
#include "ops/batch_norm/batch_norm.cuh"

namespace {

// A block reads narrow planes a sector for each, which only a small tensor can afford.
constexpr int64_t WIDE_PLANE_BYTES = 64, SMALL_TENSOR = 1 << 18, FEW_PLANES = 3072;

bool suits_one_block(const tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  const bool wide =
      plan.inner * static_cast<int64_t>(tenon_dtype_size(plan.dtype)) >= WIDE_PLANE_BYTES;
  const bool small =
      plan.outer <= FEW_PLANES && plan.outer * plan.channels * plan.inner <= SMALL_TENSOR;
  return (wide || small) && tn_norm_stays_on_chip(call, norm);
}

}  // namespace

tenon_status tn_batch_norm_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return tn_norm_of_nothing(call);
  const tn_norm norm = tn_norm_of_call(call);
  const void *lines = nullptr;
  if (norm.plan.training || norm.plan.backward) {
    if (suits_one_block(call, norm)) return tn_norm_by_channel(call, norm);
    TENON_TRY(tn_norm_sum(call, norm, &lines));
  }
  return tn_norm_apply(call, norm, lines);
}

// A thread for each 16 bytes of the output where runs allow that, and otherwise for each element.
// Scattered reads bound it. What a bad index picks is all ones, which is NaN in the float types.
#include "ops/common/kernel_support.cuh"
#include "ops/gather/gather.h"

namespace {

constexpr int THREADS = 256;

struct job {
  tn_gather plan;
  const void *x, *indices;
  void *out;
  int64_t count;
  tn_divisor inner, picks;
  tenon_fault_reporter reporter;
};

template <typename Bits>
__global__ void __launch_bounds__(THREADS) gather(const __grid_constant__ job j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count()) {
    int64_t outer = i, bad[2];
    const int64_t within = tn_peel(outer, j.inner), pick = tn_peel(outer, j.picks);
    const int64_t run = tn_picked_run(&j.plan, j.indices, outer, pick, bad);
    Bits value;
    if (run >= 0) {
      value = static_cast<const Bits *>(j.x)[run * j.inner.value + within];
    } else {
      memset(&value, 0xFF, sizeof value);
      if (within == 0) tenon_report_fault(j.reporter, bad[0], -bad[1], bad[1] - 1);
    }
    static_cast<Bits *>(j.out)[i] = value;
  }
}

template <typename Bits>
tenon_status launch(const tenon_call *call, int64_t run_bytes) {
  const auto &plan = *static_cast<const tn_gather *>(call->plan);
  const int64_t inner = run_bytes / sizeof(Bits);
  const job j = {plan,
                 call->inputs[0]->data,
                 call->inputs[1]->data,
                 call->outputs[0]->data,
                 plan.outer * plan.picks * inner,
                 tn_make_divisor(inner),
                 tn_make_divisor(plan.picks),
                 tenon_call_fault_reporter(call, TN_BAD_INDEX)};
  return tenon_launch(call, gather<Bits>, {tenon_grid_size(j.count, THREADS), THREADS}, j);
}

}  // namespace

tenon_status tn_gather_cuda(tenon_call *call) {
  const tenon_tensor *out = call->outputs[0];
  if (tenon_tensor_count(out) == 0) return TENON_OK;
  const size_t size = tenon_dtype_size(out->dtype);
  const int64_t run_bytes = static_cast<const tn_gather *>(call->plan)->inner * size;
  if (run_bytes % 16 == 0 && tn_is_vector_aligned(call->inputs[0]->data) &&
      tn_is_vector_aligned(out->data))
    return launch<uint4>(call, run_bytes);
  return TN_DISPATCH_BITS(size, launch, call, run_bytes);
}

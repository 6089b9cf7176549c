// An atomic minimum for each id, over -1 taken as unsigned. Contention bounds it.
#include "ops/common/kernel_support.cuh"
#include "ops/first_occurrence/first_occurrence.h"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    find_firsts(const int64_t *ids, int64_t length, unsigned long long *firsts, int64_t count,
                tenon_fault_reporter reporter) {
  for (int64_t i = tn_thread_index(); i < length; i += tn_thread_count()) {
    const int64_t id = ids[i];
    if (id >= 0 && id < count) {
      atomicMin(&firsts[id], static_cast<unsigned long long>(i));
    } else {
      tenon_report_fault(reporter, id, count - 1);
    }
  }
}

}  // namespace

tenon_status tn_first_occurrence_cuda(tenon_call *call) {
  const tenon_tensor *ids = call->inputs[0], *out = call->outputs[0];
  const int64_t length = tenon_tensor_count(ids);
  TENON_TRY(tenon_call_fill(call, out->data, 0xFF, out->shape[0] * sizeof(int64_t)));
  if (length == 0) return TENON_OK;
  return tenon_launch(call, find_firsts, {tenon_grid_size(length, THREADS), THREADS},
                      static_cast<const int64_t *>(ids->data), length,
                      static_cast<unsigned long long *>(out->data), out->shape[0],
                      tenon_call_fault_reporter(call, TN_BAD_ID));
}

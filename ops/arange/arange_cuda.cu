// A thread an element. The launch bounds it.
#include "ops/arange/arange.h"
#include "ops/common/kernel_support.cuh"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS) arange(tenon_dtype dtype, size_t size, const void *start,
                                                  const void *step, void *out, int64_t count) {
  for (int64_t i = tn_thread_index(); i < count; i += tn_thread_count())
    tn_arange_element(dtype, size, start, step, out, i);
}

}  // namespace

tenon_status tn_arange_cuda(tenon_call *call) {
  const tenon_tensor *out = call->outputs[0];
  if (out->shape[0] == 0) return TENON_OK;
  return tenon_launch(call, arange, {tenon_grid_size(out->shape[0], THREADS), THREADS}, out->dtype,
                      tenon_dtype_size(out->dtype), call->inputs[0]->data, call->inputs[1]->data,
                      out->data, out->shape[0]);
}

// A thread an element, in the output's order. Memory bounds it.
#include "ops/common/loop.cuh"
#include "ops/where/where.h"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    where(const tn_device_loop<TN_LOOP_OPERANDS> loop, const tn_where j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count())
    tn_choose(&j, loop.locate(i).offsets);
}

}  // namespace

tenon_status tn_where_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  tn_loop loop;
  const tn_where job = tn_where_of_call(call, &loop);
  return tenon_launch(call, where, {tenon_grid_size(job.count, THREADS), THREADS},
                      tn_device_loop<TN_LOOP_OPERANDS>(loop), job);
}

// Float64 and integer products, with a thread for each element and no tiling. The cache bounds it.
#include "ops/common/loop.cuh"
#include "ops/matmul/matmul.h"

namespace {

constexpr int THREADS = 128;

__global__ void __launch_bounds__(THREADS)
    dots(const tn_device_loop<TN_LOOP_OPERANDS> loop, const tn_dots j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count())
    tn_dot(&j, loop.locate(i).offsets);
}

}  // namespace

tenon_status tn_dots_cuda(const tenon_call *call, const tn_loop *loop, const tn_dots *job) {
  return tenon_launch(call, dots, {tenon_grid_size(job->count, THREADS), THREADS},
                      tn_device_loop<TN_LOOP_OPERANDS>(*loop), *job);
}

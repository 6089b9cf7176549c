// A thread a window. Neighbours share their pixels through the cache, so one read bounds the speed.
#include "ops/common/kernel_support.cuh"
#include "ops/pool2d/pool2d.h"

namespace {

constexpr int THREADS = 128;

__global__ void __launch_bounds__(THREADS)
    pool(const tn_pool_plan plan, const float *__restrict__ images, float *__restrict__ out,
         int64_t count, tn_divisor down, tn_divisor across) {
  for (int64_t i = tn_thread_index(); i < count; i += tn_thread_count()) {
    int64_t plane = i;
    const int64_t x = tn_peel(plane, across), y = tn_peel(plane, down);
    out[i] = tn_pool_window(&plan, images, plane, y, x);
  }
}

}  // namespace

tenon_status tn_pool2d_cuda(tenon_call *call) {
  const auto &plan = *static_cast<const tn_pool_plan *>(call->plan);
  const int64_t count = tenon_tensor_count(call->outputs[0]);
  if (count == 0) return TENON_OK;
  return tenon_launch(call, pool, {tenon_grid_size(count, THREADS), THREADS}, plan,
                      static_cast<const float *>(call->inputs[0]->data),
                      static_cast<float *>(call->outputs[0]->data), count,
                      tn_make_divisor(plan.windows.y.windows),
                      tn_make_divisor(plan.windows.x.windows));
}

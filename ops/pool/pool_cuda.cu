// A thread a window. Neighbours share their pixels through the cache, so one read bounds the speed.
#include "ops/common/kernel_support.cuh"
#include "ops/pool/pool.h"

namespace {

constexpr int THREADS = 128;

struct job {
  tn_pool_plan plan;
  tenon_dtype dtype;
  const void *images;
  void *y;
  int64_t *indices, count;
  tn_divisor windows[TN_GRID_AXES];
};

__global__ void __launch_bounds__(THREADS) pool(const __grid_constant__ job j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count()) {
    int64_t plane = i, window[TN_GRID_AXES];
#pragma unroll
    for (int dim = TN_GRID_AXES - 1; dim >= 0; dim--) window[dim] = tn_peel(plane, j.windows[dim]);
    TN_SPECIALIZE_FLOAT(j.dtype, tn_pool_window, &j.plan, j.images, plane, window, i, j.y,
                        j.indices);
  }
}

}  // namespace

tenon_status tn_pool_cuda(tenon_call *call) {
  const tenon_tensor *y = call->outputs[0];
  job j = {*static_cast<const tn_pool_plan *>(call->plan),
           y->dtype,
           call->inputs[0]->data,
           y->data,
           static_cast<int64_t *>(tn_data_or_null(call->outputs[1])),
           tenon_tensor_count(y),
           {}};
  if (j.count == 0) return TENON_OK;
  for (int dim = 0; dim < TN_GRID_AXES; dim++)
    j.windows[dim] = tn_make_divisor(j.plan.grid.axes[dim].windows);
  return tenon_launch(call, pool, {tenon_grid_size(j.count, THREADS), THREADS}, j);
}

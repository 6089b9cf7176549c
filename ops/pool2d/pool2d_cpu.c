#include "ops/pool2d/pool2d.h"

tenon_status tn_pool2d_cpu(tenon_call *call) {
  const tn_pool_plan *plan = call->plan;
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  float *out = call->outputs[0]->data;
  for (int64_t plane = 0; plane < plan->windows.planes; plane++) {
    for (int64_t y = 0; y < plan->windows.y.windows; y++) {
      for (int64_t x = 0; x < plan->windows.x.windows; x++)
        *out++ = tn_pool_window(plan, call->inputs[0]->data, plane, y, x);
    }
  }
  return TENON_OK;
}

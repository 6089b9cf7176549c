#include "ops/pool/pool.h"

// A line is the windows that differ only in the last dimension.
TN_INLINE void pool_lines(tenon_dtype dtype, const tenon_call *call, int64_t begin, int64_t end) {
  const tn_pool_plan *plan = call->plan;
  const tn_window_axis *axes = plan->grid.axes;
  for (int64_t line = begin; line < end; line++) {
    const int64_t slab = line / axes[1].windows;
    int64_t window[] = {slab % axes[0].windows, line % axes[1].windows, 0};
    for (const int64_t plane = slab / axes[0].windows; window[2] < axes[2].windows; window[2]++) {
      tn_pool_window(dtype, plan, call->inputs[0]->data, plane, window,
                     line * axes[2].windows + window[2], call->outputs[0]->data,
                     tn_data_or_null(call->outputs[1]));
    }
  }
}

static void pool_range(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  TN_SPECIALIZE_FLOAT(call->inputs[0]->dtype, pool_lines, call, begin, end);
}

tenon_status tn_pool_cpu(tenon_call *call) {
  const tn_window_grid *grid = &((const tn_pool_plan *)call->plan)->grid;
  const int64_t count = tenon_tensor_count(call->outputs[0]), width = grid->axes[2].windows;
  if (count == 0) return TENON_OK;
  tenon_call_parallel_for(call, count / width, TN_ELEMENTS_FOR_A_THREAD / width / grid->taps + 1,
                          pool_range, call);
  return TENON_OK;
}

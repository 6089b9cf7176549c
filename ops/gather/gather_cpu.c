#include <string.h>

#include "ops/gather/gather.h"

static void copy_runs(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  const tn_gather *g = call->plan;
  const int64_t bytes = g->inner * (int64_t)tenon_dtype_size(call->inputs[0]->dtype);
  for (int64_t i = begin, unused[2]; i < end; i++) {
    const int64_t run = tn_picked_run(g, call->inputs[1]->data, i / g->picks, i % g->picks, unused);
    if (run < 0) continue;  // Another thread has changed an index since it was checked.
    memcpy((char *)call->outputs[0]->data + i * bytes, (char *)call->inputs[0]->data + run * bytes,
           (size_t)bytes);
  }
}

tenon_status tn_check_picks(const tenon_call *call) {
  const tn_gather *g = call->plan;
  for (int64_t i = 0, bad[2] = {0}; i < (g->is_batched ? g->outer : 1) * g->picks; i++) {
    TENON_REQUIRE(tn_picked_run(g, call->inputs[1]->data, i / g->picks, i % g->picks, bad) >= 0,
                  TN_BAD_INDEX, (long long)bad[0], (long long)-bad[1], (long long)bad[1] - 1);
  }
  return TENON_OK;
}

tenon_status tn_gather_cpu(tenon_call *call) {
  const tn_gather *g = call->plan;
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  TENON_TRY(tn_check_picks(call));
  tenon_call_parallel_for(call, g->outer * g->picks,
                          tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD, g->inner), copy_runs, call);
  return TENON_OK;
}

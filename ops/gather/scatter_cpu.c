#include "ops/gather/gather.h"

tenon_status tn_scatter_cpu(tenon_call *call) {
  const tn_gather *g = call->plan;
  const tenon_join join = ((const tn_scatter_options *)call->options)->join;
  tenon_tensor out = *call->outputs[0];
  const bool has_updates = tenon_tensor_count(call->inputs[2]) > 0;
  if (has_updates) TENON_TRY(tn_check_picks(call));
  TENON_TRY(tenon_copy(call->request, call->inputs[0], &out));
  for (int64_t pick = 0, unused[2]; has_updates && pick < g->picks; pick++) {
    const int64_t run = tn_picked_run(g, call->inputs[1]->data, 0, pick, unused);
    for (int64_t i = 0; run >= 0 && i < g->inner; i++)
      tn_update(join, out.dtype, out.data, run * g->inner + i, call->inputs[2]->data,
                pick * g->inner + i);
  }
  return TENON_OK;
}

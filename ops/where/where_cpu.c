#include "ops/where/where.h"

static void choose_range(void *call, int64_t begin, int64_t end) {
  tn_loop loop;
  const tn_where job = tn_where_of_call(call, &loop);
  for (int64_t offsets[TN_LOOP_OPERANDS]; begin < end;) {
    for (int t = 0; t < TN_LOOP_OPERANDS; t++) offsets[t] = tn_loop_offset(&loop, t, begin);
    for (const int64_t stop = tn_min(end, begin - begin % loop.shape[0] + loop.shape[0]);
         begin < stop; begin++) {
      tn_choose(&job, offsets);
      for (int t = 0; t < TN_LOOP_OPERANDS; t++) offsets[t] += loop.strides[t][0];
    }
  }
}

tenon_status tn_where_cpu(tenon_call *call) {
  tenon_call_parallel_for(call, tenon_tensor_count(call->outputs[0]), TN_ELEMENTS_FOR_A_THREAD,
                          choose_range, call);
  return TENON_OK;
}

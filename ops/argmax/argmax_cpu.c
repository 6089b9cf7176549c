#include "ops/argmax/argmax.h"

static void search_rows(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  const tenon_tensor *x = call->inputs[0];
  for (int64_t row = begin, index; row < end; row++) {
    tn_find_greatest(x->dtype, x->data, call->plan, row, 0, 1, &index);
    ((int64_t *)call->outputs[0]->data)[row] = index;
  }
}

tenon_status tn_argmax_cpu(tenon_call *call) {
  const tn_axis *axis = call->plan;
  tenon_call_parallel_for(call, axis->outer * axis->inner,
                          TN_ELEMENTS_FOR_A_THREAD / axis->length + 1, search_rows, call);
  return TENON_OK;
}

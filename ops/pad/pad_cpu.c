#include "ops/pad/pad.h"

static void pad_rows(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  const tenon_tensor *x = call->inputs[0], *out = call->outputs[0];
  const int last = x->rank - 1;
  const int64_t size = (int64_t)tenon_dtype_size(x->dtype), width = tn_size_from_end(out, 0);
  for (int64_t row = begin; row < end; row++) {
    int64_t start = 0, rest = row, source = 0;
    for (int dim = last - 1; dim >= 0 && source >= 0; rest /= out->shape[dim--]) {
      source = tn_pad_source(call->plan, dim, rest % out->shape[dim]);
      start += source * x->strides[dim];
    }
    for (int64_t i = 0; i < width; i++) {
      const int64_t at = source < 0 ? -1 : last < 0 ? 0 : tn_pad_source(call->plan, last, i);
      const void *from = at < 0
                             ? tn_data_or_null(call->inputs[1])
                             : (char *)x->data + (start + (at ? at * x->strides[last] : 0)) * size;
      tn_move_element((size_t)size, from, (char *)out->data + (row * width + i) * size);
    }
  }
}

tenon_status tn_pad_cpu(tenon_call *call) {
  const int64_t count = tenon_tensor_count(call->outputs[0]),
                width = tn_size_from_end(call->outputs[0], 0);
  if (count == 0) return TENON_OK;
  tenon_call_parallel_for(call, count / width, tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD, width),
                          pad_rows, call);
  return TENON_OK;
}

#include <math.h>

#include "ops/softmax/softmax.h"

TN_INLINE double exp_in(tenon_dtype dtype, double x) {
  return dtype == TENON_FLOAT64 ? exp(x) : expf((float)x);
}

TN_INLINE void normalize_rows(tenon_dtype dtype, const tenon_call *call, int64_t begin,
                              int64_t end) {
  const tn_softmax_plan *plan = call->plan;
  const void *x = call->inputs[0]->data;
  void *y = call->outputs[0]->data;
  // The output keeps the powers from one pass to the next, unless that would round them.
  const bool keeps_powers = !plan->takes_log && !tn_is_half(dtype);
  const int64_t step = plan->axis.inner;
  for (int64_t row = begin; row < end; row++) {
    const int64_t first = tn_row_start(&plan->axis, row), stop = first + plan->axis.length * step;
    double largest = -INFINITY, sum = 0;
    for (int64_t i = first; i < stop; i += step) {
      const double value = tn_load_float(dtype, x, i);
      largest = value > largest ? value : largest;
    }
    for (int64_t i = first; i < stop; i += step) {
      const double power = exp_in(dtype, tn_load_float(dtype, x, i) - largest);
      if (keeps_powers) tn_store_float(dtype, y, i, power);
      sum += power;
    }
    const double log_sum = log(sum), share = 1 / sum;
    const bool is_zeroed = plan->nan_to_zero && isnan(sum);
    for (int64_t i = first; i < stop; i += step) {
      const double value = tn_load_float(dtype, keeps_powers ? y : x, i);
      tn_store_float(dtype, y, i,
                     is_zeroed         ? 0
                     : keeps_powers    ? value * share
                     : plan->takes_log ? value - largest - log_sum
                                       : exp_in(dtype, value - largest) * share);
    }
  }
}

static void normalize_range(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  TN_SPECIALIZE_FLOAT(call->inputs[0]->dtype, normalize_rows, call, begin, end);
}

tenon_status tn_softmax_cpu(tenon_call *call) {
  const tn_axis *axis = &((const tn_softmax_plan *)call->plan)->axis;
  if (tenon_tensor_count(call->inputs[0]) == 0) return TENON_OK;
  tenon_call_parallel_for(call, axis->outer * axis->inner,
                          tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD / 4, axis->length), normalize_range,
                          call);
  return TENON_OK;
}

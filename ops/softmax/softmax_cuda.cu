// A block takes a row and passes over it three times, the last two from cache. Memory bounds it.
#include "ops/common/block_reduce.cuh"
#include "ops/softmax/softmax.h"

namespace {

template <typename T>
__global__ void __launch_bounds__(TN_MOST_ROW_THREADS)
    softmax(const T *in, T *out, const tn_softmax_plan plan) {
  using S = tn_sum_t<T>;
  const tn_axis &axis = plan.axis;
  const int64_t first = threadIdx.x * axis.inner, step = blockDim.x * axis.inner,
                end = axis.length * axis.inner;
  for (int64_t row = blockIdx.x; row < axis.outer * axis.inner; row += gridDim.x) {
    const T *x = in + tn_row_start(&axis, row);
    T *y = out + tn_row_start(&axis, row);
    S largest = -INFINITY, sum = 0;
    for (int64_t i = first; i < end; i += step) largest = fmax(largest, static_cast<S>(x[i]));
    largest = tn_block_reduce(largest, [](S a, S b) { return fmax(a, b); });
    for (int64_t i = first; i < end; i += step) sum += exp(static_cast<S>(x[i]) - largest);
    sum = tn_block_sum(sum);
    const S log_sum = log(sum);
    for (int64_t i = first; i < end; i += step) {
      const S shifted = static_cast<S>(x[i]) - largest;
      y[i] = static_cast<T>(plan.takes_log                   ? shifted - log_sum
                            : plan.nan_to_zero && isnan(sum) ? 0
                                                             : exp(shifted) / sum);
    }
  }
}

template <typename T>
tenon_status launch(tenon_call *call) {
  const auto &plan = *static_cast<const tn_softmax_plan *>(call->plan);
  return tenon_launch(
      call, softmax<T>,
      {tenon_grid_size(plan.axis.outer * plan.axis.inner, 1), tn_row_threads(plan.axis.length)},
      static_cast<const T *>(call->inputs[0]->data), static_cast<T *>(call->outputs[0]->data),
      plan);
}

}  // namespace

tenon_status tn_softmax_cuda(tenon_call *call) {
  if (tenon_tensor_count(call->inputs[0]) == 0) return TENON_OK;
  return TN_DISPATCH_FLOAT(call->inputs[0]->dtype, launch, call);
}

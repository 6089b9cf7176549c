// A thread an element, bound by memory.
#include <tenon/cuda.cuh>

#include "bias_gelu.h"

constexpr int THREADS = 256;

static __global__ void __launch_bounds__(THREADS)
    bias_gelu_kernel(const float *x, const float *bias, float *y, int64_t count, int64_t columns,
                     float scale) {
  const int64_t step = int64_t{gridDim.x} * THREADS;
  for (int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x; i < count; i += step)
    y[i] = bias_gelu(x[i], bias[i % columns], scale);
}

// It only queues work on the call's stream, so it can be profiled and captured.
tenon_status bias_gelu_cuda(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0], *bias = call->inputs[1];
  const int64_t count = tenon_tensor_count(x);
  return tenon_launch(
      call, bias_gelu_kernel, {tenon_grid_size(count, THREADS), THREADS},
      static_cast<const float *>(x->data), static_cast<const float *>(bias->data),
      static_cast<float *>(call->outputs[0]->data), count, bias->shape[0],
      static_cast<float>(static_cast<const bias_gelu_options *>(call->options)->scale));
}

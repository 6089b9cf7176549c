// A tiny op with its output allocated, against launching the same kernel by hand. Each figure is
// the host's time for a call in a burst, and the three take turns so that drift falls on all alike.
#include <tenon/cuda.cuh>

#include "tests/bench/measure.h"

namespace {

constexpr int THREADS = 256, CALLS = 200, ROUNDS = 201;

__global__ void __launch_bounds__(THREADS) negate(const float *x, float *y, int64_t count) {
  if (threadIdx.x < count) y[threadIdx.x] = -x[threadIdx.x];
}

tenon_op negate_op() {
  tenon_op op = {};
  op.struct_size = sizeof op;
  op.name = "negate";
  op.inputs[0].name = "x";
  op.outputs[0].name = "y";
  op.shape = [](tenon_call *call) {
    const tenon_tensor *x = call->inputs[0];
    return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
  };
  op.cuda = [](tenon_call *call) {
    return tenon_launch(call, negate, {1, THREADS},
                        static_cast<const float *>(call->inputs[0]->data),
                        static_cast<float *>(call->outputs[0]->data), call->inputs[0]->shape[0]);
  };
  return op;
}

template <typename Call>
double microseconds_each(tenon_request *request, Call call) {
  check(tenon_request_wait(request));
  const double start = seconds_now();
  for (int i = 0; i < CALLS; i++) call();
  return (seconds_now() - start) / CALLS * 1e6;
}

}  // namespace

int main() {
  tenon_runtime *runtime;
  tenon_request *request;
  tenon_tensor x, y = {};
  const float values[THREADS] = {};
  const int64_t count = THREADS;
  check(tenon_runtime_create(nullptr, &runtime));
  check(tenon_request_begin(runtime, nullptr, &request));
  check(tenon_tensor_from_values(request, values, TENON_FLOAT32, 1, &count, &x));
  const tenon_op op = negate_op();
  const auto stream = static_cast<cudaStream_t>(tenon_request_stream(request));
  auto *data = static_cast<float *>(x.data);
  const tenon_tensor *input = &x;
  tenon_tensor *output = &y;

  double bare[ROUNDS], custom[ROUNDS], built_in[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    bare[round] =
        microseconds_each(request, [&] { negate<<<1, THREADS, 0, stream>>>(data, data, count); });
    custom[round] = microseconds_each(request, [&] {
      check(tenon_op_call(request, &op, &input, 1, nullptr, &output, 1));
      tenon_tensor_release(&y);
    });
    built_in[round] = microseconds_each(request, [&] {
      check(tenon_relu(request, &x, &y));
      tenon_tensor_release(&y);
    });
  }
  const double floor = median(bare, ROUNDS);
  printf("a bare launch        %5.2f us\n", floor);
  printf("the same as an op    %5.2f us  %.3fx\n", median(custom, ROUNDS),
         median(custom, ROUNDS) / floor);
  printf("tenon_relu           %5.2f us  %.3fx\n", median(built_in, ROUNDS),
         median(built_in, ROUNDS) / floor);
  tenon_tensor_release(&x);
  tenon_request_end(request);
  tenon_runtime_destroy(runtime);
}

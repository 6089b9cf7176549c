// A plugin with one fused op: y = gelu(scale * x + bias), with a bias for each column.
#include "bias_gelu.h"

enum { X, BIAS };

// Validates, and declares the output. Tenon allocates it, and puts the op's name on any message.
static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[X];
  TENON_REQUIRE(x->rank > 0, "x must have at least one dimension");
  TENON_TRY(tenon_call_require_dtype(call, X, TENON_FLOAT32));
  TENON_TRY(tenon_call_require_dtype(call, BIAS, TENON_FLOAT32));
  TENON_TRY(tenon_call_require_shape(call, BIAS, 1, &x->shape[x->rank - 1]));
  return tenon_call_declare_output(call, 0, TENON_FLOAT32, x->rank, x->shape);
}

// A kernel's tensors are contiguous, whatever the caller passed.
static tenon_status on_cpu(tenon_call *call) {
  const bias_gelu_options *options = call->options;
  const float *x = call->inputs[X]->data, *bias = call->inputs[BIAS]->data;
  float *y = call->outputs[0]->data;
  const int64_t count = tenon_tensor_count(call->inputs[X]), columns = call->inputs[BIAS]->shape[0];
  for (int64_t i = 0; i < count; i++)
    y[i] = bias_gelu(x[i], bias[i % columns], (float)options->scale);
  return TENON_OK;
}

// Weak, so that the plugin also builds without its CUDA half.
#pragma weak bias_gelu_cuda

static const tenon_op op = {
    .struct_size = sizeof(tenon_op),
    .name = "bias_gelu",
    .summary = "gelu(scale * x + bias), along the last dimension.",
    .inputs = {{"x", TENON_ARG_IN_PLACE}, {"bias", 0}},
    .outputs = {{"y", 0}},
    .attributes = {TENON_ATTRIBUTE(bias_gelu_options, scale, TENON_ATTR_FLOAT)},
    .default_options = &(const bias_gelu_options){sizeof(bias_gelu_options), 1},
    .shape = shape,
    .cpu = on_cpu,
    .cuda = bias_gelu_cuda,
};

TENON_PLUGIN(&op);

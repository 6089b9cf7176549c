#include "ops/batch_norm/batch_norm.h"

enum { X, WEIGHT, BIAS, RUNNING_MEAN, RUNNING_VAR };
enum { BACKWARD_GRAD_Y, BACKWARD_X, BACKWARD_WEIGHT, BACKWARD_MEAN, BACKWARD_INVSTD };

TN_FITS_IN_PLAN(tn_norm_plan);

// Checks x, and the inputs after it, which hold one value for each channel. The kernels get x, the
// inputs before it and output 0 in x's own layout.
static tenon_status plan_data(tenon_call *call, int x_index) {
  const tenon_tensor *x = call->inputs[x_index];
  tn_norm_plan *plan = call->plan;
  tn_axis axis;
  TENON_TRY(tn_require_float(call, x_index));
  // PyTorch also lets an empty vector through.
  TENON_REQUIRE(x->rank >= 2 || tenon_tensor_count(x) == 0,
                "x has shape %s, but must have rank 2 or more: [N, C, ...]", TN_SHAPE_OF(x));
  TENON_TRY(tn_find_axis(x, x->rank >= 2, &axis));
  const tenon_layout layout = tn_natural_layout(x);
  const bool channels_last = layout == TENON_LAYOUT_CHANNELS_LAST;
  *plan = (tn_norm_plan){.outer = channels_last ? axis.outer * axis.inner : axis.outer,
                         .channels = axis.length,
                         .inner = channels_last ? 1 : axis.inner,
                         .dtype = x->dtype,
                         .parameter_dtype = x->dtype == TENON_FLOAT64 ? x->dtype : TENON_FLOAT32};
  for (int i = x_index + 1; call->op->inputs[i].name; i++) {
    TENON_TRY(tenon_call_require_dtype(call, i, plan->parameter_dtype));
    TENON_TRY(tenon_call_require_shape(call, i, 1, &plan->channels));
  }
  for (int i = 0; i <= x_index; i++) tenon_call_set_input_layout(call, i, layout);
  tenon_call_set_output_layout(call, 0, layout);
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status declare_channel_outputs(tenon_call *call) {
  const tn_norm_plan *plan = call->plan;
  TENON_TRY(tenon_call_declare_output(call, 1, plan->parameter_dtype, 1, &plan->channels));
  return tenon_call_declare_output(call, 2, plan->parameter_dtype, 1, &plan->channels);
}

static tenon_status forward_shape(tenon_call *call) {
  const tenon_batch_norm_options *options = call->options;
  const bool has_mean = call->inputs[RUNNING_MEAN], has_var = call->inputs[RUNNING_VAR];
  tn_norm_plan *plan = call->plan;
  TENON_TRY(plan_data(call, X));
  TENON_REQUIRE(options->eps >= 0, "eps is %g, but must be 0 or more", options->eps);
  TENON_REQUIRE(isfinite(options->momentum), "momentum is %g, but must be finite",
                options->momentum);
  TENON_REQUIRE(options->training || (has_mean && has_var),
                "running_mean and running_var are required unless training");
  TENON_REQUIRE(has_mean == has_var, "running_mean and running_var must be given together");
  plan->training = options->training;
  plan->eps = options->eps;
  plan->momentum = options->momentum;
  if (!options->training) return TENON_OK;
  TENON_REQUIRE(plan->outer * plan->inner != 1 || plan->channels == 0,
                "x has shape %s, but training needs more than 1 value per channel",
                TN_SHAPE_OF(call->inputs[X]));
  tenon_call_will_write(call, RUNNING_MEAN);
  tenon_call_will_write(call, RUNNING_VAR);
  return declare_channel_outputs(call);
}

static tenon_status backward_shape(tenon_call *call) {
  const tenon_batch_norm_backward_options *options = call->options;
  const tenon_tensor *x = call->inputs[BACKWARD_X];
  tn_norm_plan *plan = call->plan;
  TENON_TRY(plan_data(call, BACKWARD_X));
  TENON_TRY(tenon_call_require_dtype(call, BACKWARD_GRAD_Y, x->dtype));
  TENON_TRY(tenon_call_require_shape(call, BACKWARD_GRAD_Y, x->rank, x->shape));
  plan->backward = true;
  plan->training = options->training;
  return declare_channel_outputs(call);
}

tn_norm tn_norm_of_call(const tenon_call *call) {
  const tenon_tensor *const *in = call->inputs;
  tn_norm norm = {.plan = *(const tn_norm_plan *)call->plan, .out = call->outputs[0]->data};
  const double count = (double)(norm.plan.outer * norm.plan.inner);
  norm.share = 1 / count;
  norm.unbiasing = count / (count - 1);
  const int64_t row = norm.plan.channels * norm.plan.inner;
  norm.to_middle = norm.plan.outer / 2 * row + norm.plan.inner / 2;
  norm.to_last = (norm.plan.outer - 1) * row + norm.plan.inner - 1;
  if (norm.plan.backward) {
    norm.grad_y = in[BACKWARD_GRAD_Y]->data;
    norm.x = in[BACKWARD_X]->data;
    norm.weight = tn_data_or_null(in[BACKWARD_WEIGHT]);
    norm.mean = in[BACKWARD_MEAN]->data;
    norm.invstd = in[BACKWARD_INVSTD]->data;
    norm.grad_weight = call->outputs[1]->data;
    norm.grad_bias = call->outputs[2]->data;
  } else {
    norm.x = in[X]->data;
    norm.weight = tn_data_or_null(in[WEIGHT]);
    norm.bias = tn_data_or_null(in[BIAS]);
    norm.running_mean = tn_data_or_null(in[RUNNING_MEAN]);
    norm.running_var = tn_data_or_null(in[RUNNING_VAR]);
    norm.mean = tn_data_or_null(call->outputs[1]);
    norm.invstd = tn_data_or_null(call->outputs[2]);
  }
  return norm;
}

tenon_status tn_norm_of_nothing(tenon_call *call) {
  for (int i = 1; i <= 2 && call->outputs[i]; i++) {
    const tenon_tensor *output = call->outputs[i];
    TENON_TRY(tenon_call_fill(call, output->data, 0,
                              (size_t)output->shape[0] * tenon_dtype_size(output->dtype)));
  }
  return TENON_OK;
}

const tenon_op tn_batch_norm_op = {
    .struct_size = sizeof(tenon_op),
    .name = "batch_norm",
    .summary = "Normalises each channel, by running statistics or in training by the batch's.",
    .inputs = {{"x", TENON_ARG_IN_PLACE},
               {"weight", TENON_ARG_OPTIONAL},
               {"bias", TENON_ARG_OPTIONAL},
               {"running_mean", TENON_ARG_OPTIONAL | TENON_ARG_MUTABLE},
               {"running_var", TENON_ARG_OPTIONAL | TENON_ARG_MUTABLE}},
    .outputs = {{"y", 0}, {"mean", 0}, {"invstd", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_batch_norm_options, eps, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_batch_norm_options, training, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_batch_norm_options, momentum, TENON_ATTR_FLOAT)},
    .default_options = &(const tenon_batch_norm_options)TENON_BATCH_NORM_DEFAULTS,
    .shape = forward_shape,
    .cpu = tn_batch_norm_cpu,
    .cuda = TN_CUDA_KERNEL(tn_batch_norm_cuda),
};

const tenon_op tn_batch_norm_backward_op = {
    .struct_size = sizeof(tenon_op),
    .name = "batch_norm_backward",
    .summary = "The gradients of batch_norm for x, weight and bias.",
    .inputs = {{"grad_y", TENON_ARG_IN_PLACE},
               {"x", TENON_ARG_IN_PLACE},
               {"weight", TENON_ARG_OPTIONAL},
               {"mean", 0},
               {"invstd", 0}},
    .outputs = {{"grad_x", 0}, {"grad_weight", 0}, {"grad_bias", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_batch_norm_backward_options, training, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_batch_norm_backward_options)TENON_BATCH_NORM_BACKWARD_DEFAULTS,
    .shape = backward_shape,
    .cpu = tn_batch_norm_cpu,
    .cuda = TN_CUDA_KERNEL(tn_batch_norm_cuda),
};

tenon_status tenon_batch_norm(tenon_request *request, const tenon_tensor *x,
                              const tenon_tensor *weight, const tenon_tensor *bias,
                              const tenon_tensor *running_mean, const tenon_tensor *running_var,
                              const tenon_batch_norm_options *options, tenon_tensor *y,
                              tenon_tensor *mean, tenon_tensor *invstd) {
  const tenon_tensor *inputs[] = {x, weight, bias, running_mean, running_var};
  tenon_tensor unwanted[2] = {0};
  tenon_tensor *outputs[] = {y, mean ? mean : &unwanted[0], invstd ? invstd : &unwanted[1]};
  const tenon_status status =
      tenon_op_call(request, &tn_batch_norm_op, inputs, 5, options, outputs, 3);
  tenon_tensor_release(&unwanted[0]);
  tenon_tensor_release(&unwanted[1]);
  return status;
}

tenon_status tenon_batch_norm_backward(tenon_request *request, const tenon_tensor *grad_y,
                                       const tenon_tensor *x, const tenon_tensor *weight,
                                       const tenon_tensor *mean, const tenon_tensor *invstd,
                                       const tenon_batch_norm_backward_options *options,
                                       tenon_tensor *grad_x, tenon_tensor *grad_weight,
                                       tenon_tensor *grad_bias) {
  const tenon_tensor *inputs[] = {grad_y, x, weight, mean, invstd};
  tenon_tensor *outputs[] = {grad_x, grad_weight, grad_bias};
  return tenon_op_call(request, &tn_batch_norm_backward_op, inputs, 5, options, outputs, 3);
}

#include "ops/softmax/softmax.h"

#include "tenon/nn_ops.h"

static tenon_status plan_rows(tenon_call *call, int64_t dim, bool takes_log, bool nan_to_zero) {
  const tenon_tensor *x = call->inputs[0];
  tn_softmax_plan *plan = call->plan;
  *plan = (tn_softmax_plan){.takes_log = takes_log, .nan_to_zero = nan_to_zero};
  TENON_TRY(tn_require_float(call, 0));
  TENON_TRY(tn_find_axis(x, dim, &plan->axis));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status shape(tenon_call *call) {
  const tenon_softmax_options *options = call->options;
  return plan_rows(call, options->dim, false, options->nan_to_zero);
}

static tenon_status log_shape(tenon_call *call) {
  return plan_rows(call, ((const tn_dim_options *)call->options)->dim, true, false);
}

const tenon_op tn_softmax_op = {
    .struct_size = sizeof(tenon_op),
    .name = "softmax",
    .summary = "Turns scores along one dimension into probabilities.",
    .inputs = {{"x", TENON_ARG_IN_PLACE}},
    .outputs = {{"y", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_softmax_options, dim, TENON_ATTR_INT),
                   TENON_ATTRIBUTE(tenon_softmax_options, nan_to_zero, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_softmax_options)TENON_SOFTMAX_DEFAULTS,
    .shape = shape,
    .cpu = tn_softmax_cpu,
    .cuda = TN_CUDA_KERNEL(tn_softmax_cuda),
};

const tenon_op tn_log_softmax_op = {
    .struct_size = sizeof(tenon_op),
    .name = "log_softmax",
    .summary = "Turns scores along one dimension into log-probabilities.",
    .inputs = {{"x", TENON_ARG_IN_PLACE}},
    .outputs = {{"y", 0}},
    .attributes = {TENON_ATTRIBUTE(tn_dim_options, dim, TENON_ATTR_INT)},
    .default_options = &(const tn_dim_options){sizeof(tn_dim_options), -1},
    .shape = log_shape,
    .cpu = tn_softmax_cpu,
    .cuda = TN_CUDA_KERNEL(tn_softmax_cuda),
};

tenon_status tenon_softmax(tenon_request *request, const tenon_tensor *x,
                           const tenon_softmax_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_softmax_op, &x, 1, options, &y, 1);
}

tenon_status tenon_log_softmax(tenon_request *request, const tenon_tensor *x, int64_t dim,
                               tenon_tensor *y) {
  const tn_dim_options options = {sizeof options, dim};
  return tenon_op_call(request, &tn_log_softmax_op, &x, 1, &options, &y, 1);
}

#include "ops/layer_norm/layer_norm.h"

#include "tenon/nn_ops.h"

enum { X, WEIGHT, BIAS };

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[X];
  const tenon_layer_norm_options *options = call->options;
  tn_axis *axis = call->plan;
  TENON_TRY(tn_require_float(call, X));
  TENON_TRY(tn_find_axis(x, options->dim, axis));
  TENON_REQUIRE(options->eps >= 0, "eps is %g, but must be 0 or more", options->eps);
  int rank = 0;
  int64_t sizes[TENON_MAX_RANK];
  for (int i = X; i <= BIAS; i++) {
    TENON_TRY(tenon_call_require_dtype(call, i, x->dtype));
    TENON_REQUIRE(!call->inputs[i] || tn_broadcast_with(call->inputs[i], 0, &rank, sizes),
                  "%s %s and x %s do not broadcast", call->op->inputs[i].name,
                  TN_SHAPE_OF(call->inputs[i]), TN_SHAPE_OF(x));
  }
  TENON_TRY(tenon_call_declare_output(call, 0, x->dtype, rank, sizes));
  if (!options->return_statistics) return TENON_OK;
  const tenon_dtype wide = x->dtype == TENON_FLOAT64 ? x->dtype : TENON_FLOAT32;
  for (int i = 0; i < x->rank; i++) sizes[i] = i < axis->dim ? x->shape[i] : 1;
  TENON_TRY(tenon_call_declare_output(call, 1, wide, x->rank, sizes));
  return tenon_call_declare_output(call, 2, wide, x->rank, sizes);
}

// Whether a weight or a bias is absent, or has one value for each element of a row.
static bool is_row(const tenon_tensor *parameter, const tenon_tensor *x, int dim) {
  bool matches = true;
  for (int i = 0; parameter && i < TENON_MAX_RANK; i++)
    matches &= tn_size_from_end(parameter, i) == (i < x->rank - dim ? tn_size_from_end(x, i) : 1);
  return matches;
}

static tenon_status run(tenon_call *call,
                        tenon_status (*normalize)(const tenon_call *, const tn_layer_norm *)) {
  const tenon_tensor *x = call->inputs[X], *weight = call->inputs[WEIGHT],
                     *bias = call->inputs[BIAS];
  const tn_axis *axis = call->plan;
  tenon_tensor y = *call->outputs[0];
  tn_layer_norm job = {.x = x->data,
                       .y = y.data,
                       .mean = tn_data_or_null(call->outputs[1]),
                       .invstd = tn_data_or_null(call->outputs[2]),
                       .rows = axis->outer,
                       .width = axis->length * axis->inner,
                       .eps = ((const tenon_layer_norm_options *)call->options)->eps,
                       .dtype = x->dtype};
  const bool has_work = tenon_tensor_count(x) > 0 || tenon_tensor_count(call->outputs[1]) > 0;
  if (!has_work) return TENON_OK;
  if (is_row(weight, x, axis->dim) && is_row(bias, x, axis->dim)) {
    job.weight = tn_data_or_null(weight);
    job.bias = tn_data_or_null(bias);
    return normalize(call, &job);
  }
  TENON_SCOPED tenon_tensor plain = {0};
  TENON_TRY(tenon_tensor_count(&y) == tenon_tensor_count(x)
                ? tenon_tensor_reshape(&y, x->rank, x->shape, &plain)
                : tenon_tensor_empty(call->request, x->dtype, x->rank, x->shape, &plain));
  job.y = plain.data;
  TENON_TRY(normalize(call, &job));
  TENON_TRY(tenon_tensor_broadcast(&plain, y.rank, y.shape, &plain));
  if (weight) TENON_TRY(tenon_mul(call->request, &plain, weight, &y));
  return bias ? tenon_add(call->request, weight ? &y : &plain, bias, &y) : TENON_OK;
}

static tenon_status on_cpu(tenon_call *call) { return run(call, tn_normalize_rows_cpu); }
static tenon_status on_gpu(tenon_call *call) {
  return run(call, TN_CUDA_KERNEL(tn_normalize_rows_cuda));
}

const tenon_op tn_layer_norm_op = {
    .struct_size = sizeof(tenon_op),
    .name = "layer_norm",
    .summary = "Normalises the last dimensions, and then scales and shifts.",
    .inputs = {{"x", TENON_ARG_IN_PLACE},
               {"weight", TENON_ARG_OPTIONAL},
               {"bias", TENON_ARG_OPTIONAL}},
    .outputs = {{"y", 0}, {"mean", 0}, {"invstd", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_layer_norm_options, dim, TENON_ATTR_INT),
                   TENON_ATTRIBUTE(tenon_layer_norm_options, eps, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_layer_norm_options, return_statistics, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_layer_norm_options)TENON_LAYER_NORM_DEFAULTS,
    .shape = shape,
    .cpu = on_cpu,
    .cuda = on_gpu,
};

tenon_status tenon_layer_norm(tenon_request *request, const tenon_tensor *x,
                              const tenon_tensor *weight, const tenon_tensor *bias,
                              const tenon_layer_norm_options *options, tenon_tensor *y,
                              tenon_tensor *mean, tenon_tensor *invstd) {
  return tenon_op_call(request, &tn_layer_norm_op, (const tenon_tensor *[]){x, weight, bias}, 3,
                       options, (tenon_tensor *[]){y, mean, invstd}, 3);
}

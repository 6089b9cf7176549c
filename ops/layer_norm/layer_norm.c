#include "ops/layer_norm/layer_norm.h"

#include "tenon/nn_ops.h"

enum { X, WEIGHT, BIAS, RESIDUAL, VECTOR = 8 };

static bool is_per_channel(const tenon_tensor *parameter, const tenon_tensor *x) {
  return !parameter ||
         (parameter->rank <= 3 && tenon_tensor_count(parameter) == x->shape[1] &&
          tn_size_from_end(parameter, 1) == x->shape[1] && parameter->dtype == TENON_FLOAT32);
}

// This is an instance norm after a channels-last convolution, and stays in that layout.
static bool suits_columns(const tenon_call *call) {
  const tenon_tensor *x = call->inputs[X];
  return x->rank == 3 && ((const tn_axis *)call->plan)->dim == 2 && tn_is_narrow_float(x->dtype) &&
         x->shape[1] % VECTOR == 0 && tn_natural_layout(x) == TENON_LAYOUT_CHANNELS_LAST &&
         !call->inputs[RESIDUAL] &&
         !((const tenon_layer_norm_options *)call->options)->return_statistics &&
         is_per_channel(call->inputs[WEIGHT], x) && is_per_channel(call->inputs[BIAS], x);
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[X], *residual = call->inputs[RESIDUAL];
  const tenon_layer_norm_options *options = call->options;
  const tenon_dtype dtype = options->dtype ? options->dtype : x->dtype;
  TENON_TRY(tn_require_float(call, X));
  TENON_REQUIRE(options->eps >= 0, "eps is %g, but must be 0 or more", options->eps);
  TENON_REQUIRE(dtype == x->dtype || (tn_is_narrow_float(dtype) && tn_is_narrow_float(x->dtype)),
                "dtype is %s, which cannot be mixed with x's %s", tenon_dtype_name(dtype),
                tenon_dtype_name(x->dtype));
  tenon_tensor sum = *x;
  TENON_REQUIRE(!residual || tn_broadcast_with(residual, 0, &sum.rank, sum.shape),
                "residual %s and x %s do not broadcast", TN_SHAPE_OF(residual), TN_SHAPE_OF(x));
  tn_axis *axis = call->plan;
  TENON_TRY(tn_find_axis(&sum, options->dim, axis));
  tenon_tensor y = sum;
  for (int i = WEIGHT; i <= RESIDUAL; i++) {
    TENON_TRY(tn_is_narrow_float(x->dtype) ? tn_require_narrow_float(call, i)
                                           : tenon_call_require_dtype(call, i, x->dtype));
    TENON_REQUIRE(!call->inputs[i] || tn_broadcast_with(call->inputs[i], 0, &y.rank, y.shape),
                  "%s %s and x %s do not broadcast", call->op->inputs[i].name,
                  TN_SHAPE_OF(call->inputs[i]), TN_SHAPE_OF(x));
  }
  if (suits_columns(call)) {
    tenon_call_set_input_layout(call, X, TENON_LAYOUT_CHANNELS_LAST);
    tenon_call_set_output_layout(call, 0, TENON_LAYOUT_CHANNELS_LAST);
  }
  TENON_TRY(tenon_call_declare_output(call, 0, dtype, y.rank, y.shape));
  if (!options->return_statistics) return TENON_OK;
  const tenon_dtype wide = x->dtype == TENON_FLOAT64 ? x->dtype : TENON_FLOAT32;
  for (int i = axis->dim; i < sum.rank; i++) sum.shape[i] = 1;
  TENON_TRY(tenon_call_declare_output(call, 1, wide, sum.rank, sum.shape));
  return tenon_call_declare_output(call, 2, wide, sum.rank, sum.shape);
}

// Whether a weight or a bias is absent, or has one value for each element of a row.
static bool is_row(const tenon_tensor *parameter, const tenon_tensor *x, int dim) {
  bool matches = true;
  for (int i = 0; parameter && i < TENON_MAX_RANK; i++)
    matches &= tn_size_from_end(parameter, i) == (i < x->rank - dim ? tn_size_from_end(x, i) : 1);
  return matches;
}

static tn_layer_norm describe_rows(const tenon_call *call, const tenon_tensor *x, void *y) {
  const tn_axis *axis = call->plan;
  return (tn_layer_norm){.x = x->data,
                         .y = y,
                         .mean = tn_data_or_null(call->outputs[1]),
                         .invstd = tn_data_or_null(call->outputs[2]),
                         .rows = axis->outer,
                         .width = axis->length * axis->inner,
                         .eps = ((const tenon_layer_norm_options *)call->options)->eps,
                         .dtype = x->dtype};
}

static tenon_status normalize(const tenon_call *call, const tn_layer_norm *job) {
  return TN_HAS_CUDA && tn_is_on_gpu(call) ? tn_normalize_rows_cuda(call, job)
                                           : tn_normalize_rows_cpu(call, job);
}

// y = x * scale + shift, of which either may be NULL.
static tenon_status scale_and_shift(const tenon_call *call, const tenon_tensor *x,
                                    const tenon_tensor *scale, const tenon_tensor *shift) {
  tenon_tensor y = *call->outputs[0];
  if (y.dtype == TENON_FLOAT64) {
    TENON_TRY(scale ? tenon_mul(call->request, x, scale, &y) : tenon_copy(call->request, x, &y));
    return shift ? tenon_add(call->request, &y, shift, &y) : TENON_OK;
  }
  const char *program = scale && shift ? "a b mul c add"
                        : scale        ? "a b mul"
                        : shift        ? "a b add"
                                       : "a";
  const tenon_pointwise_options options = {
      sizeof options,
      program,
      {0},
      y.dtype,
      ((const tenon_layer_norm_options *)call->options)->check_range};
  return tenon_pointwise(call->request, x, scale ? scale : shift, scale ? shift : NULL, &options,
                         &y);
}

static tenon_status by_columns(tenon_call *call) {
  const tenon_tensor *x = call->inputs[X];
  TENON_SCOPED tenon_tensor scale = {0}, shift = {0};
  TENON_TRY(tenon_tensor_empty(call->request, TENON_FLOAT32,
                               TENON_DIMS(x->shape[0], x->shape[1], 1), &scale));
  TENON_TRY(tenon_tensor_empty(call->request, TENON_FLOAT32, scale.rank, scale.shape, &shift));
  TENON_TRY((TN_HAS_CUDA && tn_is_on_gpu(call) ? tn_measure_columns_cuda : tn_measure_columns_cpu)(
      call, x, tn_data_or_null(call->inputs[WEIGHT]), tn_data_or_null(call->inputs[BIAS]),
      ((const tenon_layer_norm_options *)call->options)->eps, scale.data, shift.data));
  return scale_and_shift(call, x, &scale, &shift);
}

// A contiguous x + residual, in float32 or float64.
static tenon_status add_residual(tenon_call *call, tenon_tensor *sum) {
  const tenon_tensor *x = call->inputs[X], *residual = call->inputs[RESIDUAL];
  if (x->dtype == TENON_FLOAT64)
    return residual ? tenon_add(call->request, x, residual, sum)
                    : tenon_copy(call->request, x, sum);
  const tenon_pointwise_options options = {
      sizeof options, residual ? "a b add" : "a", {0}, TENON_FLOAT32, false};
  return tenon_pointwise(call->request, x, residual, NULL, &options, sum);
}

static bool suits_mixed(const tenon_call *call, const tn_mixed_norm *job) {
  const tn_layer_norm *j = &job->rows;
  const uintptr_t addresses = (uintptr_t)j->x | (uintptr_t)j->y | (uintptr_t)j->weight |
                              (uintptr_t)j->bias | (uintptr_t)job->residual;
  const bool suits_gpu =
      j->width % VECTOR == 0 && addresses % TN_VECTOR_BYTES == 0 &&
      (job->parameter_dtype == j->dtype || job->parameter_dtype == TENON_FLOAT32);
  return tn_is_narrow_float(j->dtype) && j->width > 0 && j->width <= TN_WIDEST_MIXED_ROW &&
         !j->mean && (suits_gpu || !tn_is_on_gpu(call));
}

// Sets `*is_done` unless no one kernel does it all.
static tenon_status try_one_pass(tenon_call *call, const tenon_tensor *x,
                                 const tenon_tensor *residual, bool *is_done) {
  const tenon_tensor *weight = call->inputs[WEIGHT], *bias = call->inputs[BIAS],
                     *y = call->outputs[0];
  const int dim = ((const tn_axis *)call->plan)->dim;
  if (!is_row(weight, x, dim) || !is_row(bias, x, dim) ||
      (weight && bias && weight->dtype != bias->dtype) ||
      (residual &&
       (residual->dtype != x->dtype || residual->rank > x->rank || !is_row(residual, x, 0))))
    return TENON_OK;
  tn_mixed_norm job = {
      describe_rows(call, x, y->data), tn_data_or_null(residual),
      weight ? weight->dtype
      : bias ? bias->dtype
             : x->dtype,
      y->dtype,
      ((const tenon_layer_norm_options *)call->options)->check_range && y->dtype == TENON_FLOAT16};
  job.rows.weight = tn_data_or_null(weight);
  job.rows.bias = tn_data_or_null(bias);
  if ((*is_done = suits_mixed(call, &job)))
    return TN_HAS_CUDA && tn_is_on_gpu(call) ? tn_normalize_in_registers(call, &job)
                                             : tn_normalize_mixed_cpu(call, &job);
  *is_done =
      !residual && !job.checks_range && job.parameter_dtype == x->dtype && y->dtype == x->dtype;
  return *is_done ? normalize(call, &job.rows) : TENON_OK;
}

static tenon_status run(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0 && tenon_tensor_count(call->outputs[1]) == 0)
    return TENON_OK;
  if (suits_columns(call)) return by_columns(call);
  bool is_done = false;
  TENON_TRY(try_one_pass(call, call->inputs[X], call->inputs[RESIDUAL], &is_done));
  if (is_done) return TENON_OK;
  TENON_SCOPED tenon_tensor sum = {0};
  TENON_TRY(add_residual(call, &sum));
  TENON_TRY(try_one_pass(call, &sum, NULL, &is_done));
  if (is_done) return TENON_OK;
  const tn_layer_norm job = describe_rows(call, &sum, sum.data);
  TENON_TRY(normalize(call, &job));
  return scale_and_shift(call, &sum, call->inputs[WEIGHT], call->inputs[BIAS]);
}

const tenon_op tn_layer_norm_op = {
    .struct_size = sizeof(tenon_op),
    .name = "layer_norm",
    .summary = "Normalises the last dimensions, and then scales and shifts.",
    .inputs = {{"x", TENON_ARG_IN_PLACE},
               {"weight", TENON_ARG_OPTIONAL},
               {"bias", TENON_ARG_OPTIONAL},
               {"residual", TENON_ARG_OPTIONAL | TENON_ARG_IN_PLACE}},
    .outputs = {{"y", 0}, {"mean", 0}, {"invstd", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_layer_norm_options, dim, TENON_ATTR_INT),
                   TENON_ATTRIBUTE(tenon_layer_norm_options, eps, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_layer_norm_options, return_statistics, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_layer_norm_options, dtype, TENON_ATTR_DTYPE),
                   TENON_ATTRIBUTE(tenon_layer_norm_options, check_range, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_layer_norm_options)TENON_LAYER_NORM_DEFAULTS,
    .shape = shape,
    .cpu = run,
    .cuda = TN_CUDA_KERNEL(run),
};

tenon_status tenon_layer_norm(tenon_request *request, const tenon_tensor *x,
                              const tenon_tensor *weight, const tenon_tensor *bias,
                              const tenon_tensor *residual, const tenon_layer_norm_options *options,
                              tenon_tensor *y, tenon_tensor *mean, tenon_tensor *invstd) {
  return tenon_op_call(request, &tn_layer_norm_op,
                       (const tenon_tensor *[]){x, weight, bias, residual}, 4, options,
                       (tenon_tensor *[]){y, mean, invstd}, 3);
}

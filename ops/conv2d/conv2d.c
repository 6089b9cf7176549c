#include "ops/conv2d/conv2d.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[TN_CONV_X], *weight = call->inputs[TN_CONV_WEIGHT];
  const tenon_conv2d_options *options = call->options;
  tn_windows *plan = call->plan;
  for (int i = TN_CONV_X; i <= TN_CONV_RESIDUAL; i++)
    TENON_TRY(tenon_call_require_dtype(call, i, TENON_FLOAT32));
  TENON_REQUIRE(x->rank == 4, "x has shape %s, but must have rank 4 [N, C, H, W]", TN_SHAPE_OF(x));
  TENON_REQUIRE(weight->rank == 4 && weight->shape[1] == x->shape[1],
                "weight has shape %s, but must be [K, %" PRId64 ", height, width]",
                TN_SHAPE_OF(weight), x->shape[1]);
  TENON_TRY(tn_plan_windows(&x->shape[2], &weight->shape[2], options->stride, options->padding,
                            options->dilation, plan));
  const int64_t sizes[] = {x->shape[0], weight->shape[0], plan->y.windows, plan->x.windows};
  TENON_TRY(tenon_call_require_shape(call, TN_CONV_BIAS, 1, &sizes[1]));
  TENON_TRY(tenon_call_require_shape(call, TN_CONV_RESIDUAL, 4, sizes));
  return tenon_call_declare_output(call, 0, TENON_FLOAT32, 4, sizes);
}

// An image is already its own columns if each window is one pixel.
static tenon_status make_columns(tenon_call *call, tenon_tensor *columns) {
  const tenon_tensor *x = call->inputs[TN_CONV_X];
  const tn_window_axis *y = &((const tn_windows *)call->plan)->y,
                       *across = &((const tn_windows *)call->plan)->x;
  const tenon_conv2d_options *o = call->options;
  if (y->taps * across->taps == 1 && y->padding + across->padding == 0 && y->windows == y->pixels &&
      across->windows == across->pixels) {
    return tenon_tensor_reshape(x, TENON_DIMS(x->shape[0], x->shape[1], y->pixels * across->pixels),
                                columns);
  }
  const tenon_unfold_options windows = {sizeof windows,
                                        {y->taps, across->taps},
                                        {o->stride[0], o->stride[1]},
                                        {o->padding[0], o->padding[1]},
                                        {o->dilation[0], o->dilation[1]}};
  return tenon_unfold(call->request, x, &windows, columns);
}

static tenon_status multiply(tenon_call *call, tenon_tensor *matrix, tenon_tensor *columns,
                             tenon_tensor *product) {
  const tenon_tensor *weight = call->inputs[TN_CONV_WEIGHT], *y = call->outputs[0];
  tenon_sgemm_options options = TENON_SGEMM_DEFAULTS;
  options.precision = ((const tenon_conv2d_options *)call->options)->precision;
  TENON_TRY(make_columns(call, columns));
  TENON_TRY(tenon_tensor_reshape(weight, TENON_DIMS(weight->shape[0], columns->shape[1]), matrix));
  TENON_TRY(
      tenon_tensor_reshape(y, TENON_DIMS(y->shape[0], y->shape[1], columns->shape[2]), product));
  return tenon_sgemm(call->request, matrix, columns, NULL, &options, product);
}

tenon_status tn_conv_multiply(tenon_call *call, tn_conv_finish *finish) {
  const tenon_tensor *y = call->outputs[0];
  *finish = (tn_conv_finish){.y = y->data,
                             .bias = tn_data_or_null(call->inputs[TN_CONV_BIAS]),
                             .residual = tn_data_or_null(call->inputs[TN_CONV_RESIDUAL]),
                             .channels = y->shape[1],
                             .area = y->shape[2] * y->shape[3],
                             .relu = ((const tenon_conv2d_options *)call->options)->relu};
  if (tenon_tensor_count(y) == 0) return TENON_OK;
  if (finish->bias || finish->residual || finish->relu) finish->count = tenon_tensor_count(y);
  tenon_tensor matrix = {0}, columns = {0}, product = {0};
  const tenon_status status = multiply(call, &matrix, &columns, &product);
  tenon_tensor_release(&matrix);
  tenon_tensor_release(&columns);
  tenon_tensor_release(&product);
  return status;
}

const tenon_op tn_conv2d_op = {
    .struct_size = sizeof(tenon_op),
    .name = "conv2d",
    .summary = "A convolution, with its bias, a residual and relu.",
    .inputs = {{"x", 0},
               {"weight", 0},
               {"bias", TENON_ARG_OPTIONAL},
               {"residual", TENON_ARG_OPTIONAL}},
    .outputs = {{"y", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_conv2d_options, stride, TENON_ATTR_PAIR),
                   TENON_ATTRIBUTE(tenon_conv2d_options, padding, TENON_ATTR_PAIR),
                   TENON_ATTRIBUTE(tenon_conv2d_options, dilation, TENON_ATTR_PAIR),
                   TENON_CHOICE_ATTRIBUTE(tenon_conv2d_options, precision, tn_precision_names),
                   TENON_ATTRIBUTE(tenon_conv2d_options, relu, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_conv2d_options)TENON_CONV2D_DEFAULTS,
    .shape = shape,
    .cpu = tn_conv2d_cpu,
    .cuda = TN_CUDA_KERNEL(tn_conv2d_cuda),
};

tenon_status tenon_conv2d(tenon_request *request, const tenon_tensor *x, const tenon_tensor *weight,
                          const tenon_tensor *bias, const tenon_tensor *residual,
                          const tenon_conv2d_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_conv2d_op, (const tenon_tensor *[]){x, weight, bias, residual},
                       4, options, &y, 1);
}

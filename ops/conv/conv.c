#include "ops/conv/conv.h"

static tenon_status declare_result(tenon_call *call) {
  const tenon_tensor *x = call->inputs[TN_CONV_X];
  const tn_conv_plan *plan = call->plan;
  int64_t sizes[TENON_MAX_RANK] = {x->shape[0], call->inputs[TN_CONV_WEIGHT]->shape[0]};
  tn_count_windows(&plan->grid, x->rank - 2, &sizes[2]);
  for (int i = TN_CONV_WEIGHT; i <= TN_CONV_RESIDUAL; i++)
    TENON_TRY(tenon_call_require_dtype(call, i, x->dtype));
  TENON_TRY(tenon_call_require_shape(call, TN_CONV_BIAS, 1, &sizes[1]));
  TENON_TRY(tenon_call_require_shape(call, TN_CONV_RESIDUAL, x->rank, sizes));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, sizes);
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[TN_CONV_X], *weight = call->inputs[TN_CONV_WEIGHT];
  const tenon_conv_options *options = call->options;
  const int64_t groups = options->groups;
  tn_conv_plan *plan = call->plan;
  *plan = (tn_conv_plan){.groups = groups, .precision = options->precision, .relu = options->relu};
  TENON_TRY(tn_require_float(call, TN_CONV_X));
  TENON_REQUIRE(x->rank >= 3 && x->rank <= 5,
                "x has shape %s, but must have rank 3 to 5: [N, C, ...]", TN_SHAPE_OF(x));
  TENON_REQUIRE(groups > 0 && x->shape[1] % groups == 0,
                "groups is %" PRId64 ", but must divide the channels of x %s", groups,
                TN_SHAPE_OF(x));
  TENON_REQUIRE(weight->rank == x->rank && weight->shape[1] == x->shape[1] / groups &&
                    weight->shape[0] % groups == 0,
                "weight has shape %s, but for x %s must be [K, %" PRId64
                ", ...] with K a multiple of %" PRId64,
                TN_SHAPE_OF(weight), TN_SHAPE_OF(x), x->shape[1] / groups, groups);
  const tenon_int_list kernel = {&weight->shape[2], x->rank - 2};
  TENON_TRY(tn_plan_window_grid(kernel.count, &x->shape[2], kernel, &options->window, false,
                                &plan->grid));
  return declare_result(call);
}

static tenon_status shape_2d(tenon_call *call) {
  const tenon_tensor *x = call->inputs[TN_CONV_X], *weight = call->inputs[TN_CONV_WEIGHT];
  const tenon_conv2d_options *options = call->options;
  tn_windows windows;
  TENON_TRY(tn_require_float(call, TN_CONV_X));
  TENON_REQUIRE(x->rank == 4, "x has shape %s, but must have rank 4 [N, C, H, W]", TN_SHAPE_OF(x));
  TENON_REQUIRE(weight->rank == 4 && weight->shape[1] == x->shape[1],
                "weight has shape %s, but must be [K, %" PRId64 ", height, width]",
                TN_SHAPE_OF(weight), x->shape[1]);
  TENON_TRY(tn_plan_windows(&x->shape[2], &weight->shape[2], options->stride, options->padding,
                            options->dilation, &windows));
  *(tn_conv_plan *)call->plan =
      (tn_conv_plan){tn_grid_of_windows(&windows), 1, options->precision, options->relu};
  return declare_result(call);
}

#define CONVOLUTION(options)                                                \
  .struct_size = sizeof(tenon_op),                                          \
  .inputs = {{"x", 0},                                                      \
             {"weight", 0},                                                 \
             {"bias", TENON_ARG_OPTIONAL},                                  \
             {"residual", TENON_ARG_OPTIONAL}},                             \
  .outputs = {{"y", 0}}, .default_options = &(options), .cpu = tn_conv_cpu, \
  .cuda = TN_CUDA_KERNEL(tn_conv_cuda)

static const tenon_conv_options defaults = TENON_CONV_DEFAULTS;
static const tenon_conv2d_options defaults_2d = TENON_CONV2D_DEFAULTS;

const tenon_op tn_conv_op = {
    CONVOLUTION(defaults),
    .name = "conv",
    .summary = "A convolution in one to three dimensions, with its bias, a residual and relu.",
    .attributes = {TN_WINDOW_ATTRIBUTES(tenon_conv_options),
                   TENON_ATTRIBUTE(tenon_conv_options, groups, TENON_ATTR_INT),
                   TENON_CHOICE_ATTRIBUTE(tenon_conv_options, precision, tn_precision_names),
                   TENON_ATTRIBUTE(tenon_conv_options, relu, TENON_ATTR_BOOL)},
    .shape = shape,
};

const tenon_op tn_conv2d_op = {
    CONVOLUTION(defaults_2d),
    .name = "conv2d",
    .summary = "A convolution, with its bias, a residual and relu.",
    .attributes = {TENON_ATTRIBUTE(tenon_conv2d_options, stride, TENON_ATTR_PAIR),
                   TENON_ATTRIBUTE(tenon_conv2d_options, padding, TENON_ATTR_PAIR),
                   TENON_ATTRIBUTE(tenon_conv2d_options, dilation, TENON_ATTR_PAIR),
                   TENON_CHOICE_ATTRIBUTE(tenon_conv2d_options, precision, tn_precision_names),
                   TENON_ATTRIBUTE(tenon_conv2d_options, relu, TENON_ATTR_BOOL)},
    .shape = shape_2d,
};

tenon_status tenon_conv(tenon_request *request, const tenon_tensor *x, const tenon_tensor *weight,
                        const tenon_tensor *bias, const tenon_tensor *residual,
                        const tenon_conv_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_conv_op, (const tenon_tensor *[]){x, weight, bias, residual}, 4,
                       options, &y, 1);
}

tenon_status tenon_conv2d(tenon_request *request, const tenon_tensor *x, const tenon_tensor *weight,
                          const tenon_tensor *bias, const tenon_tensor *residual,
                          const tenon_conv2d_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_conv2d_op, (const tenon_tensor *[]){x, weight, bias, residual},
                       4, options, &y, 1);
}

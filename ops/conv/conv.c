#include "ops/conv/conv.h"

enum { X = TN_GEMM_X, WEIGHT = TN_GEMM_WEIGHT, BIAS = TN_GEMM_BIAS, RESIDUAL = TN_GEMM_RESIDUAL };

// Of the product, before a residual widens it. Returns the rank.
static int measure_product(const tenon_call *call, int64_t *sizes) {
  const tenon_tensor *x = call->inputs[X];
  sizes[0] = x->shape[0];
  sizes[1] = call->inputs[WEIGHT]->shape[0];
  tn_count_windows(&((const tn_conv_plan *)call->plan)->grid, x->rank - 2, &sizes[2]);
  return x->rank;
}

static tenon_status declare_result(tenon_call *call) {
  int64_t sizes[TENON_MAX_RANK];
  const int rank = measure_product(call, sizes);
  TENON_TRY(tenon_call_require_shape(call, BIAS, 1, &sizes[1]));
  return tn_declare_result(call, ((const tn_conv_plan *)call->plan)->epilogue, rank, sizes);
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[X], *weight = call->inputs[WEIGHT];
  const tenon_conv_options *options = call->options;
  const int64_t groups = options->groups;
  tn_conv_plan *plan = call->plan;
  *plan = (tn_conv_plan){
      .groups = groups, .precision = options->precision, .epilogue = options->epilogue};
  TENON_TRY(tn_require_float(call, X));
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
  if (tn_conv_packs(call)) tenon_call_set_output_layout(call, 0, TENON_LAYOUT_CHANNELS_LAST);
  return declare_result(call);
}

static tenon_status shape_2d(tenon_call *call) {
  const tenon_tensor *x = call->inputs[X], *weight = call->inputs[WEIGHT];
  const tenon_conv2d_options *options = call->options;
  tn_windows windows;
  TENON_TRY(tn_require_float(call, X));
  TENON_REQUIRE(x->rank == 4, "x has shape %s, but must have rank 4 [N, C, H, W]", TN_SHAPE_OF(x));
  TENON_REQUIRE(weight->rank == 4 && weight->shape[1] == x->shape[1],
                "weight has shape %s, but must be [K, %" PRId64 ", height, width]",
                TN_SHAPE_OF(weight), x->shape[1]);
  TENON_TRY(tn_plan_windows(&x->shape[2], &weight->shape[2], options->stride, options->padding,
                            options->dilation, &windows));
  const tenon_epilogue epilogue = {options->relu ? TENON_ACTIVATION_RELU : TENON_ACTIVATION_NONE,
                                   false};
  *(tn_conv_plan *)call->plan =
      (tn_conv_plan){tn_grid_of_windows(&windows), 1, options->precision, epilogue};
  int64_t sizes[TENON_MAX_RANK];
  TENON_TRY(tenon_call_require_shape(call, RESIDUAL, measure_product(call, sizes), sizes));
  return declare_result(call);
}

tenon_status tn_finish_conv(const tenon_call *call, const tenon_tensor *product) {
  TENON_SCOPED tenon_tensor bias = {0};
  if (tn_unpacked_bias(call))
    TENON_TRY(tenon_tensor_reshape(call->inputs[BIAS], product->rank - 1,
                                   (int64_t[]){product->shape[1], 1, 1, 1}, &bias));
  return tn_finish_product(call, product, tn_if_set(&bias),
                           ((const tn_conv_plan *)call->plan)->epilogue);
}

static tenon_status run(tenon_call *call) {
  const tenon_tensor *y = call->outputs[0];
  bool is_done = tenon_tensor_count(y) == 0;
  if (call->state && !is_done) TENON_TRY(tn_try_implicit_conv(call, &is_done));
  if (is_done) return TENON_OK;
  int64_t sizes[TENON_MAX_RANK];
  const int rank = measure_product(call, sizes);
  TENON_SCOPED tenon_tensor x = {0}, product = {0};
  if (tn_fits_output(call, rank, sizes) && tenon_tensor_is_contiguous(y)) {
    product = tenon_tensor_retain(y);
  } else {
    TENON_TRY(tenon_tensor_empty(call->request, y->dtype, rank, sizes, &product));
  }
  TENON_TRY(tenon_contiguous(call->request, call->inputs[X], &x));
  TENON_TRY(tn_convolve_in_pieces(call, &x, call->inputs[WEIGHT], &product));
  return tn_finish_conv(call, &product);
}

#define CONVOLUTION(options, residual_flags)                                               \
  .struct_size = sizeof(tenon_op),                                                         \
  .inputs = {{"x", TENON_ARG_ANY_STRIDES},                                                 \
             {"weight", 0},                                                                \
             {"bias", TENON_ARG_OPTIONAL},                                                 \
             {"residual", TENON_ARG_OPTIONAL | TENON_ARG_ANY_STRIDES | (residual_flags)}}, \
  .outputs = {{"y", 0}}, .default_options = &(options), .cpu = run, .cuda = TN_CUDA_KERNEL(run)

static const tenon_conv_options defaults = TENON_CONV_DEFAULTS;
static const tenon_conv2d_options defaults_2d = TENON_CONV2D_DEFAULTS;

const tenon_op tn_conv_op = {
    CONVOLUTION(defaults, TENON_ARG_IN_PLACE),
    .name = "conv",
    .summary = "A convolution in one to three dimensions, with an epilogue.",
    .attributes = {TN_WINDOW_ATTRIBUTES(tenon_conv_options),
                   TENON_ATTRIBUTE(tenon_conv_options, groups, TENON_ATTR_INT),
                   TENON_CHOICE_ATTRIBUTE(tenon_conv_options, precision, tn_precision_names),
                   TN_EPILOGUE_ATTRIBUTES(tenon_conv_options),
                   TENON_ATTRIBUTE(tenon_conv_options, free_layout, TENON_ATTR_BOOL)},
    .shape = shape,
    .prepare = tn_prepare_conv,
    .release = tn_release_packed,
};

const tenon_op tn_conv2d_op = {
    CONVOLUTION(defaults_2d, 0),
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

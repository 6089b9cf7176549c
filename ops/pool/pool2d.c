#include "ops/pool/pool.h"

extern const tenon_op tn_avg_pool2d_op;

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_pool2d_options *options = call->options;
  const int64_t *kernel = options->kernel, *padding = options->padding;
  const int64_t stride[] = {options->stride[0] ? options->stride[0] : kernel[0],
                            options->stride[1] ? options->stride[1] : kernel[1]};
  tn_windows windows;
  TENON_TRY(tn_require_float(call, 0));
  TENON_REQUIRE(x->rank == 3 || x->rank == 4,
                "x has shape %s, but must have rank 4 [N, C, H, W] or 3 [C, H, W]", TN_SHAPE_OF(x));
  TENON_TRY(tn_plan_windows(&x->shape[x->rank - 2], kernel, stride, padding,
                            (const int64_t[]){1, 1}, &windows));
  TENON_REQUIRE(padding[0] <= kernel[0] / 2 && padding[1] <= kernel[1] / 2,
                "padding is %s, but must be at most half of kernel %s",
                tenon_format_shape(2, padding).text, tenon_format_shape(2, kernel).text);
  tn_pool_plan *plan = call->plan;
  *plan = (tn_pool_plan){.grid = tn_grid_of_windows(&windows),
                         .averages = call->op == &tn_avg_pool2d_op,
                         .divisor = windows.taps};
  int64_t sizes[4] = {x->shape[0], x->shape[1]};
  tn_count_windows(&plan->grid, 2, &sizes[x->rank - 2]);
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, sizes);
}

static const tenon_pool2d_options defaults = TENON_POOL2D_DEFAULTS;

#define POOLING_OP(op_name, op_summary)                                             \
  {.struct_size = sizeof(tenon_op),                                                 \
   .name = op_name,                                                                 \
   .summary = op_summary,                                                           \
   .inputs = {{"x", 0}},                                                            \
   .outputs = {{"y", 0}},                                                           \
   .attributes = {TENON_ATTRIBUTE(tenon_pool2d_options, kernel, TENON_ATTR_PAIR),   \
                  TENON_ATTRIBUTE(tenon_pool2d_options, stride, TENON_ATTR_PAIR),   \
                  TENON_ATTRIBUTE(tenon_pool2d_options, padding, TENON_ATTR_PAIR)}, \
   .default_options = &defaults,                                                    \
   .shape = shape,                                                                  \
   .cpu = tn_pool_cpu,                                                              \
   .cuda = TN_CUDA_KERNEL(tn_pool_cuda)}

const tenon_op tn_max_pool2d_op = POOLING_OP("max_pool2d", "The greatest value of each window.");
const tenon_op tn_avg_pool2d_op = POOLING_OP("avg_pool2d", "The mean of each window.");

tenon_status tenon_max_pool2d(tenon_request *request, const tenon_tensor *x,
                              const tenon_pool2d_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_max_pool2d_op, &x, 1, options, &y, 1);
}

tenon_status tenon_avg_pool2d(tenon_request *request, const tenon_tensor *x,
                              const tenon_pool2d_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_avg_pool2d_op, &x, 1, options, &y, 1);
}

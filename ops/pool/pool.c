#include "ops/pool/pool.h"

static tenon_status plan_windows(tenon_call *call, tenon_int_list kernel,
                                 const tenon_window *window, bool ceil_mode, int64_t *sizes) {
  const tenon_tensor *x = call->inputs[0];
  tn_window_grid *grid = &((tn_pool_plan *)call->plan)->grid;
  TENON_TRY(tn_require_float(call, 0));
  TENON_REQUIRE(x->rank >= 3 && x->rank <= 5,
                "x has shape %s, but must have rank 3 to 5: [N, C, ...]", TN_SHAPE_OF(x));
  TENON_TRY(tn_plan_window_grid(x->rank - 2, &x->shape[2], kernel, window, ceil_mode, grid));
  sizes[0] = x->shape[0], sizes[1] = x->shape[1];
  tn_count_windows(grid, x->rank - 2, &sizes[2]);
  return TENON_OK;
}

static tenon_status average_shape(tenon_call *call) {
  const tenon_avg_pool_options *options = call->options;
  int64_t sizes[TENON_MAX_RANK];
  *(tn_pool_plan *)call->plan = (tn_pool_plan){.averages = true,
                                               .skips_padding = !options->count_include_pad,
                                               .divisor = options->divisor_override};
  TENON_TRY(plan_windows(call, options->kernel, &options->window, options->ceil_mode, sizes));
  return tenon_call_declare_output(call, 0, call->inputs[0]->dtype, call->inputs[0]->rank, sizes);
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_max_pool_options *options = call->options;
  tn_pool_plan *plan = call->plan;
  int64_t sizes[TENON_MAX_RANK];
  *plan = (tn_pool_plan){.column_major = options->column_major};
  TENON_TRY(plan_windows(call, options->kernel, &options->window, options->ceil_mode, sizes));
  plan->is_channels_last = !options->return_indices && x->shape[1] % 8 == 0 &&
                           tn_is_narrow_float(x->dtype) &&
                           tn_natural_layout(x) == TENON_LAYOUT_CHANNELS_LAST;
  if (plan->is_channels_last) {
    tenon_call_set_input_layout(call, 0, TENON_LAYOUT_CHANNELS_LAST);
    tenon_call_set_output_layout(call, 0, TENON_LAYOUT_CHANNELS_LAST);
  }
  if (options->return_indices)
    TENON_TRY(tenon_call_declare_output(call, 1, TENON_INT64, x->rank, sizes));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, sizes);
}

const tenon_op tn_max_pool_op = {
    .struct_size = sizeof(tenon_op),
    .name = "max_pool",
    .summary = "The greatest value of each window, in one to three dimensions.",
    .inputs = {{"x", 0}},
    .outputs = {{"y", 0}, {"indices", 0}},
    .attributes = {TN_WINDOW_ATTRIBUTES(tenon_max_pool_options),
                   TENON_ATTRIBUTE(tenon_max_pool_options, kernel, TENON_ATTR_INTS),
                   TENON_ATTRIBUTE(tenon_max_pool_options, ceil_mode, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_max_pool_options, return_indices, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_max_pool_options, column_major, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_max_pool_options)TENON_MAX_POOL_DEFAULTS,
    .shape = shape,
    .cpu = tn_pool_cpu,
    .cuda = TN_CUDA_KERNEL(tn_pool_cuda),
};

tenon_status tenon_max_pool(tenon_request *request, const tenon_tensor *x,
                            const tenon_max_pool_options *options, tenon_tensor *y,
                            tenon_tensor *indices) {
  return tenon_op_call(request, &tn_max_pool_op, &x, 1, options, (tenon_tensor *[]){y, indices}, 2);
}

const tenon_op tn_avg_pool_op = {
    .struct_size = sizeof(tenon_op),
    .name = "avg_pool",
    .summary = "The mean of each window, in one to three dimensions.",
    .inputs = {{"x", 0}},
    .outputs = {{"y", 0}},
    .attributes = {TN_WINDOW_ATTRIBUTES(tenon_avg_pool_options),
                   TENON_ATTRIBUTE(tenon_avg_pool_options, kernel, TENON_ATTR_INTS),
                   TENON_ATTRIBUTE(tenon_avg_pool_options, ceil_mode, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_avg_pool_options, count_include_pad, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_avg_pool_options, divisor_override, TENON_ATTR_INT)},
    .default_options = &(const tenon_avg_pool_options)TENON_AVG_POOL_DEFAULTS,
    .shape = average_shape,
    .cpu = tn_pool_cpu,
    .cuda = TN_CUDA_KERNEL(tn_pool_cuda),
};

tenon_status tenon_avg_pool(tenon_request *request, const tenon_tensor *x,
                            const tenon_avg_pool_options *options, tenon_tensor *y) {
  return tenon_op_call(request, &tn_avg_pool_op, &x, 1, options, &y, 1);
}

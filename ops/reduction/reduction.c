#include "ops/reduction/reduction.h"

#include <stdlib.h>

TN_FITS_IN_PLAN(tn_reduction_plan);

static tenon_status mark_dims(const tenon_tensor *x, tenon_int_list dims, bool *is_reduced) {
  for (int i = 0; i < x->rank; i++) is_reduced[i] = dims.count == 0;
  for (int64_t i = 0; i < dims.count; i++) {
    tn_axis axis;
    TENON_TRY(tn_find_axis(x, dims.items[i], &axis));
    TENON_REQUIRE(!is_reduced[axis.dim], "dims names dimension %d twice", axis.dim);
    is_reduced[axis.dim] = true;
  }
  return TENON_OK;
}

// A warp's lanes go to neighbours in memory, whether those are terms or outputs. Terms are split
// among blocks only to fill the GPU.
static void share_out(const tenon_device_info *gpu, int64_t term_bytes, tn_reduction_plan *plan) {
  enum { WARP = 32, FEWEST_BYTES_FOR_A_THREAD = 256, BLOCKS_PER_PROCESSOR = 8 };
  const int64_t neighbours = plan->is_along_rows ? 1 : tn_min(plan->outputs, WARP);
  const int64_t wanted = tn_ceil_div(plan->terms, FEWEST_BYTES_FOR_A_THREAD / term_bytes);
  while (plan->threads < wanted && neighbours * 2 * plan->threads <= TN_REDUCTION_THREADS)
    plan->threads *= 2;
  const int64_t blocks = tn_ceil_div(plan->outputs, TN_REDUCTION_THREADS / plan->threads);
  const int64_t room = (int64_t)gpu->multiprocessors * BLOCKS_PER_PROCESSOR / blocks;
  plan->splits = (int)tn_max(tn_min(room, wanted / plan->threads), 1);
}

// Or 0, if the op takes no integers.
static tenon_join join_of(const tenon_op *op) {
  extern const tenon_op tn_sum_op, tn_prod_op, tn_amax_op, tn_amin_op;
  return op == &tn_sum_op    ? TENON_JOIN_ADD
         : op == &tn_prod_op ? TENON_JOIN_MUL
         : op == &tn_amax_op ? TENON_JOIN_MAX
         : op == &tn_amin_op ? TENON_JOIN_MIN
                             : TENON_JOIN_REPLACE;
}

static tenon_status shape(tenon_call *call) {
  const tenon_reduce_options *options = call->options;
  const tenon_tensor *x = call->inputs[0];
  tn_reduction_plan *plan = call->plan;
  *plan = (tn_reduction_plan){
      .outputs = 1, .terms = 1, .threads = 1, .splits = 1, .join = join_of(call->op)};
  if (!plan->join) TENON_TRY(tn_require_float(call, 0));
  TENON_TRY(mark_dims(x, options->dims, plan->is_reduced));
  int64_t sizes[TENON_MAX_RANK], least_stride = INT64_MAX;
  int rank = 0;
  for (int i = 0; i < x->rank; i++) {
    const bool is_reduced = plan->is_reduced[i];
    *(is_reduced ? &plan->terms : &plan->outputs) *= x->shape[i];
    if (!is_reduced || options->keepdim) sizes[rank++] = is_reduced ? 1 : x->shape[i];
    if (x->shape[i] == 1 || llabs(x->strides[i]) > least_stride) continue;
    least_stride = llabs(x->strides[i]);
    plan->is_along_rows = is_reduced;
  }
  if (call->device->multiprocessors && plan->outputs && tn_is_float(x->dtype))
    share_out(call->device, (int64_t)tenon_dtype_size(x->dtype), plan);
  if (plan->splits > 1) {
    const size_t size = x->dtype == TENON_FLOAT64 ? sizeof(double) : sizeof(float);
    TENON_TRY(tenon_call_declare_workspace(call, plan->outputs * plan->splits, size));
  }
  return tenon_call_declare_output(call, 0, x->dtype, rank, sizes);
}

void tn_plan_reduction_loops(const tenon_call *call, tn_loop *outputs, tn_loop *terms) {
  const tn_reduction_plan *plan = call->plan;
  tenon_tensor kept = *call->inputs[0], reduced = kept, y = kept;
  int64_t stride = 1;
  for (int i = kept.rank - 1; i >= 0; i--) {
    (plan->is_reduced[i] ? &kept : &reduced)->shape[i] = 1;
    y.shape[i] = kept.shape[i];
    y.strides[i] = stride;
    stride *= y.shape[i];
  }
  *outputs = tn_plan_loop(&kept, &y, NULL, NULL);
  *terms = tn_plan_loop(&reduced, NULL, NULL, NULL);
}

static const tenon_reduce_options defaults = TENON_REDUCE_DEFAULTS;

#define DEFINE_OP(op, text, ...)                                                       \
  const tenon_op tn_##op##_op = {                                                      \
      .struct_size = sizeof(tenon_op),                                                 \
      .name = #op,                                                                     \
      .summary = text,                                                                 \
      .inputs = {{"x", TENON_ARG_ANY_STRIDES}},                                        \
      .outputs = {{"y", 0}},                                                           \
      .attributes = {TENON_ATTRIBUTE(tenon_reduce_options, dims, TENON_ATTR_INTS),     \
                     TENON_ATTRIBUTE(tenon_reduce_options, keepdim, TENON_ATTR_BOOL)}, \
      .default_options = &defaults,                                                    \
      .shape = shape,                                                                  \
      .cpu = tn_##op##_cpu,                                                            \
      .cuda = TN_CUDA_KERNEL(tn_##op##_cuda),                                          \
  };                                                                                   \
  tenon_status tenon_##op(tenon_request *request, const tenon_tensor *x,               \
                          const tenon_reduce_options *options, tenon_tensor *y) {      \
    return tenon_op_call(request, &tn_##op##_op, &x, 1, options, &y, 1);               \
  }

TENON_REDUCTION_OPS(DEFINE_OP)

#include "ops/topk/topk.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_topk_options *options = call->options;
  tn_axis *axis = call->plan;
  TENON_TRY(tn_find_axis(x, options->dim, axis));
  TENON_REQUIRE(x->rank > 0 && options->k >= 0 && options->k <= axis->length,
                "k is %" PRId64 ", but must be from 0 to the size of dim %d of x %s", options->k,
                axis->dim, TN_SHAPE_OF(x));
  tenon_tensor result = *x;
  result.shape[axis->dim] = options->k;
  TENON_TRY(tenon_call_declare_output(call, 1, TENON_INT64, x->rank, result.shape));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, result.shape);
}

const tenon_op tn_topk_op = {
    .struct_size = sizeof(tenon_op),
    .name = "topk",
    .summary = "The greatest or least elements along one dimension, in order.",
    .inputs = {{"x", 0}},
    .outputs = {{"values", 0}, {"indices", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_topk_options, k, TENON_ATTR_INT),
                   TENON_ATTRIBUTE(tenon_topk_options, dim, TENON_ATTR_INT),
                   TENON_ATTRIBUTE(tenon_topk_options, largest, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_topk_options)TENON_TOPK_DEFAULTS,
    .shape = shape,
    .cpu = tn_topk_cpu,
    .cuda = TN_CUDA_KERNEL(tn_topk_cuda),
};

tenon_status tenon_topk(tenon_request *request, const tenon_tensor *x,
                        const tenon_topk_options *options, tenon_tensor *values,
                        tenon_tensor *indices) {
  return tenon_op_call(request, &tn_topk_op, &x, 1, options, (tenon_tensor *[]){values, indices},
                       2);
}

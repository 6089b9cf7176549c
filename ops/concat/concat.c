// One copy for each part, into its slice of the output.
#include "ops/common/op_support.h"
#include "tenon/index_ops.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *first = call->inputs[0];
  tn_axis *axis = call->plan;
  TENON_REQUIRE(first->rank > 0, "parts[0] has rank 0, but must have a dimension");
  TENON_TRY(tn_find_axis(first, ((const tn_dim_options *)call->options)->dim, axis));
  tenon_tensor like = *first;
  int64_t total = 0;
  for (int i = 0; i < call->input_count; i++) {
    const tenon_tensor *part = call->inputs[i];
    if (part->rank == first->rank) like.shape[axis->dim] = part->shape[axis->dim];
    TENON_TRY(tenon_call_require_dtype(call, i, first->dtype));
    TENON_TRY(tenon_call_require_shape(call, i, like.rank, like.shape));
    TENON_REQUIRE(!__builtin_add_overflow(total, like.shape[axis->dim], &total),
                  "the parts' length overflows");
  }
  like.shape[axis->dim] = total;
  return tenon_call_declare_output(call, 0, like.dtype, like.rank, like.shape);
}

static tenon_status run(tenon_call *call) {
  const int dim = ((const tn_axis *)call->plan)->dim;
  for (int64_t i = 0, start = 0; i < call->input_count; start += call->inputs[i++]->shape[dim]) {
    TENON_SCOPED tenon_tensor slice = {0};
    TENON_TRY(tenon_tensor_slice(call->outputs[0], dim, start, start + call->inputs[i]->shape[dim],
                                 1, &slice));
    TENON_TRY(tenon_copy(call->request, call->inputs[i], &slice));
  }
  return TENON_OK;
}

const tenon_op tn_concat_op = {
    .struct_size = sizeof(tenon_op),
    .name = "concat",
    .summary = "Joins tensors along one dimension.",
    .inputs = {{"parts", TENON_ARG_ANY_STRIDES | TENON_ARG_VARIADIC}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES}},
    .attributes = {TENON_ATTRIBUTE(tn_dim_options, dim, TENON_ATTR_INT)},
    .default_options = &(const tn_dim_options){sizeof(tn_dim_options), 0},
    .shape = shape,
    .cpu = run,
    .cuda = TN_CUDA_KERNEL(run),
};

tenon_status tenon_concat(tenon_request *request, const tenon_tensor *const *parts, int count,
                          int64_t dim, tenon_tensor *out) {
  const tn_dim_options options = {sizeof options, dim};
  return tenon_op_call(request, &tn_concat_op, parts, count, &options, &out, 1);
}

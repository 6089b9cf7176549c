#include "ops/argmax/argmax.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tn_dim_options *options = call->options;
  tn_axis *axis = call->plan;
  TENON_TRY(tn_find_axis(x, options->dim, axis));
  TENON_REQUIRE(axis->length > 0, "x has shape %s, but dim %d must not be empty", TN_SHAPE_OF(x),
                axis->dim);
  int64_t sizes[TENON_MAX_RANK];
  int rank = 0;
  for (int i = 0; i < x->rank; i++) {
    if (i != axis->dim) sizes[rank++] = x->shape[i];
  }
  return tenon_call_declare_output(call, 0, TENON_INT64, rank, sizes);
}

const tenon_op tn_argmax_op = {
    .struct_size = sizeof(tenon_op),
    .name = "argmax",
    .summary = "Finds the first maximum along one dimension.",
    .inputs = {{"x", 0}},
    .outputs = {{"indices", 0}},
    .attributes = {TENON_ATTRIBUTE(tn_dim_options, dim, TENON_ATTR_INT)},
    .default_options = &(const tn_dim_options){sizeof(tn_dim_options), -1},
    .shape = shape,
    .cpu = tn_argmax_cpu,
    .cuda = TN_CUDA_KERNEL(tn_argmax_cuda),
};

tenon_status tenon_argmax(tenon_request *request, const tenon_tensor *x, int64_t dim,
                          tenon_tensor *indices) {
  const tn_dim_options options = {sizeof options, dim};
  return tenon_op_call(request, &tn_argmax_op, &x, 1, &options, &indices, 1);
}

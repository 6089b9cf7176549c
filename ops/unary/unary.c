#include "ops/unary/unary.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const tenon_layout layout = tn_natural_layout(x);
  TENON_TRY(tn_require_float(call, 0));
  tenon_call_set_input_layout(call, 0, layout);
  tenon_call_set_output_layout(call, 0, layout);
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

#define DEFINE_OP(op, text, ...)                                                            \
  const tenon_op tn_##op##_op = {                                                           \
      .struct_size = sizeof(tenon_op),                                                      \
      .name = #op,                                                                          \
      .summary = text,                                                                      \
      .inputs = {{"x", TENON_ARG_IN_PLACE}},                                                \
      .outputs = {{"y", 0}},                                                                \
      .shape = shape,                                                                       \
      .cpu = tn_##op##_cpu,                                                                 \
      .cuda = TN_CUDA_KERNEL(tn_##op##_cuda),                                               \
  };                                                                                        \
  tenon_status tenon_##op(tenon_request *request, const tenon_tensor *x, tenon_tensor *y) { \
    return tenon_op_call(request, &tn_##op##_op, &x, 1, NULL, &y, 1);                       \
  }

TENON_UNARY_OPS(DEFINE_OP)

// The epilogue as a pass of its own.
#include <stdio.h>

#include "ops/gemm/gemm.h"

const char *const tn_activation_names[] = {"none", "relu", "gelu", "gelu_tanh", "relu6", NULL};

tenon_status tn_declare_result(tenon_call *call, tenon_epilogue epilogue, int rank,
                               const int64_t *shape) {
  const tenon_tensor *residual = call->inputs[TN_GEMM_RESIDUAL];
  const tenon_dtype dtype = call->inputs[TN_GEMM_X]->dtype;
  for (int i = TN_GEMM_WEIGHT; i <= TN_GEMM_RESIDUAL; i++)
    TENON_TRY(tenon_call_require_dtype(call, i, dtype));
  if (epilogue.activation) TENON_TRY(tn_require_float(call, TN_GEMM_X));
  int widest = rank;
  int64_t sizes[TENON_MAX_RANK];
  for (int i = 0; i < rank; i++) sizes[i] = shape[i];
  TENON_REQUIRE(!residual || tn_broadcast_with(residual, 0, &widest, sizes),
                "residual has shape %s, which does not broadcast with the product's %s",
                TN_SHAPE_OF(residual), tenon_format_shape(rank, shape).text);
  return tenon_call_declare_output(call, 0, dtype, widest, sizes);
}

bool tn_fits_output(const tenon_call *call, int rank, const int64_t *shape) {
  const tenon_tensor *y = call->outputs[0], *residual = call->inputs[TN_GEMM_RESIDUAL];
  bool fits = y->rank == rank && !(residual && residual->data == y->data);
  for (int i = 0; fits && i < rank; i++) fits = y->shape[i] == shape[i];
  return fits;
}

tenon_status tn_lay_out_residual(const tenon_call *call, tenon_tensor *out) {
  const tenon_tensor *y = call->outputs[0], *residual = call->inputs[TN_GEMM_RESIDUAL];
  if (!residual) return TENON_OK;
  TENON_SCOPED tenon_tensor whole = {0};
  TENON_TRY(tenon_tensor_broadcast(residual, y->rank, y->shape, &whole));
  bool lies_so = (uintptr_t)whole.data % TN_VECTOR_BYTES == 0;
  for (int i = 0; i < y->rank; i++)
    lies_so &= y->shape[i] == 1 || whole.strides[i] == y->strides[i];
  if (lies_so) return tenon_tensor_reshape(&whole, y->rank, y->shape, out);
  TENON_TRY(tenon_tensor_empty(call->request, y->dtype, y->rank, y->shape, out));
  TENON_TRY(tenon_tensor_as_strided(out, 0, y->rank, y->shape, y->strides, out));
  return tenon_copy(call->request, &whole, out);
}

// For float64 and integers. `sum` is the caller's to overwrite.
static tenon_status finish_op_by_op(tenon_request *request, tenon_tensor sum,
                                    const tenon_tensor *bias, const tenon_tensor *residual,
                                    tenon_activation activation, tenon_tensor *y) {
  if (bias) TENON_TRY(tenon_add(request, &sum, bias, &sum));
  TENON_TRY(residual ? tenon_add(request, &sum, residual, y) : tenon_copy(request, &sum, y));
  switch (activation) {
    case TENON_ACTIVATION_RELU: return tenon_relu(request, y, y);
    case TENON_ACTIVATION_RELU6: return tenon_relu6(request, y, y);
    case TENON_ACTIVATION_GELU: return tenon_gelu(request, y, y);
    case TENON_ACTIVATION_GELU_TANH: return tenon_gelu_tanh(request, y, y);
    default: return TENON_OK;
  }
}

tenon_status tn_finish_product(const tenon_call *call, const tenon_tensor *product,
                               const tenon_tensor *bias, tenon_epilogue epilogue) {
  const tenon_tensor *residual = call->inputs[TN_GEMM_RESIDUAL];
  tenon_tensor y = *call->outputs[0];
  const bool checks_range = epilogue.check_range && y.dtype == TENON_FLOAT16;
  if (!bias && !residual && !epilogue.activation && !checks_range && product->data == y.data)
    return TENON_OK;
  if (!tn_is_narrow_float(y.dtype))
    return finish_op_by_op(call->request, *product, bias, residual, epilogue.activation, &y);
  char program[32];
  snprintf(program, sizeof program, "a %s %s %s", bias || residual ? "b add" : "",
           bias && residual ? "c add" : "",
           epilogue.activation ? tn_activation_names[epilogue.activation] : "");
  const tenon_pointwise_options options = {sizeof options, program, {0}, y.dtype, checks_range};
  return tenon_pointwise(call->request, product, bias ? bias : residual, bias ? residual : NULL,
                         &options, &y);
}

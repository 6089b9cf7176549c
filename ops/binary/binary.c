#include "ops/binary/binary.h"

static tenon_status broadcast(tenon_call *call, tenon_dtype result) {
  const tenon_tensor *a = call->inputs[0], *b = call->inputs[1];
  TENON_TRY(tenon_call_require_dtype(call, 1, a->dtype));
  int rank = 0;
  int64_t sizes[TENON_MAX_RANK];
  TENON_REQUIRE(tn_broadcast_with(a, 0, &rank, sizes) && tn_broadcast_with(b, 0, &rank, sizes),
                "a %s and b %s do not broadcast", TN_SHAPE_OF(a), TN_SHAPE_OF(b));
  const tenon_tensor *larger = tenon_tensor_count(b) > tenon_tensor_count(a) ? b : a;
  if (larger->rank == rank) tenon_call_set_output_layout(call, 0, tn_natural_layout(larger));
  return tenon_call_declare_output(call, 0, result, rank, sizes);
}

static tenon_status arithmetic(tenon_call *call) { return broadcast(call, call->inputs[0]->dtype); }
static tenon_status comparison(tenon_call *call) { return broadcast(call, TENON_BOOL); }

static tenon_status bitwise(tenon_call *call) {
  const tenon_dtype dtype = call->inputs[0]->dtype;
  TENON_REQUIRE(!tn_is_float(dtype), "a has dtype %s, but must be bool or an integer",
                tenon_dtype_name(dtype));
  return arithmetic(call);
}

enum { OPERAND = TENON_ARG_ANY_STRIDES | TENON_ARG_IN_PLACE };

#define DEFINE_OP(op, text, shape_function)                                                     \
  const tenon_op tn_##op##_op = {                                                               \
      .struct_size = sizeof(tenon_op),                                                          \
      .name = #op,                                                                              \
      .summary = text,                                                                          \
      .inputs = {{"a", OPERAND}, {"b", OPERAND}},                                               \
      .outputs = {{"out", 0}},                                                                  \
      .shape = shape_function,                                                                  \
      .cpu = tn_##op##_cpu,                                                                     \
      .cuda = TN_CUDA_KERNEL(tn_##op##_cuda),                                                   \
  };                                                                                            \
  tenon_status tenon_##op(tenon_request *request, const tenon_tensor *a, const tenon_tensor *b, \
                          tenon_tensor *out) {                                                  \
    return tenon_op_call(request, &tn_##op##_op, (const tenon_tensor *[]){a, b}, 2, NULL, &out, \
                         1);                                                                    \
  }

#define DEFINE_ARITHMETIC(op, text, ...) DEFINE_OP(op, text, arithmetic)
#define DEFINE_BITWISE(op, text, ...) DEFINE_OP(op, text, bitwise)
#define DEFINE_COMPARISON(op, text, ...) DEFINE_OP(op, text, comparison)

TENON_BINARY_OPS(DEFINE_ARITHMETIC)
TENON_BITWISE_OPS(DEFINE_BITWISE)
TENON_COMPARISON_OPS(DEFINE_COMPARISON)

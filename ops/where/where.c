#include "ops/where/where.h"

#include "tenon/index_ops.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *const *in = call->inputs;
  TENON_TRY(tenon_call_require_dtype(call, 0, TENON_BOOL));
  TENON_TRY(tenon_call_require_dtype(call, 2, in[1]->dtype));
  int rank = 0;
  int64_t sizes[TENON_MAX_RANK];
  for (int i = 0; i < 3; i++) {
    TENON_REQUIRE(tn_broadcast_with(in[i], 0, &rank, sizes),
                  "condition %s, a %s and b %s do not broadcast", TN_SHAPE_OF(in[0]),
                  TN_SHAPE_OF(in[1]), TN_SHAPE_OF(in[2]));
  }
  return tenon_call_declare_output(call, 0, in[1]->dtype, rank, sizes);
}

enum { OPERAND = TENON_ARG_ANY_STRIDES | TENON_ARG_IN_PLACE };

const tenon_op tn_where_op = {
    .struct_size = sizeof(tenon_op),
    .name = "where",
    .summary = "a where the condition holds, and otherwise b.",
    .inputs = {{"condition", OPERAND}, {"a", OPERAND}, {"b", OPERAND}},
    .outputs = {{"out", 0}},
    .shape = shape,
    .cpu = tn_where_cpu,
    .cuda = TN_CUDA_KERNEL(tn_where_cuda),
};

tenon_status tenon_where(tenon_request *request, const tenon_tensor *condition,
                         const tenon_tensor *a, const tenon_tensor *b, tenon_tensor *out) {
  return tenon_op_call(request, &tn_where_op, (const tenon_tensor *[]){condition, a, b}, 3, NULL,
                       &out, 1);
}

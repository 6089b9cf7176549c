#include "ops/sgemm/sgemm.h"

#include <float.h>
#include <math.h>

static tenon_status check_scale(const char *name, double value) {
  TENON_REQUIRE(!isfinite(value) || fabs(value) <= FLT_MAX, "%s is %g, which overflows float32",
                name, value);
  return TENON_OK;
}

static tenon_status shape(tenon_call *call) {
  const tenon_sgemm_options *options = call->options;
  const tenon_tensor *a = call->inputs[TN_SGEMM_A], *b = call->inputs[TN_SGEMM_B];
  for (int i = TN_SGEMM_A; i <= TN_SGEMM_C; i++) {
    TENON_TRY(tenon_call_require_dtype(call, i, TENON_FLOAT32));
    TENON_REQUIRE(i == TN_SGEMM_C || call->inputs[i]->rank >= 2,
                  "%s has shape %s, but must have rank 2 or more", call->op->inputs[i].name,
                  TN_SHAPE_OF(call->inputs[i]));
  }
  TENON_TRY(check_scale("alpha", options->alpha));
  TENON_TRY(check_scale("beta", options->beta));
  const int64_t k = tn_matrix_size(a, options->trans_a, 1);
  TENON_REQUIRE(k == tn_matrix_size(b, options->trans_b, 0),
                "the inner sizes must match, but a %s gives %" PRId64 " and b %s gives %" PRId64,
                TN_SHAPE_OF(a), k, TN_SHAPE_OF(b), tn_matrix_size(b, options->trans_b, 0));

  int rank = 0;
  int64_t sizes[TENON_MAX_RANK];
  TENON_REQUIRE(tn_broadcast_with(a, 2, &rank, sizes) && tn_broadcast_with(b, 2, &rank, sizes),
                "the batch dimensions of a %s and b %s do not broadcast", TN_SHAPE_OF(a),
                TN_SHAPE_OF(b));
  sizes[rank - 2] = tn_matrix_size(a, options->trans_a, 0);
  sizes[rank - 1] = tn_matrix_size(b, options->trans_b, 1);
  TENON_TRY(tn_require_broadcast(call, TN_SGEMM_C, rank, sizes));
  return tenon_call_declare_output(call, 0, TENON_FLOAT32, rank, sizes);
}

tenon_status tn_sgemm_cpu(tenon_call *call) { return tn_sgemm_with(call, tenon_call_gemm); }

const tenon_op tn_sgemm_op = {
    .struct_size = sizeof(tenon_op),
    .name = "sgemm",
    .summary = "alpha * a * b + beta * c, for float32 matrices or batches of them.",
    .inputs = {{"a", TENON_ARG_ANY_STRIDES},
               {"b", TENON_ARG_ANY_STRIDES},
               {"c", TENON_ARG_ANY_STRIDES | TENON_ARG_OPTIONAL | TENON_ARG_IN_PLACE}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES}},
    .attributes = {TENON_ATTRIBUTE(tenon_sgemm_options, alpha, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_sgemm_options, beta, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_sgemm_options, trans_a, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_sgemm_options, trans_b, TENON_ATTR_BOOL),
                   TENON_CHOICE_ATTRIBUTE(tenon_sgemm_options, precision, tn_precision_names)},
    .default_options = &(const tenon_sgemm_options)TENON_SGEMM_DEFAULTS,
    .shape = shape,
    .cpu = tn_sgemm_cpu,
    .cuda = TN_CUDA_KERNEL(tn_sgemm_cuda),
};

tenon_status tenon_sgemm(tenon_request *request, const tenon_tensor *a, const tenon_tensor *b,
                         const tenon_tensor *c, const tenon_sgemm_options *options,
                         tenon_tensor *out) {
  return tenon_op_call(request, &tn_sgemm_op, (const tenon_tensor *[]){a, b, c}, 3, options, &out,
                       1);
}

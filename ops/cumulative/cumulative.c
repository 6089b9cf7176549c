#include "ops/cumulative/cumulative.h"

TN_DEFINE_EACH(tn_total_chunk, tn_scan)
TN_DEFINE_EACH(tn_scan_chunk, tn_scan)

extern const tenon_op tn_cumsum_op;

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  tn_scan *s = call->plan;
  *s = (tn_scan){.dtype = x->dtype,
                 .join = call->op == &tn_cumsum_op ? TENON_JOIN_ADD : TENON_JOIN_MUL};
  TENON_TRY(tn_find_axis(x, ((const tn_dim_options *)call->options)->dim, &s->axis));
  s->chunk_length = tn_chunk_length(s->axis.length);
  s->chunks = tn_max(tn_ceil_div(s->axis.length, s->chunk_length), 1);
  TENON_TRY(tenon_call_declare_workspace(call, s->axis.outer * (s->chunks - 1) * s->axis.inner,
                                         sizeof(tn_number)));
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status run(tenon_call *call) {
  tn_scan *s = call->plan;
  if (s->axis.length == 0) return TENON_OK;
  s->x = call->inputs[0]->data;
  s->y = call->outputs[0]->data;
  s->totals = call->workspace;
  const int64_t outer = s->axis.outer, inner = s->axis.inner;
  TENON_TRY(TN_EACH(call, tn_total_chunk, s, outer, s->chunks - 1, inner, s->chunk_length));
  return TN_EACH(call, tn_scan_chunk, s, outer, s->chunks, inner, s->chunk_length);
}

static const tn_dim_options defaults = {sizeof defaults, -1};

#define DEFINE_OP(op, text)                                                           \
  const tenon_op tn_##op##_op = {                                                     \
      .struct_size = sizeof(tenon_op),                                                \
      .name = #op,                                                                    \
      .summary = text,                                                                \
      .inputs = {{"x", TENON_ARG_IN_PLACE}},                                          \
      .outputs = {{"y", 0}},                                                          \
      .attributes = {TENON_ATTRIBUTE(tn_dim_options, dim, TENON_ATTR_INT)},           \
      .default_options = &defaults,                                                   \
      .shape = shape,                                                                 \
      .cpu = run,                                                                     \
      .cuda = TN_CUDA_KERNEL(run),                                                    \
  };                                                                                  \
  tenon_status tenon_##op(tenon_request *request, const tenon_tensor *x, int64_t dim, \
                          tenon_tensor *y) {                                          \
    const tn_dim_options options = {sizeof options, dim};                             \
    return tenon_op_call(request, &tn_##op##_op, &x, 1, &options, &y, 1);             \
  }

DEFINE_OP(cumsum, "The running sum along one dimension.")
DEFINE_OP(cumprod, "The running product along one dimension.")

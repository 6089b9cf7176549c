#include "ops/reduction/reduction_integers.h"

TN_DEFINE_EACH(tn_join_terms, tn_integer_reduction)
TN_DEFINE_EACH(tn_join_chunks, tn_integer_reduction)

static uint64_t identity_of(tenon_join join, tenon_dtype dtype) {
  const bool is_signed = dtype >= TENON_INT8;
  const uint64_t greatest =
      dtype == TENON_BOOL ? 1 : UINT64_MAX >> (64 - 8 * tn_size_of(dtype) + is_signed);
  return join == TENON_JOIN_MIN                ? greatest
         : join == TENON_JOIN_MAX && is_signed ? ~greatest
                                               : join == TENON_JOIN_MUL;
}

tenon_status tn_reduce_integers(tenon_call *call) {
  const tn_reduction_plan *plan = call->plan;
  const tenon_tensor *x = call->inputs[0];
  if (plan->outputs == 0) return TENON_OK;
  tn_integer_reduction r = {.dtype = x->dtype,
                            .join = plan->join,
                            .identity.bits = identity_of(plan->join, x->dtype),
                            .term_count = plan->terms,
                            .chunk_length = tn_chunk_length(plan->terms),
                            .x = x->data,
                            .y = call->outputs[0]->data};
  r.chunks = tn_ceil_div(r.term_count, r.chunk_length);
  tn_plan_reduction_loops(call, &r.outputs, &r.terms);
  TENON_TRY(
      tenon_call_scratch(call, plan->outputs * r.chunks, sizeof(tn_number), (void **)&r.totals));
  TENON_TRY(TN_EACH(call, tn_join_terms, &r, plan->outputs, r.chunks, 1, r.chunk_length));
  return TN_EACH(call, tn_join_chunks, &r, plan->outputs, 1, 1, r.chunks);
}

#include "ops/first_occurrence/first_occurrence.h"

#include "tenon/index_ops.h"

static tenon_status shape(tenon_call *call) {
  const int64_t count = ((const tn_count_options *)call->options)->count;
  TENON_TRY(tenon_call_require_dtype(call, 0, TENON_INT64));
  TENON_REQUIRE(count >= 0, "count is %" PRId64 ", but must be 0 or more", count);
  return tenon_call_declare_output(call, 0, TENON_INT64, 1, &count);
}

tenon_status tn_first_occurrence_cpu(tenon_call *call) {
  const int64_t *ids = call->inputs[0]->data, count = call->outputs[0]->shape[0];
  int64_t *firsts = call->outputs[0]->data;
  for (int64_t id = 0; id < count; id++) firsts[id] = -1;
  for (int64_t i = tenon_tensor_count(call->inputs[0]) - 1; i >= 0; i--) {
    const int64_t id = ids[i];
    TENON_REQUIRE(id >= 0 && id < count, TN_BAD_ID, (long long)id, (long long)count - 1);
    firsts[id] = i;
  }
  return TENON_OK;
}

const tenon_op tn_first_occurrence_op = {
    .struct_size = sizeof(tenon_op),
    .name = "first_occurrence",
    .summary = "Where each id first occurs.",
    .inputs = {{"ids", 0}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_ATTRIBUTE(tn_count_options, count, TENON_ATTR_INT)},
    .default_options = &(const tn_count_options){sizeof(tn_count_options), 0},
    .shape = shape,
    .cpu = tn_first_occurrence_cpu,
    .cuda = TN_CUDA_KERNEL(tn_first_occurrence_cuda),
};

tenon_status tenon_first_occurrence(tenon_request *request, const tenon_tensor *ids, int64_t count,
                                    tenon_tensor *out) {
  const tn_count_options options = {sizeof options, count};
  return tenon_op_call(request, &tn_first_occurrence_op, &ids, 1, &options, &out, 1);
}

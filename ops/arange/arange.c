#include "ops/arange/arange.h"

#include "tenon/index_ops.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *start = call->inputs[0], *step = call->inputs[1];
  const int64_t count = ((const tn_count_options *)call->options)->count;
  TENON_TRY(tenon_call_require_dtype(call, 1, start->dtype));
  TENON_REQUIRE(tenon_tensor_count(start) == 1 && tenon_tensor_count(step) == 1,
                "start %s and step %s must each have one element", TN_SHAPE_OF(start),
                TN_SHAPE_OF(step));
  TENON_REQUIRE(count >= 0, "count is %" PRId64 ", but must be 0 or more", count);
  return tenon_call_declare_output(call, 0, start->dtype, 1, &count);
}

tenon_status tn_arange_cpu(tenon_call *call) {
  const tenon_tensor *out = call->outputs[0];
  const size_t size = tenon_dtype_size(out->dtype);
  for (int64_t i = 0; i < out->shape[0]; i++)
    tn_arange_element(out->dtype, size, call->inputs[0]->data, call->inputs[1]->data, out->data, i);
  return TENON_OK;
}

const tenon_op tn_arange_op = {
    .struct_size = sizeof(tenon_op),
    .name = "arange",
    .summary = "Evenly spaced numbers.",
    .inputs = {{"start", 0}, {"step", 0}},
    .outputs = {{"out", 0}},
    .attributes = {TENON_ATTRIBUTE(tn_count_options, count, TENON_ATTR_INT)},
    .default_options = &(const tn_count_options){sizeof(tn_count_options), 0},
    .shape = shape,
    .cpu = tn_arange_cpu,
    .cuda = TN_CUDA_KERNEL(tn_arange_cuda),
};

tenon_status tenon_arange(tenon_request *request, const tenon_tensor *start,
                          const tenon_tensor *step, int64_t count, tenon_tensor *out) {
  const tn_count_options options = {sizeof options, count};
  return tenon_op_call(request, &tn_arange_op, (const tenon_tensor *[]){start, step}, 2, &options,
                       &out, 1);
}

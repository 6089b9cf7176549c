// Outputs whose length only the kernel learns.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

tenon_status tenon_call_reserve_output(tenon_call *call, int index, int64_t most, void **out) {
  tn_frame *frame = tn_frame_of(call);
  tn_slot *output = index >= 0 && index < call->output_count ? &frame->outputs[index] : NULL;
  TENON_REQUIRE(frame->length_unknown && output && output->is_used && !output->is_allocated,
                "output %d can be reserved only once, while the length is unknown", index);
  tenon_tensor reserved = output->own;
  const int dim = tn_data_dependent_dim(&reserved);
  if (dim >= 0) reserved.shape[dim] = most;
  TENON_TRY(tn_request_allocate(call->request, TENON_LAYOUT_CONTIGUOUS, &reserved));
  if (dim >= 0) reserved.shape[dim] = TENON_DATA_DEPENDENT;
  output->own = reserved;
  output->is_allocated = true;
  *out = reserved.data;
  return TENON_OK;
}

void tenon_call_cancel_reservations(tenon_call *call) {
  tn_frame *frame = tn_frame_of(call);
  if (!frame->length_unknown) return;
  TN_FOR_EACH_OUTPUT(output, frame) {
    tenon_tensor_release(&output->own);
    output->is_allocated = false;
  }
}

static tenon_status trim_reserved(const tn_frame *frame, tenon_tensor *output) {
  tenon_request *request = frame->call.request;
  size_t bytes;
  TENON_TRY(tn_dense_bytes(output->dtype, output->rank, output->shape, &bytes));
  TENON_REQUIRE(bytes <= output->storage->bytes, "the length is more than was reserved");
  tn_set_dense_strides(output, TENON_LAYOUT_CONTIGUOUS);
  if (request->allocator->shrink(output->storage, bytes)) return TENON_OK;
  tenon_tensor exact = *output;
  TENON_TRY(tn_request_allocate(request, TENON_LAYOUT_CONTIGUOUS, &exact));
  const tenon_status status = tenon_tensor_transfer(request, output, &exact);
  tenon_tensor_release(output);
  *output = exact;
  return status;
}

tenon_status tenon_call_resolve_length(tenon_call *call, int64_t length) {
  tn_frame *frame = tn_frame_of(call);
  TENON_REQUIRE(frame->length_unknown && length >= 0,
                "tenon_call_resolve_length needs a TENON_DATA_DEPENDENT size and a length");
  TENON_TRY(tn_request_submit(call->request));  // The kernel cannot be run again after this.
  TN_FOR_EACH_OUTPUT(output, frame) {
    const int dim = tn_data_dependent_dim(&output->own);
    if (dim < 0) continue;
    output->own.shape[dim] = length;
    if (output->given) TENON_TRY(tn_check_fit(output, dim));
  }
  frame->length_unknown = false;
  // First, so that the other outputs can have what these give up.
  TN_FOR_EACH_OUTPUT(output, frame) {
    if (output->is_allocated) TENON_TRY(trim_reserved(frame, &output->own));
  }
  return tn_stage_outputs(frame);
}

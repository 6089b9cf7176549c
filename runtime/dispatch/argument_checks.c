// Holding the caller's tensors against the op's schema, and against what its shape function
// declared.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

static tenon_status check_given(const tn_frame *frame, const tn_slot *slot) {
  const tenon_tensor *tensor = slot->given;
  // The name is made only for a message.
  if (tn_check_tensor("", tensor) != TENON_OK)
    return tn_check_tensor(tn_name_of(slot).text, tensor);
  const tenon_device device = frame->call.device->device;
  const bool may_be_host = slot->schema->flags & (TENON_ARG_MAY_BE_HOST | TENON_ARG_ANY_DEVICE);
  TENON_REQUIRE(tn_same_device(tensor->device, device) ||
                    (may_be_host && tensor->device.type == TENON_DEVICE_CPU),
                "%s is on device %s, but the request is on %s", tn_name_of(slot).text,
                tn_format_device(tensor->device).text, tn_format_device(device).text);
  return TENON_OK;
}

tenon_status tn_accept_input(tn_frame *frame, tn_slot *input, const tenon_tensor *tensor) {
  TENON_REQUIRE(tensor || input->schema->flags & TENON_ARG_OPTIONAL, "%s is required",
                tn_name_of(input).text);
  if (!tensor) return TENON_OK;
  frame->kernel_inputs[input->index] = input->given = tensor;
  input->is_used = true;
  return check_given(frame, input);
}

static tenon_status check_writable(const tn_slot *slot) {
  const tenon_tensor *tensor = slot->given;
  TENON_REQUIRE(!tensor->storage->read_only, "%s is written, but is read-only",
                tn_name_of(slot).text);
  TENON_REQUIRE(!tn_may_overlap_itself(tensor),
                "%s is written, but its elements overlap each other (strides %s)",
                tn_name_of(slot).text, tenon_format_shape(tensor->rank, tensor->strides).text);
  return TENON_OK;
}

tenon_status tn_check_fit(const tn_slot *output, int flexible_dim) {
  const tenon_tensor *supplied = output->given, *result = &output->own;
  TENON_REQUIRE(supplied->dtype == result->dtype, "output %s has dtype %s, but the result is %s",
                tn_name_of(output).text, tenon_dtype_name(supplied->dtype),
                tenon_dtype_name(result->dtype));
  bool fits = supplied->rank == result->rank;
  for (int i = 0; fits && i < result->rank; i++) {
    fits = i == flexible_dim ? supplied->shape[i] >= result->shape[i]
                             : supplied->shape[i] == result->shape[i];
  }
  TENON_REQUIRE(fits, "output %s has shape %s, but the result has %s", tn_name_of(output).text,
                tenon_format_shape(supplied->rank, supplied->shape).text,
                tenon_format_shape(result->rank, result->shape).text);
  return TENON_OK;
}

static tenon_status check_output(const tn_frame *frame, tn_slot *output) {
  const tenon_tensor *given =
      output->index < frame->given_output_count ? frame->given_outputs[output->index] : NULL;
  TENON_REQUIRE(given, "output %s is NULL; pass a zeroed tensor to have it allocated",
                tn_name_of(output).text);
  if (given->storage) {
    output->given = given;
    TENON_TRY(check_given(frame, output));
    TENON_TRY(tn_check_fit(output, tn_data_dependent_dim(&output->own)));
    TENON_TRY(check_writable(output));
  }
  TN_FOR_EACH_USED(earlier, frame->outputs, output->index) {
    TENON_REQUIRE(frame->given_outputs[earlier->index] != given &&
                      !(output->given && earlier->given && tn_may_overlap(given, earlier->given)),
                  "outputs %s and %s overlap", tn_name_of(earlier).text, tn_name_of(output).text);
  }
  return TENON_OK;
}

static tenon_status check_written_input(const tn_frame *frame, const tn_slot *input) {
  TENON_REQUIRE(input->schema->flags & TENON_ARG_MUTABLE,
                "%s is written, but the schema does not mark it TENON_ARG_MUTABLE",
                tn_name_of(input).text);
  TENON_TRY(check_writable(input));
  TN_FOR_EACH_INPUT(other, frame) {
    TENON_REQUIRE(other == input || !tn_may_overlap(input->given, other->given),
                  "%s is written, but overlaps %s", tn_name_of(input).text, tn_name_of(other).text);
  }
  TN_FOR_EACH_OUTPUT(output, frame) {
    TENON_REQUIRE(!output->given || !tn_may_overlap(input->given, output->given),
                  "%s is written, but overlaps output %s", tn_name_of(input).text,
                  tn_name_of(output).text);
  }
  return TENON_OK;
}

tenon_status tn_check_outputs(const tn_frame *frame) {
  TN_FOR_EACH_OUTPUT(output, frame) { TENON_TRY(check_output(frame, output)); }
  TN_FOR_EACH_INPUT(input, frame) {
    if (input->is_written) TENON_TRY(check_written_input(frame, input));
  }
  return TENON_OK;
}

// The host would read or write such memory once, now, and not in each replay.
static tenon_status check_capturable(const tn_slot *slot) {
  const tenon_tensor *tensor = slot->given;
  if (!tensor || tensor->device.type != TENON_DEVICE_CPU) return TENON_OK;
  if (tensor->storage->pinned && slot->schema->flags & TENON_ARG_ANY_DEVICE) return TENON_OK;
  return TENON_FAIL(
      TENON_INVALID_STATE,
      "%s is in host memory, which cannot be captured; pass it as one of the graph's own",
      tn_name_of(slot).text);
}

tenon_status tn_check_capturable(const tn_frame *frame) {
  const tenon_call *call = &frame->call;
  if (frame->length_unknown)
    return tn_refuse_in_capture(call->request, "the wait for its result's length");
  if (frame->forbids_capture) return tn_refuse_in_capture(call->request, "this op");
  if (!call->stream) return TENON_OK;
  TN_FOR_EACH_INPUT(input, frame) { TENON_TRY(check_capturable(input)); }
  TN_FOR_EACH_OUTPUT(output, frame) { TENON_TRY(check_capturable(output)); }
  return TENON_OK;
}

// Turning the caller's tensors into the ones that a kernel asked for, and back.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

static tenon_status copy(const tn_frame *frame, const tenon_tensor *from, const tenon_tensor *to) {
  tenon_tensor target = *to;
  return tn_request_copy(frame->call.request, from, &target);
}

static bool suits_kernel(const tn_frame *frame, const tn_slot *slot, const tenon_tensor *tensor) {
  const uint32_t flags = slot->schema->flags;
  return (flags & TENON_ARG_ANY_DEVICE || tensor->device.type == frame->call.device->device.type) &&
         (flags & TENON_ARG_ANY_STRIDES || tenon_tensor_has_layout(tensor, slot->layout));
}

static tenon_status allocate(const tn_frame *frame, tn_slot *slot) {
  TENON_TRY(tn_request_allocate(frame->call.request, slot->layout, &slot->own));
  slot->is_allocated = true;
  return TENON_OK;
}

tenon_status tn_follow_input_writers(const tn_frame *frame) {
  tenon_request *request = frame->call.request;
  TN_FOR_EACH_INPUT(input, frame) {
    tenon_storage *storage = input->given->storage;
    TENON_TRY(tn_request_follow_writer(request, storage));
    const bool is_read_by_the_host =
        storage->pinned && input->schema->flags & TENON_ARG_MAY_BE_HOST;
    if (is_read_by_the_host && !request->capture && tn_has_other_writer(storage, NULL)) {
      TENON_TRY(tn_request_submit(request));
      TENON_TRY(tn_follow_writer(storage, request->device->target, NULL));
    }
  }
  return TENON_OK;
}

tenon_status tn_stage_inputs(tn_frame *frame) {
  TN_FOR_EACH_INPUT(input, frame) {
    if (!suits_kernel(frame, input, input->given)) {
      input->own = *input->given;
      TENON_TRY(allocate(frame, input));
      frame->kernel_inputs[input->index] = &input->own;
      TENON_TRY(copy(frame, input->given, &input->own));
    }
    tn_request_note_use(frame->call.request, frame->kernel_inputs[input->index]);
  }
  return TENON_OK;
}

static bool would_overwrite_an_input(const tn_frame *frame, int index, const tenon_tensor *output) {
  TN_FOR_EACH_INPUT(input, frame) {
    const bool in_place = index == 0 && input->schema->flags & TENON_ARG_IN_PLACE &&
                          tn_same_elements(input->given, output);
    if (!input->is_allocated && !in_place && tn_may_overlap(input->given, output)) return true;
  }
  return false;
}

// The part of a supplied output that the result fills.
static tenon_tensor narrowed(const tn_slot *output) {
  tenon_tensor view = *output->given;
  for (int i = 0; i < view.rank; i++) view.shape[i] = output->own.shape[i];
  return view;
}

static tenon_status stage_output(const tn_frame *frame, tn_slot *output) {
  if (!output->given) return allocate(frame, output);
  const tenon_tensor view = narrowed(output);
  if (!suits_kernel(frame, output, &view) ||
      would_overwrite_an_input(frame, output->index, &view)) {
    return allocate(frame, output);
  }
  output->own = view;
  return tn_request_follow_writer(frame->call.request, view.storage);
}

tenon_status tn_stage_outputs(tn_frame *frame) {
  TN_FOR_EACH_OUTPUT(output, frame) {
    const bool was_reserved = output->is_allocated;
    if (!was_reserved) TENON_TRY(stage_output(frame, output));
    tn_request_note_use(frame->call.request, &output->own);
    frame->kernel_outputs[output->index] = &output->own;
  }
  return TENON_OK;
}

tenon_status tn_deliver_results(tn_frame *frame) {
  TENON_REQUIRE(!frame->length_unknown, "the kernel did not call tenon_call_resolve_length");
  TN_FOR_EACH_INPUT(input, frame) {
    if (input->is_written && input->is_allocated) TENON_TRY(copy(frame, &input->own, input->given));
  }
  TN_FOR_EACH_OUTPUT(output, frame) {
    if (!output->given || !output->is_allocated) continue;
    const tenon_tensor view = narrowed(output);
    TENON_TRY(copy(frame, &output->own, &view));
  }
  // Nothing can fail from here on, so the caller gets all of the outputs or none.
  TN_FOR_EACH_INPUT(input, frame) {
    if (input->is_written)
      tn_request_note_write(frame->call.request, frame->kernel_inputs[input->index]);
  }
  TN_FOR_EACH_OUTPUT(output, frame) {
    tn_request_note_write(frame->call.request, &output->own);
    *frame->given_outputs[output->index] = output->given ? narrowed(output) : output->own;
    if (!output->given) output->is_allocated = false;
  }
  return TENON_OK;
}

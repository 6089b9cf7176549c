// Turning the caller's tensors into the ones that a kernel asked for, and back.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

static tenon_layout layout_of(uint32_t channels_last, uint32_t index) {
  return channels_last >> index & 1 ? TENON_LAYOUT_CHANNELS_LAST : TENON_LAYOUT_CONTIGUOUS;
}

static tenon_status copy(const tn_frame *frame, const tenon_tensor *from, const tenon_tensor *to) {
  tenon_tensor target = *to;
  return tn_request_copy(frame->call.request, from, &target);
}

static bool suits_kernel(const tn_frame *frame, const tenon_tensor *tensor, uint32_t flags,
                         tenon_layout layout) {
  return (flags & TENON_ARG_ANY_DEVICE || tensor->device.type == frame->call.device->device.type) &&
         (flags & TENON_ARG_ANY_STRIDES || tenon_tensor_has_layout(tensor, layout));
}

tenon_status tn_follow_input_writers(const tn_frame *frame) {
  tenon_request *request = frame->call.request;
  TN_FOR_EACH_BIT(i, frame->present_inputs) {
    tenon_storage *storage = frame->given_inputs[i]->storage;
    TENON_TRY(tn_request_follow_writer(request, storage));
    const bool is_read_by_the_host =
        storage->pinned && frame->call.op->inputs[i].flags & TENON_ARG_MAY_BE_HOST;
    if (is_read_by_the_host && !request->capture && tn_has_other_writer(storage, NULL)) {
      TENON_TRY(tn_request_submit(request));
      TENON_TRY(tn_follow_writer(storage, request->device->target, NULL));
    }
  }
  return TENON_OK;
}

tenon_status tn_prepare_inputs(tn_frame *frame) {
  TN_FOR_EACH_BIT(i, frame->present_inputs) {
    const tenon_tensor *given = frame->given_inputs[i];
    const tenon_layout layout = layout_of(frame->channels_last_inputs, i);
    if (!suits_kernel(frame, given, frame->call.op->inputs[i].flags, layout)) {
      tenon_tensor *temporary = &frame->input_copies[i];
      *temporary = *given;
      TENON_TRY(tn_request_allocate(frame->call.request, layout, temporary));
      frame->copied_inputs |= 1U << i;
      frame->call.inputs[i] = temporary;
      TENON_TRY(copy(frame, given, temporary));
    }
    tn_request_note_use(frame->call.request, frame->call.inputs[i]);
  }
  return TENON_OK;
}

static bool would_overwrite_an_input(const tn_frame *frame, uint32_t index,
                                     const tenon_tensor *output) {
  TN_FOR_EACH_BIT(i, frame->present_inputs & ~frame->copied_inputs) {
    const tenon_tensor *input = frame->given_inputs[i];
    const bool in_place = index == 0 && frame->call.op->inputs[i].flags & TENON_ARG_IN_PLACE &&
                          tn_same_elements(input, output);
    if (!in_place && tn_may_overlap(input, output)) return true;
  }
  return false;
}

// The part of a supplied output that the result fills.
static tenon_tensor narrowed(const tenon_tensor *supplied, const tenon_tensor *result) {
  tenon_tensor view = *supplied;
  for (int i = 0; i < view.rank; i++) view.shape[i] = result->shape[i];
  return view;
}

static tenon_status prepare_output(tn_frame *frame, uint32_t index) {
  tenon_tensor *output = &frame->outputs[index];
  const tenon_layout layout = layout_of(frame->channels_last_outputs, index);
  const tenon_tensor *supplied = tn_supplied_output(frame, index);
  if (supplied) {
    const tenon_tensor view = narrowed(supplied, output);
    if (suits_kernel(frame, &view, frame->call.op->outputs[index].flags, layout) &&
        !would_overwrite_an_input(frame, index, &view)) {
      *output = view;
      return tn_request_follow_writer(frame->call.request, view.storage);
    }
  }
  TENON_TRY(tn_request_allocate(frame->call.request, layout, output));
  frame->allocated_outputs |= 1U << index;
  return TENON_OK;
}

tenon_status tn_prepare_outputs(tn_frame *frame) {
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
    const bool was_reserved = frame->allocated_outputs >> i & 1;
    if (!was_reserved) TENON_TRY(prepare_output(frame, i));
    tn_request_note_use(frame->call.request, &frame->outputs[i]);
    frame->call.outputs[i] = &frame->outputs[i];
  }
  return TENON_OK;
}

tenon_status tn_deliver_results(tn_frame *frame) {
  TENON_REQUIRE(!frame->length_unknown, "the kernel did not call tenon_call_resolve_length");
  TN_FOR_EACH_BIT(i, frame->written_inputs & frame->copied_inputs) {
    TENON_TRY(copy(frame, &frame->input_copies[i], frame->given_inputs[i]));
  }
  TN_FOR_EACH_BIT(i, frame->allocated_outputs) {
    const tenon_tensor *supplied = tn_supplied_output(frame, i);
    if (!supplied) continue;
    const tenon_tensor view = narrowed(supplied, &frame->outputs[i]);
    TENON_TRY(copy(frame, &frame->outputs[i], &view));
  }
  // Nothing can fail from here on, so the caller gets all of the outputs or none.
  TN_FOR_EACH_BIT(i, frame->written_inputs)
  tn_request_note_write(frame->call.request, frame->call.inputs[i]);
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
    tn_request_note_write(frame->call.request, &frame->outputs[i]);
    tenon_tensor *given = frame->given_outputs[i];
    if (given->storage) {
      *given = narrowed(given, &frame->outputs[i]);
    } else {
      *given = frame->outputs[i];
      frame->allocated_outputs &= ~(1U << i);
    }
  }
  return TENON_OK;
}

void tn_release_scratch(tn_frame *frame) {
  while (frame->scratch) {
    tenon_storage *storage = frame->scratch;
    frame->scratch = storage->next;
    tn_storage_release(storage);
  }
}

void tn_release_temporaries(tn_frame *frame) {
  tn_release_scratch(frame);
  TN_FOR_EACH_BIT(i, frame->copied_inputs) tenon_tensor_release(&frame->input_copies[i]);
  TN_FOR_EACH_BIT(i, frame->allocated_outputs) tenon_tensor_release(&frame->outputs[i]);
}

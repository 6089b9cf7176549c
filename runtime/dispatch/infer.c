// Running an op's shape function alone, on tensors that may have no memory.
#include "runtime/dispatch/frame.h"
#include "runtime/schema/attributes.h"
#include "runtime/tensor/geometry.h"

// Makes the slot's own tensor one that a shape function can measure, but not read.
static tenon_status stand_in(const tn_frame *frame, tn_slot *input, const tenon_tensor *description,
                             tenon_storage *no_memory) {
  size_t bytes;
  TENON_TRY(tn_dense_bytes(description->dtype, description->rank, description->shape, &bytes));
  tenon_tensor *tensor = &input->own;
  *tensor = *description;
  tensor->data = NULL;
  tensor->storage = no_memory;
  if (tensor->device.type == TENON_DEVICE_DEFAULT) tensor->device = frame->call.device->device;
  bool has_strides = false;
  for (int i = 0; i < tensor->rank; i++) has_strides |= tensor->strides[i] != 0;
  if (!has_strides) tn_set_dense_strides(tensor, TENON_LAYOUT_CONTIGUOUS);
  tn_span span;
  return tn_measure_span(tensor, &span);
}

static tenon_status run_shape(tn_frame *frame, const tenon_tensor *const *inputs, int input_count,
                              int output_count, tenon_storage *no_memory) {
  if (!frame->call.op->shape) return TENON_FAIL(TENON_UNSUPPORTED, "has no shape function");
  for (int i = 0; i < frame->call.input_count; i++) {
    tn_slot *slot = &frame->inputs[i];
    const tenon_tensor *input = i < input_count ? inputs[i] : NULL;
    if (input && !input->storage) {
      const tenon_status status = stand_in(frame, slot, input, no_memory);
      if (status != TENON_OK) return tn_in_context(tn_name_of(slot).text, status);
      input = &slot->own;
    }
    TENON_TRY(tn_accept_input(frame, slot, input));
  }
  TENON_TRY(tn_follow_input_writers(frame));
  TENON_TRY(frame->call.op->shape(&frame->call));
  TN_FOR_EACH_OUTPUT(output, frame) {
    TENON_REQUIRE(output->index < output_count, "output_count is %d, which leaves out %s",
                  output_count, tn_name_of(output).text);
  }
  return TENON_OK;
}

tenon_status tenon_op_infer(tenon_request *request, const tenon_op *op,
                            const tenon_tensor *const *inputs, int input_count, const void *options,
                            tenon_tensor *outputs, int output_count, size_t *workspace_bytes) {
  TENON_TRY(tn_check_op_handle(__func__, op));
  TENON_TRY(tn_check_queueing(op->name, request));
  TENON_TRY(tn_check_lists(op, inputs, input_count, outputs, output_count));
  tenon_storage no_memory = {.references = 1};
  tn_frame frame;
  tenon_status status = tn_open_frame(&frame, request, op, options, input_count, output_count);
  if (status == TENON_OK) status = run_shape(&frame, inputs, input_count, output_count, &no_memory);
  if (status == TENON_OK) {
    for (int i = 0; i < output_count; i++) outputs[i] = (tenon_tensor){0};
    TN_FOR_EACH_OUTPUT(output, &frame) {
      output->own.device = frame.call.device->device;
      tn_set_dense_strides(&output->own, output->layout);
      outputs[output->index] = output->own;
    }
    if (workspace_bytes) *workspace_bytes = frame.workspace_bytes;
  }
  tn_close_frame(&frame);
  return tn_in_context(op->name, status);
}

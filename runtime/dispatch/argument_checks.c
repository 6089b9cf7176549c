// Holding the caller's tensors against the op's schema, and against what its shape function
// declared.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

static tenon_status check_argument(const tn_frame *frame, const tenon_argument *argument,
                                   const tenon_tensor *tensor) {
  TENON_TRY(tn_check_tensor(argument->name, tensor));
  const tenon_device device = frame->call.device->device;
  const bool may_be_host = argument->flags & (TENON_ARG_MAY_BE_HOST | TENON_ARG_ANY_DEVICE);
  TENON_REQUIRE(tn_same_device(tensor->device, device) ||
                    (may_be_host && tensor->device.type == TENON_DEVICE_CPU),
                "%s is on device %s, but the request is on %s", argument->name,
                tn_format_device(tensor->device).text, tn_format_device(device).text);
  return TENON_OK;
}

tenon_status tn_accept_inputs(tn_frame *frame, const tenon_tensor *const *inputs, int count) {
  const tenon_argument *schema = frame->call.op->inputs;
  int i = 0;
  for (; i < TENON_MAX_INPUTS && schema[i].name; i++) {
    const tenon_tensor *input = i < count ? inputs[i] : NULL;
    if (!input) {
      TENON_REQUIRE(schema[i].flags & TENON_ARG_OPTIONAL, "%s is required", schema[i].name);
      continue;
    }
    TENON_TRY(check_argument(frame, &schema[i], input));
    frame->call.inputs[i] = frame->given_inputs[i] = input;
    frame->present_inputs |= 1U << i;
  }
  TENON_REQUIRE(count <= i, "takes at most %d inputs, but got %d", i, count);
  return TENON_OK;
}

static tenon_status check_writable(const char *name, const tenon_tensor *tensor) {
  TENON_REQUIRE(!tensor->storage->read_only, "%s is written, but is read-only", name);
  TENON_REQUIRE(!tn_may_overlap_itself(tensor),
                "%s is written, but its elements overlap each other (strides %s)", name,
                tenon_format_shape(tensor->rank, tensor->strides).text);
  return TENON_OK;
}

tenon_status tn_check_fit(const char *name, const tenon_tensor *supplied,
                          const tenon_tensor *result, int flexible_dim) {
  TENON_REQUIRE(supplied->dtype == result->dtype, "output %s has dtype %s, but the result is %s",
                name, tenon_dtype_name(supplied->dtype), tenon_dtype_name(result->dtype));
  bool fits = supplied->rank == result->rank;
  for (int i = 0; fits && i < result->rank; i++) {
    fits = i == flexible_dim ? supplied->shape[i] >= result->shape[i]
                             : supplied->shape[i] == result->shape[i];
  }
  TENON_REQUIRE(fits, "output %s has shape %s, but the result has %s", name,
                tenon_format_shape(supplied->rank, supplied->shape).text,
                tenon_format_shape(result->rank, result->shape).text);
  return TENON_OK;
}

static tenon_status check_output(const tn_frame *frame, uint32_t index) {
  const tenon_op *op = frame->call.op;
  const char *name = op->outputs[index].name;
  TENON_REQUIRE((int)index < frame->given_output_count && frame->given_outputs[index],
                "output %s is NULL; pass a zeroed tensor to have it allocated", name);
  const tenon_tensor *supplied = tn_supplied_output(frame, index);
  if (supplied) {
    const tenon_tensor *declared = &frame->outputs[index];
    TENON_TRY(check_argument(frame, &op->outputs[index], supplied));
    TENON_TRY(tn_check_fit(name, supplied, declared, tn_data_dependent_dim(declared)));
    TENON_TRY(check_writable(name, supplied));
  }
  TN_FOR_EACH_BIT(other, frame->declared_outputs & ((1U << index) - 1)) {
    const tenon_tensor *earlier = frame->given_outputs[other];
    TENON_REQUIRE(earlier != frame->given_outputs[index] &&
                      !(supplied && earlier->storage && tn_may_overlap(supplied, earlier)),
                  "outputs %s and %s overlap", op->outputs[other].name, name);
  }
  return TENON_OK;
}

static tenon_status check_written_input(const tn_frame *frame, uint32_t index) {
  const tenon_op *op = frame->call.op;
  const char *name = op->inputs[index].name;
  const tenon_tensor *written = frame->given_inputs[index];
  TENON_REQUIRE(op->inputs[index].flags & TENON_ARG_MUTABLE,
                "%s is written, but the schema does not mark it TENON_ARG_MUTABLE", name);
  TENON_TRY(check_writable(name, written));
  TN_FOR_EACH_BIT(other, frame->present_inputs & ~(1U << index)) {
    TENON_REQUIRE(!tn_may_overlap(written, frame->given_inputs[other]),
                  "%s is written, but overlaps %s", name, op->inputs[other].name);
  }
  TN_FOR_EACH_BIT(output, frame->declared_outputs) {
    const tenon_tensor *supplied = tn_supplied_output(frame, output);
    TENON_REQUIRE(!supplied || !tn_may_overlap(written, supplied),
                  "%s is written, but overlaps output %s", name, op->outputs[output].name);
  }
  return TENON_OK;
}

tenon_status tn_check_outputs(const tn_frame *frame) {
  TN_FOR_EACH_BIT(i, frame->declared_outputs) TENON_TRY(check_output(frame, i));
  TN_FOR_EACH_BIT(i, frame->written_inputs) TENON_TRY(check_written_input(frame, i));
  return TENON_OK;
}

// The host would read or write such memory once, now, and not in each replay.
static tenon_status check_capturable(const tenon_argument *argument, const tenon_tensor *tensor) {
  if (tensor->device.type != TENON_DEVICE_CPU) return TENON_OK;
  if (tensor->storage->pinned && argument->flags & TENON_ARG_ANY_DEVICE) return TENON_OK;
  return TENON_FAIL(
      TENON_INVALID_STATE,
      "%s is in host memory, which cannot be captured; pass it as one of the graph's own",
      argument->name);
}

tenon_status tn_check_capturable(const tn_frame *frame) {
  const tenon_call *call = &frame->call;
  if (frame->length_unknown)
    return tn_refuse_in_capture(call->request, "the wait for its result's length");
  if (frame->forbids_capture) return tn_refuse_in_capture(call->request, "this op");
  if (!call->stream) return TENON_OK;
  TN_FOR_EACH_BIT(i, frame->present_inputs) {
    TENON_TRY(check_capturable(&call->op->inputs[i], frame->given_inputs[i]));
  }
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
    const tenon_tensor *supplied = tn_supplied_output(frame, i);
    if (supplied) TENON_TRY(check_capturable(&call->op->outputs[i], supplied));
  }
  return TENON_OK;
}

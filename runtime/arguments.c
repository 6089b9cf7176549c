// Turning the caller's tensors into the ones that a kernel asked for, and back.
#include "runtime/frame.h"
#include "runtime/geometry.h"

static tenon_layout layout_of(uint32_t channels_last, uint32_t index) {
  return channels_last >> index & 1 ? TENON_LAYOUT_CHANNELS_LAST : TENON_LAYOUT_CONTIGUOUS;
}

// The caller's tensor for an output, or NULL if it wants one allocated.
static const tenon_tensor *supplied_output(const tn_frame *frame, uint32_t index) {
  const tenon_tensor *given = frame->given_outputs[index];
  return given->storage ? given : NULL;
}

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

// A supplied output may be longer than a length that came from the data.
static tenon_status check_fit(const char *name, const tenon_tensor *supplied,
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

static int data_dependent_dim(const tenon_tensor *declared) {
  for (int i = 0; i < declared->rank; i++) {
    if (declared->shape[i] == TENON_DATA_DEPENDENT) return i;
  }
  return -1;
}

static tenon_status check_output(const tn_frame *frame, uint32_t index) {
  const tenon_op *op = frame->call.op;
  const char *name = op->outputs[index].name;
  TENON_REQUIRE((int)index < frame->given_output_count && frame->given_outputs[index],
                "output %s is NULL; pass a zeroed tensor to have it allocated", name);
  const tenon_tensor *supplied = supplied_output(frame, index);
  if (supplied) {
    const tenon_tensor *declared = &frame->outputs[index];
    TENON_TRY(check_argument(frame, &op->outputs[index], supplied));
    TENON_TRY(check_fit(name, supplied, declared, data_dependent_dim(declared)));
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
    const tenon_tensor *supplied = supplied_output(frame, output);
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
  if (!call->stream) return TENON_OK;
  TN_FOR_EACH_BIT(i, frame->present_inputs) {
    TENON_TRY(check_capturable(&call->op->inputs[i], frame->given_inputs[i]));
  }
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
    const tenon_tensor *supplied = supplied_output(frame, i);
    if (supplied) TENON_TRY(check_capturable(&call->op->outputs[i], supplied));
  }
  return TENON_OK;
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
  const tenon_tensor *supplied = supplied_output(frame, index);
  if (supplied) {
    const tenon_tensor view = narrowed(supplied, output);
    if (suits_kernel(frame, &view, frame->call.op->outputs[index].flags, layout) &&
        !would_overwrite_an_input(frame, index, &view)) {
      *output = view;
      return TENON_OK;
    }
  }
  TENON_TRY(tn_request_allocate(frame->call.request, layout, output));
  frame->allocated_outputs |= 1U << index;
  return TENON_OK;
}

// Fits what tenon_call_reserve_output allocated to the shape that the output now has.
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

tenon_status tn_prepare_outputs(tn_frame *frame) {
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
    TENON_TRY(frame->allocated_outputs >> i & 1 ? trim_reserved(frame, &frame->outputs[i])
                                                : prepare_output(frame, i));
    tn_request_note_use(frame->call.request, &frame->outputs[i]);
    frame->call.outputs[i] = &frame->outputs[i];
  }
  return TENON_OK;
}

tenon_status tenon_call_reserve_output(tenon_call *call, int index, int64_t most, void **out) {
  tn_frame *frame = tn_frame_of(call);
  const uint32_t open =
      frame->length_unknown ? frame->declared_outputs & ~frame->allocated_outputs : 0;
  TENON_REQUIRE((unsigned)index < TENON_MAX_OUTPUTS && open >> index & 1,
                "output %d can be reserved only once, while the length is unknown", index);
  tenon_tensor reserved = frame->outputs[index];
  const int dim = data_dependent_dim(&reserved);
  if (dim >= 0) reserved.shape[dim] = most;
  TENON_TRY(tn_request_allocate(call->request, TENON_LAYOUT_CONTIGUOUS, &reserved));
  if (dim >= 0) reserved.shape[dim] = TENON_DATA_DEPENDENT;
  frame->outputs[index] = reserved;
  frame->allocated_outputs |= 1U << index;
  *out = reserved.data;
  return TENON_OK;
}

void tenon_call_cancel_reservations(tenon_call *call) {
  tn_frame *frame = tn_frame_of(call);
  if (!frame->length_unknown) return;
  TN_FOR_EACH_BIT(i, frame->allocated_outputs) tenon_tensor_release(&frame->outputs[i]);
  frame->allocated_outputs = 0;
}

tenon_status tenon_call_resolve_length(tenon_call *call, int64_t length) {
  tn_frame *frame = tn_frame_of(call);
  TENON_REQUIRE(frame->length_unknown && length >= 0,
                "tenon_call_resolve_length needs a TENON_DATA_DEPENDENT size and a length");
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
    tenon_tensor *output = &frame->outputs[i];
    const int dim = data_dependent_dim(output);
    if (dim < 0) continue;
    output->shape[dim] = length;
    const tenon_tensor *supplied = supplied_output(frame, i);
    if (supplied) TENON_TRY(check_fit(call->op->outputs[i].name, supplied, output, dim));
  }
  frame->length_unknown = false;
  return tn_prepare_outputs(frame);
}

tenon_status tn_deliver_results(tn_frame *frame) {
  TENON_REQUIRE(!frame->length_unknown, "the kernel did not call tenon_call_resolve_length");
  TN_FOR_EACH_BIT(i, frame->written_inputs & frame->copied_inputs) {
    TENON_TRY(copy(frame, &frame->input_copies[i], frame->given_inputs[i]));
  }
  TN_FOR_EACH_BIT(i, frame->allocated_outputs) {
    const tenon_tensor *supplied = supplied_output(frame, i);
    if (!supplied) continue;
    const tenon_tensor view = narrowed(supplied, &frame->outputs[i]);
    TENON_TRY(copy(frame, &frame->outputs[i], &view));
  }
  // Nothing can fail from here on, so the caller gets all of the outputs or none.
  TN_FOR_EACH_BIT(i, frame->declared_outputs) {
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

void tn_release_temporaries(tn_frame *frame) {
  while (frame->scratch) {
    tenon_storage *storage = frame->scratch;
    frame->scratch = storage->next;
    tn_storage_release(storage);
  }
  TN_FOR_EACH_BIT(i, frame->copied_inputs) tenon_tensor_release(&frame->input_copies[i]);
  TN_FOR_EACH_BIT(i, frame->allocated_outputs) tenon_tensor_release(&frame->outputs[i]);
}

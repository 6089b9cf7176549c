// The path of one op call: validate, plan, stage, run, deliver.
#include "runtime/dispatch/frame.h"
#include "runtime/request/step.h"
#include "runtime/schema/attributes.h"
#include "runtime/tensor/geometry.h"

static tenon_status run_afresh_on(void *frame, void *stream) {
  tenon_call *call = frame;
  tn_release_scratch(frame);
  tenon_call_cancel_reservations(call);
  call->stream = stream;
  return call->op->cuda(call);
}

// The built-in ops queue all their work through calls that the profiler sees. Others may not.
static tenon_status run_timed(tn_frame *frame) {
  tenon_call *call = &frame->call;
  const tn_wiring *wiring = &call->request->runtime->wiring;
  for (const tenon_op *const *builtin = wiring->ops; *builtin; builtin++) {
    if (*builtin == call->op) return call->op->cuda(call);
  }
  return wiring->profiler->observe(call->request->recorder, call->op, !frame->forbids_capture,
                                   run_afresh_on, frame);
}

static tenon_status run_kernel(tn_frame *frame, tenon_op_function kernel) {
  const tenon_request *request = frame->call.request;
  const tn_target target = request->device->target;
  tn_thread_state previous;
  TENON_TRY(tn_enter(target, &previous));
  const tenon_status status = request->times_work ? run_timed(frame) : kernel(&frame->call);
  tn_leave(target, &previous);
  return status;
}

// A constant takes the place of the NULL that the caller must pass for it.
static tenon_status accept_inputs(tn_frame *frame, const tn_step *step) {
  const tenon_prepared_op *prepared = step->prepared;
  for (int i = 0; i < frame->call.input_count; i++) {
    const tenon_tensor *input = i < step->input_count ? step->inputs[i] : NULL;
    if (prepared && i < prepared->constant_count && prepared->constants[i].storage) {
      TENON_REQUIRE(!input, "%s was prepared as a constant; pass NULL for it",
                    tn_name_of(&frame->inputs[i]).text);
      input = &prepared->constants[i];
    }
    TENON_TRY(tn_accept_input(frame, &frame->inputs[i], input));
  }
  return TENON_OK;
}

static tenon_status use_prepared(tenon_call *call, const tenon_prepared_op *prepared) {
  TENON_REQUIRE(tn_same_device(prepared->life.device, call->device->device),
                "was prepared on %s, but the request is on %s",
                tn_format_device(prepared->life.device).text,
                tn_format_device(call->device->device).text);
  call->state = prepared->state;
  tn_request_note_use(call->request, &prepared->life);
  return tn_request_follow_writer(call->request, prepared->life.storage);
}

static tenon_status allocate_workspace(tn_frame *frame) {
  const tenon_request *request = frame->call.request;
  TENON_TRY(
      request->allocator->allocate(request->arena, frame->workspace_bytes, &frame->workspace));
  frame->call.workspace = frame->workspace->data;
  return TENON_OK;
}

static tenon_status run(tn_frame *frame, const tn_step *step) {
  tenon_call *call = &frame->call;
  const bool on_cpu = call->device->device.type == TENON_DEVICE_CPU;
  const tenon_op_function kernel = on_cpu ? call->op->cpu : call->op->cuda;
  if (!kernel || !call->op->shape) {
    return TENON_FAIL(TENON_UNSUPPORTED, "has no %s",
                      kernel   ? "shape function"
                      : on_cpu ? "CPU kernel"
                               : "CUDA kernel");
  }
  frame->given_outputs = step->outputs;
  frame->given_output_count = step->output_count;
  TENON_TRY(tn_check_stop(call->request));
  if (step->prepared) TENON_TRY(use_prepared(call, step->prepared));
  TENON_TRY(accept_inputs(frame, step));
  TENON_TRY(tn_follow_input_writers(frame));
  TENON_TRY(call->op->shape(call));
  TENON_TRY(tn_check_outputs(frame));
  if (call->request->capture) TENON_TRY(tn_check_capturable(frame));
  TENON_TRY(tn_stage_inputs(frame));
  if (!frame->length_unknown) TENON_TRY(tn_stage_outputs(frame));
  if (frame->workspace_bytes) TENON_TRY(allocate_workspace(frame));
  const tenon_status status = run_kernel(frame, kernel);
  if (on_cpu) TENON_TRY(tn_check_stop(call->request));
  TENON_TRY(status);
  return tn_deliver_results(frame);
}

static tenon_status run_in_frame(tenon_request *request, const tn_step *step) {
  const int constants = step->prepared ? step->prepared->constant_count : 0;
  tn_frame frame;
  tenon_status status = tn_open_frame(&frame, request, step->op, step->options,
                                      constants > step->input_count ? constants : step->input_count,
                                      step->output_count);
  if (status == TENON_OK) status = run(&frame, step);
  tn_close_frame(&frame);
  return tn_in_context(step->name, status);
}

static tenon_status call_op(tenon_request *request, const tn_step *step) {
  TENON_TRY(tn_check_queueing(step->name, request));
  TENON_TRY(
      tn_check_lists(step->op, step->inputs, step->input_count, step->outputs, step->output_count));
  return TN_AS_STEP(request, *step, run_in_frame(request, step));
}

tenon_status tenon_op_call(tenon_request *request, const tenon_op *op,
                           const tenon_tensor *const *inputs, int input_count, const void *options,
                           tenon_tensor *const *outputs, int output_count) {
  TENON_TRY(tn_check_op_handle(__func__, op));
  return call_op(request, &(tn_step){.name = op->name,
                                     .op = op,
                                     .options = options,
                                     .inputs = inputs,
                                     .outputs = outputs,
                                     .input_count = input_count,
                                     .output_count = output_count});
}

tenon_status tenon_prepared_op_call(tenon_request *request, const tenon_prepared_op *prepared,
                                    const tenon_tensor *const *inputs, int input_count,
                                    tenon_tensor *const *outputs, int output_count) {
  TN_REQUIRE_NON_NULL(prepared);
  return call_op(request, &(tn_step){.name = prepared->op->name,
                                     .op = prepared->op,
                                     .prepared = prepared,
                                     .options = prepared->options,
                                     .inputs = inputs,
                                     .outputs = outputs,
                                     .input_count = input_count,
                                     .output_count = output_count});
}

tenon_status tenon_op_call_by_name(tenon_request *request, const char *name,
                                   const tenon_tensor *const *inputs, int input_count,
                                   const tenon_named_value *values, int value_count,
                                   tenon_tensor *const *outputs, int output_count) {
  TENON_TRY(tn_check_request(__func__, request));
  const tenon_op *op;
  tenon_any_options options;
  TENON_TRY(tenon_op_find(request->runtime, name, &op));
  TENON_TRY(tenon_op_parse_options(op, values, value_count, &options));
  return tenon_op_call(request, op, inputs, input_count, &options, outputs, output_count);
}

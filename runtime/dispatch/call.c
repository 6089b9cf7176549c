// The path of one op call: validate, plan, prepare, run, deliver.
#include "runtime/dispatch/frame.h"
#include "runtime/request/step.h"
#include "runtime/schema/attributes.h"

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

static tenon_status run(tn_frame *frame, const tenon_tensor *const *inputs, int input_count,
                        const void *options) {
  tenon_call *call = &frame->call;
  const bool on_cpu = call->device->device.type == TENON_DEVICE_CPU;
  const tenon_op_function kernel = on_cpu ? call->op->cpu : call->op->cuda;
  if (!kernel || !call->op->shape) {
    return TENON_FAIL(TENON_UNSUPPORTED, "has no %s",
                      kernel   ? "shape function"
                      : on_cpu ? "CPU kernel"
                               : "CUDA kernel");
  }
  tenon_any_options merged_options;
  TENON_TRY(tn_complete_options(call->op, options, &merged_options, &call->options));
  TENON_TRY(tn_accept_inputs(frame, inputs, input_count));
  TENON_TRY(tn_follow_input_writers(frame));
  TENON_TRY(call->op->shape(call));
  TENON_TRY(tn_check_outputs(frame));
  if (call->request->capture) TENON_TRY(tn_check_capturable(frame));
  TENON_TRY(tn_prepare_inputs(frame));
  if (!frame->length_unknown) TENON_TRY(tn_prepare_outputs(frame));
  TENON_TRY(run_kernel(frame, kernel));
  return tn_deliver_results(frame);
}

static tenon_status call_op(tenon_request *request, const tenon_op *op,
                            const tenon_tensor *const *inputs, int input_count, const void *options,
                            tenon_tensor *const *outputs, int output_count) {
  tn_frame frame;
  memset(&frame, 0, offsetof(tn_frame, input_copies));
  frame.call.op = op;
  frame.call.request = request;
  frame.call.stream = request->stream;
  frame.call.device = &request->device->info;
  frame.call.plan = frame.plan;
  frame.given_outputs = outputs;
  frame.given_output_count = output_count;

  const tenon_status status = run(&frame, inputs, input_count, options);
  tn_release_temporaries(&frame);
  return tn_in_context(op->name, status);
}

tenon_status tenon_op_call(tenon_request *request, const tenon_op *op,
                           const tenon_tensor *const *inputs, int input_count, const void *options,
                           tenon_tensor *const *outputs, int output_count) {
  TENON_TRY(tn_check_op_handle(__func__, op));
  TENON_TRY(tn_check_queueing(op->name, request));
  TENON_REQUIRE(input_count >= 0 && output_count >= 0 && (inputs || input_count == 0) &&
                    (outputs || output_count == 0),
                "%s: inputs or outputs is NULL, or has a negative count", op->name);
  return TN_AS_STEP(request,
                    ((tn_step){.name = op->name,
                               .op = op,
                               .options = options,
                               .inputs = inputs,
                               .outputs = outputs,
                               .input_count = input_count,
                               .output_count = output_count}),
                    call_op(request, op, inputs, input_count, options, outputs, output_count));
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

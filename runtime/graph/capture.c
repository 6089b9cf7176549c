#include "runtime/graph/capture.h"

#include "runtime/schema/attributes.h"

// An op call, or with no op a transfer. Unset tensors were absent.
typedef struct recorded_call {
  const tenon_op *op;
  const tenon_prepared_op *prepared;  // With a reference, or NULL.
  void *options;
  tenon_tensor *tensors;   // The inputs, then the outputs.
  tenon_tensor **present;  // Each of those, or NULL.
  int input_count, output_count;
} recorded_call;

static void note_outcome(tn_capture *capture, tenon_status status) {
  if (status == TENON_OK || capture->status != TENON_OK) return;
  capture->status = status;
  tn_save_message(&capture->message);
}

static void keep(tn_capture *capture, tenon_storage *storage, bool is_written) {
  if (storage->home == capture->context->timeline->id) return;
  tn_kept_storage *kept = TN_ARRAY_PUSH(&capture->kept, tn_kept_storage);
  if (!kept) return note_outcome(capture, TENON_OUT_OF_MEMORY);
  *kept = (tn_kept_storage){storage, is_written};
  tn_storage_retain(storage);
}

// Later calls may change an uploaded tensor in place, so each replay starts it from a copy.
static tenon_status snapshot(tenon_request *context, const tenon_tensor *uploaded,
                             tenon_tensor *out) {
  tenon_tensor copy = *uploaded;
  TENON_TRY(tn_request_allocate(context, TENON_LAYOUT_CONTIGUOUS, &copy));
  memcpy(copy.data, uploaded->data, copy.storage->bytes);
  *out = copy;
  return TENON_OK;
}

static tenon_status record_call(tn_capture *capture, const tn_step *step) {
  const bool is_upload = !step->op && step->input_count == 0;
  const int inputs = is_upload ? 1 : step->input_count;
  const int count = inputs + step->output_count;
  recorded_call *call = TN_ARRAY_PUSH(&capture->calls, recorded_call);
  if (!call) return TENON_OUT_OF_MEMORY;
  call->tensors = tn_calloc((size_t)count + 1, sizeof(tenon_tensor) + sizeof(tenon_tensor *));
  if (!call->tensors) return TENON_OUT_OF_MEMORY;
  call->present = (tenon_tensor **)(call->tensors + count);
  call->op = step->op;
  call->prepared = step->prepared;
  call->input_count = inputs;
  call->output_count = step->output_count;
  if (call->prepared) tn_storage_retain(call->prepared->life.storage);
  for (int i = is_upload; i < count; i++) {
    call->tensors[i] =
        tenon_tensor_retain(i < inputs ? step->inputs[i] : step->outputs[i - inputs]);
    if (call->tensors[i].storage) call->present[i] = &call->tensors[i];
  }
  if (is_upload) return snapshot(capture->context, step->outputs[0], &call->tensors[0]);
  return step->op ? tn_clone_options(step->op, step->options, &call->options) : TENON_OK;
}

static tenon_status count_nodes(const tenon_request *context, size_t *nodes) {
  void *graph;
  return TN_DRIVER_CALL(context->device->target,
                        graphs->count_captured(context->stream, &graph, nodes));
}

static tenon_status outline_step(tn_capture *capture, const tn_step *step) {
  tn_outline_step *outlined = TN_ARRAY_PUSH(&capture->outline, tn_outline_step);
  if (!outlined) return TENON_OUT_OF_MEMORY;
  *outlined = (tn_outline_step){step->name, tn_describe_step(step), step->first_node, 0};
  return count_nodes(capture->context, &outlined->end_node);
}

static void begin_step(tn_capture *capture, tn_step *step) {
  if (capture->context->stream)
    note_outcome(capture, count_nodes(capture->context, &step->first_node));
}

static void end_step(tn_capture *capture, const tn_step *step) {
  note_outcome(capture,
               capture->context->stream ? outline_step(capture, step) : record_call(capture, step));
}

tenon_status tn_capture_repeat(const tn_capture *capture, tenon_request *request) {
  TN_FOR_EACH(const recorded_call, call, &capture->calls) {
    const tenon_tensor *const *inputs = (const tenon_tensor *const *)call->present;
    tenon_tensor *const *outputs = call->present + call->input_count;
    if (call->prepared) {
      TENON_TRY(tenon_prepared_op_call(request, call->prepared, inputs, call->input_count, outputs,
                                       call->output_count));
    } else if (call->op) {
      TENON_TRY(tenon_op_call(request, call->op, inputs, call->input_count, call->options, outputs,
                              call->output_count));
    } else {
      TENON_TRY(tenon_tensor_transfer(request, &call->tensors[0], &call->tensors[1]));
    }
  }
  return TENON_OK;
}

typedef struct invocation {
  tenon_graph_function function;
  void *context;
  const tenon_tensor *inputs;
  tenon_tensor *outputs;
} invocation;

static void invoke(tn_capture *capture, const invocation *user) {
  tenon_request *context = capture->context;
  context->allocator->hold(context->arena, context->stream);
  static const tn_capture_hooks hooks = {keep, begin_step, end_step};
  context->capture = capture;
  context->capture_hooks = &hooks;
  context->may_fault = false;
  context->state = TN_REQUEST_OPEN;
  note_outcome(capture, user->function(user->context, context, user->inputs, user->outputs));
  context->state = TN_REQUEST_ENDED;
  context->capture = NULL;
  capture->may_fault = context->may_fault;
}

static void invoke_in_stream_capture(tn_capture *capture, const invocation *user) {
  tenon_request *context = capture->context;
  const tn_target target = context->device->target;
  tn_capture_stream *borrowed = NULL;
  size_t nodes = 0;
  note_outcome(capture,
               TN_DRIVER_MAKE(target, graphs->take_stream(target.index, &tn_made), &borrowed));
  if (!borrowed) return;
  context->stream = borrowed->stream;
  tn_gate_begin_capture();
  note_outcome(capture, TN_DRIVER_CALL(target, graphs->begin_capture(context->stream)));
  if (capture->status == TENON_OK) {
    invoke(capture, user);
    note_outcome(capture, count_nodes(context, &nodes));
    note_outcome(capture, TN_DRIVER_MAKE(target, graphs->end_capture(context->stream, &tn_made),
                                         &capture->graph));
  }
  tn_gate_end_capture();
  context->stream = NULL;
  target.driver->graphs->return_stream(borrowed);
  if (capture->status != TENON_OK) return;
  note_outcome(capture,
               TN_DRIVER_CALL(target, graphs->count_work(capture->graph, &capture->work_nodes)));
  if (capture->work_nodes != nodes) capture->outline.count = 0;
}

tenon_status tn_capture_record(tn_capture *capture, tenon_request *request,
                               tenon_graph_function function, void *context,
                               const tenon_tensor *inputs, tenon_tensor *outputs) {
  const invocation user = {function, context, inputs, outputs};
  request->state = TN_REQUEST_CAPTURING;
  (request->timeline ? invoke_in_stream_capture : invoke)(capture, &user);
  request->state = TN_REQUEST_OPEN;
  if (capture->status != TENON_OK) tn_restore_message(&capture->message);
  return capture->status;
}

void tn_capture_destroy(tn_capture *capture) {
  if (capture->graph)
    TN_DRIVER_RELEASE(capture->context->device->target, graphs->destroy(capture->graph));
  TN_FOR_EACH(recorded_call, call, &capture->calls) {
    for (int i = 0; i < call->input_count + call->output_count; i++)
      tenon_tensor_release(&call->tensors[i]);
    if (call->prepared) tn_storage_release(call->prepared->life.storage);
    tn_free(call->options);
    tn_free(call->tensors);
  }
  TN_FOR_EACH(const tn_kept_storage, kept, &capture->kept) tn_storage_release(kept->storage);
  tn_free(capture->calls.items);
  tn_free(capture->kept.items);
  tn_free(capture->outline.items);
}

// The life of a prepared op. call.c calls it.
#include "runtime/dispatch/frame.h"
#include "runtime/request/step.h"
#include "runtime/schema/attributes.h"

static void destroy(void *context) {
  tenon_prepared_op *prepared = context;
  if (prepared->state && prepared->op->release) prepared->op->release(prepared->state);
  for (int i = 0; i < prepared->constant_count; i++) tenon_tensor_release(&prepared->constants[i]);
  tn_free(prepared->options);
  tn_free(prepared);
}

static tenon_status create(const tenon_call *call, int constant_count, tenon_prepared_op **out) {
  tenon_prepared_op *prepared =
      tn_calloc(1, sizeof *prepared + (size_t)constant_count * sizeof(tenon_tensor));
  if (!prepared) return TENON_OUT_OF_MEMORY;
  prepared->op = call->op;
  prepared->constant_count = constant_count;
  for (int i = 0; i < constant_count; i++)
    prepared->constants[i] = tenon_tensor_retain(call->inputs[i]);
  const tenon_external_memory nothing = {.struct_size = sizeof nothing,
                                         .device = call->device->device,
                                         .deleter = destroy,
                                         .context = prepared};
  tenon_status status = tn_clone_options(call->op, call->options, &prepared->options);
  if (status == TENON_OK)
    status = tenon_tensor_wrap(&nothing, TENON_UINT8, TENON_DIMS(0), &prepared->life);
  if (status == TENON_OK) {
    *out = prepared;
  } else {
    destroy(prepared);
  }
  return status;
}

// Other requests follow the work that it queues, as they would a write to a tensor.
static tenon_status run_prepare_step(tn_frame *frame, tenon_prepared_op *prepared) {
  tenon_call *call = &frame->call;
  TENON_TRY(tn_follow_input_writers(frame));
  TENON_TRY(tn_stage_inputs(frame));
  tn_request_note_use(call->request, &prepared->life);
  call->options = prepared->options;
  const tn_target target = call->request->device->target;
  tn_thread_state previous;
  TENON_TRY(tn_enter(target, &previous));
  frame->being_prepared = prepared;
  const tenon_status status = call->op->prepare(call);
  tn_leave(target, &previous);
  prepared->state = call->state;
  tn_request_note_write(call->request, &prepared->life);
  TENON_TRY(tn_check_stop(call->request));
  return status;
}

static tenon_status prepare(tn_frame *frame, const tenon_tensor *const *constants, int count,
                            tenon_prepared_op **out) {
  tenon_request *request = frame->call.request;
  TENON_TRY(tn_refuse_in_capture(request, "tenon_op_prepare"));
  for (int i = 0; i < count; i++) {
    if (constants[i]) TENON_TRY(tn_accept_input(frame, &frame->inputs[i], constants[i]));
  }
  TENON_TRY(create(&frame->call, count, out));
  if (!frame->call.op->prepare) return TENON_OK;
  const tn_step step = {.name = "prepare", .inputs = constants, .input_count = count};
  return TN_AS_STEP(request, step, run_prepare_step(frame, *out));
}

tenon_status tenon_op_prepare(tenon_request *request, const tenon_op *op,
                              const tenon_tensor *const *constants, int constant_count,
                              const void *options, tenon_prepared_op **out) {
  TENON_TRY(tn_check_op_handle(__func__, op));
  TENON_TRY(tn_check_queueing(op->name, request));
  TENON_TRY(tn_check_lists(op, constants, constant_count, NULL, 0));
  TN_REQUIRE_NON_NULL(out);
  tenon_prepared_op *prepared = NULL;
  tn_frame frame;
  tenon_status status = tn_open_frame(&frame, request, op, options, constant_count, 0);
  if (status == TENON_OK) status = prepare(&frame, constants, constant_count, &prepared);
  tn_close_frame(&frame);
  if (status == TENON_OK) {
    *out = prepared;
  } else {
    tenon_prepared_op_destroy(prepared);
  }
  return tn_in_context(op->name, status);
}

tenon_status tenon_call_replace_constant(tenon_call *call, int index,
                                         const tenon_tensor *stand_in) {
  tenon_prepared_op *prepared = tn_frame_of(call)->being_prepared;
  TENON_REQUIRE(prepared && index >= 0 && index < prepared->constant_count &&
                    prepared->constants[index].storage,
                "input %d is not a constant of a prepare step", index);
  const tenon_tensor replaced = prepared->constants[index];
  TENON_REQUIRE(stand_in && stand_in->storage && stand_in->dtype == replaced.dtype &&
                    stand_in->rank == replaced.rank &&
                    memcmp(stand_in->shape, replaced.shape,
                           (size_t)replaced.rank * sizeof *replaced.shape) == 0,
                "a stand-in must have its constant's type and shape");
  tenon_tensor_release(&prepared->constants[index]);
  prepared->constants[index] = tenon_tensor_retain(stand_in);
  return TENON_OK;
}

void tenon_prepared_op_destroy(tenon_prepared_op *prepared) {
  if (!prepared) return;
  tenon_tensor life = prepared->life;  // A graph may still be using the original.
  tenon_tensor_release(&life);
}

#include "tests/runtime/sample_ops.h"

#include <stdatomic.h>
#include <stdlib.h>

static tenon_status concat_shape(tenon_call *call) {
  int64_t length = 0;
  for (int i = 0; i < call->input_count; i++) {
    TENON_TRY(tenon_call_require_dtype(call, i, TENON_FLOAT32));
    length += tenon_tensor_count(call->inputs[i]);
  }
  return tenon_call_declare_output(call, 0, TENON_FLOAT32, 1, &length);
}

static tenon_status split_shape(tenon_call *call) {
  const int64_t length = tenon_tensor_count(call->inputs[0]) / call->output_count;
  for (int i = 0; i < call->output_count; i++) {
    TENON_TRY(tenon_call_declare_output(call, i, TENON_FLOAT32, 1, &length));
  }
  return TENON_OK;
}

static tenon_status move_parts(tenon_call *call) {
  const bool joins = call->op == &concat_op;
  int64_t start = 0;
  for (int i = 0; i < (joins ? call->input_count : call->output_count); i++) {
    tenon_tensor part = *(joins ? call->inputs : call->outputs)[i], place;
    TENON_TRY(tenon_tensor_slice(joins ? call->outputs[0] : call->inputs[0], 0, start,
                                 start + part.shape[0], 1, &place));
    const tenon_status status =
        tenon_copy(call->request, joins ? &part : &place, joins ? &place : &part);
    tenon_tensor_release(&place);
    TENON_TRY(status);
    start += part.shape[0];
  }
  return TENON_OK;
}

const tenon_op concat_op = {.struct_size = sizeof(tenon_op),
                            .name = "concat",
                            .inputs = {{"parts", TENON_ARG_VARIADIC}},
                            .outputs = {{"whole", 0}},
                            .shape = concat_shape,
                            .cpu = move_parts,
                            .cuda = move_parts};

const tenon_op split_op = {.struct_size = sizeof(tenon_op),
                           .name = "split",
                           .inputs = {{"whole", 0}},
                           .outputs = {{"parts", TENON_ARG_VARIADIC}},
                           .shape = split_shape,
                           .cpu = move_parts,
                           .cuda = move_parts};

static atomic_int live_states;

int shift_op_live_states(void) { return live_states; }

static tenon_status shift_shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status shift_prepare(tenon_call *call) {
  const tenon_tensor *weight = call->inputs[1];
  if (!weight) return TENON_OK;
  call->state = calloc(1, sizeof(tenon_tensor));
  if (!call->state) return TENON_FAIL(TENON_OUT_OF_MEMORY, "no memory for the state");
  live_states++;
  TENON_TRY(tenon_call_require_dtype(call, 1, TENON_FLOAT32));
  return tenon_add(call->request, weight, weight, call->state);
}

static void shift_release(void *state) {
  tenon_tensor_release(state);
  free(state);
  live_states--;
}

static tenon_status shift(tenon_call *call) {
  tenon_tensor y = *call->outputs[0];
  if (call->state) return tenon_add(call->request, call->inputs[0], call->state, &y);
  TENON_TRY(tenon_add(call->request, call->inputs[0], call->inputs[1], &y));
  return tenon_add(call->request, &y, call->inputs[1], &y);
}

const tenon_op shift_op = {.struct_size = sizeof(tenon_op),
                           .name = "shift",
                           .inputs = {{"x", 0}, {"weight", 0}},
                           .outputs = {{"y", 0}},
                           .shape = shift_shape,
                           .cpu = shift,
                           .cuda = shift,
                           .prepare = shift_prepare,
                           .release = shift_release};

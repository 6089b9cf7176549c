#include "runtime/dispatch/frame.h"

#include <stdio.h>

#include "runtime/schema/attributes.h"

// A schema's inputs or outputs, and how many slots they make in one call.
typedef struct slot_plan {
  const tenon_argument *schema;
  int named, slots;
  bool is_variadic;
} slot_plan;

static slot_plan plan_slots(const tenon_argument *schema, int capacity, int given) {
  int named = 0;
  while (named < capacity && schema[named].name) named++;
  const bool is_variadic = named > 0 && schema[named - 1].flags & TENON_ARG_VARIADIC;
  return (slot_plan){schema, named, is_variadic && given > named ? given : named, is_variadic};
}

static void clear_slots(tn_slot *slots, slot_plan plan) {
  for (int i = 0; i < plan.slots; i++) {
    const int variadic_index = plan.is_variadic && i >= plan.named - 1 ? i - plan.named + 1 : -1;
    memset(&slots[i], 0, offsetof(tn_slot, own));
    slots[i].schema = &plan.schema[variadic_index < 0 ? i : plan.named - 1];
    slots[i].index = i;
    slots[i].variadic_index = variadic_index;
  }
}

static tenon_status make_room(tn_frame *frame, slot_plan inputs, slot_plan outputs) {
  size_t for_inputs = TENON_MAX_INPUTS;
  frame->inputs = frame->few_slots;
  frame->kernel_inputs = frame->few_tensors;
  if (inputs.slots > TENON_MAX_INPUTS || outputs.slots > TENON_MAX_OUTPUTS) {
    TENON_REQUIRE(inputs.slots <= TENON_MAX_VARIADIC && outputs.slots <= TENON_MAX_VARIADIC,
                  "a call has at most %d inputs and as many outputs", TENON_MAX_VARIADIC);
    for_inputs += (size_t)inputs.slots;
    const size_t total = for_inputs + TENON_MAX_OUTPUTS + (size_t)outputs.slots;
    frame->inputs = tn_calloc(total, sizeof(tn_slot) + sizeof(const tenon_tensor *));
    if (!frame->inputs) return TENON_OUT_OF_MEMORY;
    frame->kernel_inputs = (const tenon_tensor **)(frame->inputs + total);
  }
  frame->outputs = frame->inputs + for_inputs;
  frame->kernel_outputs = frame->kernel_inputs + for_inputs;
  return TENON_OK;
}

tenon_status tn_open_frame(tn_frame *frame, tenon_request *request, const tenon_op *op,
                           const void *options, int input_count, int output_count) {
  const slot_plan inputs = plan_slots(op->inputs, TENON_MAX_INPUTS, input_count);
  const slot_plan outputs = plan_slots(op->outputs, TENON_MAX_OUTPUTS, output_count);
  memset(frame, 0, offsetof(tn_frame, few_slots));
  TENON_REQUIRE(input_count <= inputs.slots, "takes at most %d inputs, but got %d", inputs.slots,
                input_count);
  TENON_TRY(make_room(frame, inputs, outputs));
  clear_slots(frame->inputs, inputs);
  clear_slots(frame->outputs, outputs);
  tenon_call *call = &frame->call;
  call->op = op;
  call->request = request;
  call->inputs = frame->kernel_inputs;
  call->outputs = frame->kernel_outputs;
  call->input_count = inputs.slots;
  call->output_count = outputs.slots;
  call->stream = request->stream;
  call->device = &request->device->info;
  call->plan = frame->plan;
  return tn_complete_options(op, options, &frame->merged_options, &call->options);
}

void tn_release_scratch(tn_frame *frame) {
  while (frame->scratch) {
    tenon_storage *storage = frame->scratch;
    frame->scratch = storage->next;
    tn_storage_release(storage);
  }
}

static void release_allocated(tn_slot *slots, int count) {
  for (int i = 0; i < count; i++) {
    if (slots[i].is_allocated) tenon_tensor_release(&slots[i].own);
  }
}

void tn_close_frame(tn_frame *frame) {
  tn_release_scratch(frame);
  if (frame->workspace) tn_storage_release(frame->workspace);
  release_allocated(frame->inputs, frame->call.input_count);
  release_allocated(frame->outputs, frame->call.output_count);
  if (frame->inputs != frame->few_slots) tn_free(frame->inputs);
}

tn_slot_name tn_name_of(const tn_slot *slot) {
  tn_slot_name name;
  snprintf(name.text, sizeof name.text, slot->variadic_index < 0 ? "%s" : "%.80s[%d]",
           slot->schema->name, slot->variadic_index);
  return name;
}

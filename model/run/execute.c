#include "model/run/execute.h"

#include "tenon/memory.h"
#include "tenon/ops.h"
#include "tenon/profiler.h"

// One plan being carried out.
typedef struct execution {
  tn_run *run;
  const tn_plan *plan;
  tn_region scratch;
  // With the cache off there is no arena, so that a sanitizer sees the bounds of every tensor.
  tenon_tensor arena, uploads;
  tenon_tensor **own;  // By buffer, for those that are allocated by themselves.
  tenon_tensor *operands, **pointers;
} execution;

tenon_status tn_hold(tn_run *run, const tn_value *value, tn_held **out) {
  tn_held **held = &run->held[value->id];
  TN_TRY_MEMORY(*held || (*held = TN_NEW(&run->region, tn_held, 1)));
  *out = *held;
  return TENON_OK;
}

void tn_end_run(tn_run *run) {
  for (int i = 0; run->held && i < run->graph->values.count; i++) {
    if (!run->held[i]) continue;
    tenon_tensor_release(&run->held[i]->on_device);
    tenon_tensor_release(&run->held[i]->on_host);
  }
  tn_region_free(&run->region);
}

const tenon_tensor *tn_held_tensor(const tn_run *run, const tn_value *value) {
  if (run->held[value->id]) return &run->held[value->id]->on_device;
  if (value->fallback) value = value->fallback;
  return value->weight >= 0 ? &run->placement->weights[value->weight] : NULL;
}

static tenon_status view_operand(execution *e, const tn_operand *operand, tenon_tensor *out) {
  const tn_buffer *buffer = &e->plan->buffers.items[operand->buffer];
  const tenon_tensor *memory = e->own[operand->buffer];
  int64_t offset = operand->offset;
  if (buffer->kind == TN_HELD) {
    memory = &e->run->held[buffer->source]->on_device;
  } else if (buffer->kind == TN_IN_WEIGHTS) {
    memory = &e->run->placement->weights[buffer->source];
  } else if (buffer->kind == TN_UPLOADED || (buffer->kind == TN_IN_ARENA && e->arena.storage)) {
    memory = buffer->kind == TN_UPLOADED ? &e->uploads : &e->arena;
    offset += buffer->offset;
  } else if (!memory) {
    TN_TRY_MEMORY(memory = e->own[operand->buffer] = TN_NEW(&e->scratch, tenon_tensor, 1));
    TENON_TRY(tenon_tensor_empty(e->run->request, TENON_UINT8, 1, &buffer->bytes,
                                 e->own[operand->buffer]));
  }
  return tenon_tensor_view_bytes(memory, offset, &operand->layout, out);
}

static tenon_status call(execution *e, const tn_plan_step *step) {
  const tn_node *node = e->run->graph->nodes.items[step->node];
  const tenon_prepared_op *prepared = e->run->placement->prepared[step->node];
  const tenon_tensor *const *inputs = (const tenon_tensor *const *)e->pointers;
  tenon_tensor **outputs = e->pointers + step->input_count;
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    const bool is_input = i < step->input_count;
    const bool is_passed =
        step->operands[i].buffer >= 0 && !(prepared && is_input && node->inputs[i]->weight >= 0);
    e->pointers[i] = is_passed || !is_input ? &e->operands[i] : NULL;
    if (is_passed) TENON_TRY(view_operand(e, &step->operands[i], &e->operands[i]));
  }
  TENON_TRY(prepared ? tenon_prepared_op_call(e->run->request, prepared, inputs, step->input_count,
                                              outputs, step->output_count)
                     : tenon_op_call(e->run->request, step->op, inputs, step->input_count,
                                     step->options, outputs, step->output_count));
  for (int i = 0; step->allocates_outputs && i < step->output_count; i++) {
    tn_held *held;
    TENON_TRY(tn_hold(e->run, node->outputs[i], &held));
    held->on_device = tenon_tensor_retain(outputs[i]);
    held->is_whole = tenon_tensor_is_contiguous(outputs[i]);
  }
  return TENON_OK;
}

static tenon_status take_step(execution *e, int index) {
  const tn_plan_step *step = &e->plan->steps.items[index];
  const char *name = e->run->graph->nodes.items[step->node]->name;
  tenon_span_begin(e->run->request, name);
  const char *outer = tenon_request_set_node(e->run->request, name);
  const tenon_status status = tn_at_node(name, call(e, step));
  tenon_request_set_node(e->run->request, outer);
  tenon_span_end(e->run->request);
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    const int used = step->operands[i].buffer;
    const tn_buffer *buffer = used < 0 ? NULL : &e->plan->buffers.items[used];
    tenon_tensor_release(&e->operands[i]);
    if (buffer && buffer->kind == TN_IN_ARENA && buffer->last_step == index)
      tenon_tensor_release(e->own[used]);
  }
  return status;
}

const tenon_tensor *tn_target_of(const tn_run *run, const tn_plan_result *result) {
  const tenon_tensor *target = run->targets ? run->targets[result->value->id] : NULL;
  return target && tn_have_same_shape(target, &result->operand.layout) ? target : NULL;
}

static tenon_status allocate(execution *e) {
  const tn_plan *plan = e->plan;
  tenon_request *request = e->run->request;
  TN_TRY_MEMORY((e->own = TN_NEW(&e->scratch, tenon_tensor *, plan->buffers.count)) &&
                (e->operands = TN_NEW(&e->scratch, tenon_tensor, plan->most_operands)) &&
                (e->pointers = TN_NEW(&e->scratch, tenon_tensor *, plan->most_operands)));
  for (const tn_plan_result *result = plan->results.items;
       result && result < plan->results.items + plan->results.count; result++) {
    const tenon_tensor *target = tn_target_of(e->run, result);
    if (!target || !result->is_whole || e->own[result->operand.buffer]) continue;
    TN_TRY_MEMORY(e->own[result->operand.buffer] = TN_NEW(&e->scratch, tenon_tensor, 1));
    *e->own[result->operand.buffer] = tenon_tensor_retain(target);
  }
  if (plan->arena_bytes && tenon_request_is_caching(request))
    TENON_TRY(tenon_tensor_empty(request, TENON_UINT8, 1, &plan->arena_bytes, &e->arena));
  if (plan->uploads.count == 0) return TENON_OK;
  return tenon_tensor_from_values(request, plan->uploads.items, TENON_INT64,
                                  TENON_DIMS(plan->uploads.count), &e->uploads);
}

static tenon_status take_steps(execution *e) {
  const tn_plan *plan = e->plan;
  TENON_TRY(allocate(e));
  for (int i = 0; i < plan->steps.count; i++) TENON_TRY(take_step(e, i));
  for (int i = 0; i < plan->results.count; i++) {
    const tn_plan_result *result = &plan->results.items[i];
    tn_held *held;
    TENON_TRY(tn_hold(e->run, result->value, &held));
    held->on_host = tenon_tensor_retain(&result->on_host);
    held->is_whole = result->is_whole;
    if (result->operand.buffer >= 0) TENON_TRY(view_operand(e, &result->operand, &held->on_device));
  }
  for (const tn_buffer *buffer = plan->buffers.items;
       buffer && buffer < plan->buffers.items + plan->buffers.count; buffer++) {
    if (buffer->kind == TN_HELD &&
        e->run->graph->values.items[buffer->source]->last_use < plan->end)
      tenon_tensor_release(&e->run->held[buffer->source]->on_device);
  }
  return TENON_OK;
}

tenon_status tn_carry_out(tn_run *run, const tn_plan *plan) {
  execution e = {.run = run, .plan = plan};
  const tenon_status status = take_steps(&e);
  for (int i = 0; e.own && i < plan->buffers.count; i++) tenon_tensor_release(e.own[i]);
  tenon_tensor_release(&e.arena);
  tenon_tensor_release(&e.uploads);
  tn_region_free(&e.scratch);
  return status;
}

// Brings to the host what the node needs there, with one wait.
static tenon_status read_back(tn_run *run, const tn_node *node) {
  bool must_wait = false;
  for (int i = node->first_host_input; i < node->input_count; i++) {
    const tn_value *value = node->inputs[i];
    if (!value || (value->constant && value->constant->storage) ||
        (run->held[value->id] && run->held[value->id]->on_host.storage))
      continue;
    const tenon_tensor *on_device = tn_held_tensor(run, value);
    TENON_REQUIRE(on_device && on_device->storage && tn_count(on_device) <= TENON_MAX_VARIADIC,
                  "input %d must be a short list", i);
    tn_held *held;
    TENON_TRY(tn_hold(run, value, &held));
    if (on_device != &held->on_device) held->on_device = tenon_tensor_retain(on_device);
    TENON_TRY(tenon_to_host(run->request, on_device, &held->on_host));
    must_wait = true;
  }
  return must_wait ? tenon_request_wait(run->request) : TENON_OK;
}

tn_plan_input tn_start_of(const tn_run *run) {
  return (tn_plan_input){run->graph, run->request, run->placement->weights, run->held, 0, true};
}

tenon_status tn_borrow_first_plan(tn_run *run, const tn_plan **out) {
  const tn_plan_input input = tn_start_of(run);
  return tn_borrow_plan(&run->placement->plans, &input, &run->region, out);
}

static tenon_status go_on(tn_run *run, int *next) {
  const tn_node *node = run->graph->nodes.items[*next];
  if (node->control) return tn_run_control(run, (*next)++);
  const tn_plan *plan = NULL;
  TENON_TRY(tn_at_node(node->name, read_back(run, node)));
  tn_plan_input input = tn_start_of(run);
  input.first = *next;
  input.is_start = false;
  TENON_TRY(tn_borrow_plan(&run->placement->plans, &input, &run->region, &plan));
  const tenon_status status = tn_carry_out(run, plan);
  *next = plan->end;
  tn_return_plan(plan);
  return status;
}

tenon_status tn_execute(tn_run *run, const tn_plan *first) {
  bool is_replayed;
  TENON_TRY(tn_try_replay(run, first, &is_replayed));
  if (!is_replayed) TENON_TRY(tn_carry_out(run, first));
  for (int next = first->end; next < run->graph->nodes.count;) TENON_TRY(go_on(run, &next));
  return TENON_OK;
}

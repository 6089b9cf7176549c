// Running a branch or a loop. Each pass through a body is a run of its own, with its own plans.
#include "model/ir/control.h"

#include "model/run/execute.h"
#include "tenon/ops.h"

// For one run, with all its loops together. A scan's length is known before it starts.
enum { MOST_ITERATIONS = 1000000, MOST_SCANNED = 16000000 };

// The arrays are in the run's region.
typedef struct passage {
  tn_run *run;
  const tn_node *node;
  tn_held *arguments;  // The node's inputs, which become the body's.
  tn_held *results;    // The body's outputs.
  tn_held *sequences, *stacks;
} passage;

static void release(tn_held *held) {
  tenon_tensor_release(&held->on_device);
  tenon_tensor_release(&held->on_host);
}

static const tenon_tensor *either(const tn_held *held) {
  return held->on_device.storage ? &held->on_device : &held->on_host;
}

static tenon_status fetch(const tn_run *run, const tn_value *value, tn_held *out) {
  const tn_held *held = run->held[value->id];
  release(out);
  out->on_device = tenon_tensor_retain(tn_held_tensor(run, value));
  out->on_host = tenon_tensor_retain(held ? &held->on_host : value->constant);
  TENON_REQUIRE(either(out)->storage, "a custom op did not produce one of its values");
  return TENON_OK;
}

// It waits for the GPU, unless the host knows the value.
static tenon_status read_scalar(tenon_request *request, const char *name, const tn_held *held,
                                tenon_dtype dtype, int64_t *out) {
  TENON_SCOPED tenon_tensor x = tenon_tensor_retain(&held->on_host);
  TENON_REQUIRE(either(held)->dtype == dtype && tn_count(either(held)) == 1,
                "its %s is %s%s, but must be one %s", name, tenon_dtype_name(either(held)->dtype),
                TN_SHAPE_OF(either(held)), tenon_dtype_name(dtype));
  if (!x.storage) {
    TENON_TRY(tenon_to_host(request, &held->on_device, &x));
    TENON_TRY(tenon_request_wait(request));
  }
  *out = dtype == TENON_BOOL ? *(const uint8_t *)x.data : *(const int64_t *)x.data;
  return TENON_OK;
}

static tenon_status run_inside(tn_run *inner, const tn_held *arguments, tn_held *results) {
  const tn_graph *body = inner->graph;
  TN_TRY_MEMORY(inner->held = TN_NEW(&inner->region, tn_held *, body->values.count));
  for (int i = 0; i < body->inputs.count; i++) {
    const tn_value *value = body->inputs.items[i].value;
    if (value->id < 0) continue;
    tn_held *held;
    TENON_TRY(tn_check_kind(value, either(&arguments[i])));
    TENON_TRY(tn_hold(inner, value, &held));
    held->on_host = tenon_tensor_retain(&arguments[i].on_host);
    if (arguments[i].on_device.storage)
      TENON_TRY(tenon_contiguous(inner->request, &arguments[i].on_device, &held->on_device));
  }
  const tn_plan *plan = NULL;
  TENON_TRY(tn_borrow_first_plan(inner, &plan));
  const tenon_status status = tn_execute(inner, plan);
  tn_return_plan(plan);
  TENON_TRY(status);
  for (int i = 0; i < body->outputs.count; i++)
    TENON_TRY(fetch(inner, body->outputs.items[i].value, &results[i]));
  return TENON_OK;
}

static tenon_status run_body(const passage *p, const tn_graph *body, const tn_held *arguments) {
  tn_run inner = {.graph = body,
                  .request = p->run->request,
                  .placement = p->run->placement->bodies[body->place],
                  .counts = p->run->counts};
  const tenon_status status = run_inside(&inner, arguments, p->results);
  p->run->counts = inner.counts;
  tn_end_run(&inner);
  return status;
}

static tenon_status deliver(const passage *p, int index, const tn_held *result) {
  tn_held *held;
  TENON_TRY(tn_check_kind(p->node->outputs[index], either(result)));
  TENON_TRY(tn_hold(p->run, p->node->outputs[index], &held));
  held->on_host = tenon_tensor_retain(&result->on_host);
  return tenon_contiguous(p->run->request, either(result), &held->on_device);
}

static tenon_status run_if(const passage *p) {
  tn_graph *const *bodies = p->node->control->bodies;
  int64_t holds;
  TENON_TRY(read_scalar(p->run->request, "condition", p->arguments, TENON_BOOL, &holds));
  TENON_TRY(run_body(p, bodies[!holds], p->arguments + 1 + (holds ? 0 : bodies[0]->inputs.count)));
  for (int i = 0; i < p->node->output_count; i++) TENON_TRY(deliver(p, i, &p->results[i]));
  return TENON_OK;
}

static tenon_status slice_at(const tenon_tensor *x, int64_t index, tenon_tensor *out) {
  return tenon_tensor_as_strided(x, tn_count(x) ? index * x->strides[0] : 0, x->rank - 1,
                                 x->shape + 1, x->strides + 1, out);
}

static tenon_status allocate_stack(tenon_request *request, const tenon_tensor *slice,
                                   int64_t length, tenon_tensor *out) {
  int64_t shape[1 + TENON_MAX_RANK] = {length};
  memcpy(shape + 1, slice->shape, sizeof slice->shape);
  return tenon_tensor_empty(request, slice->dtype, 1 + slice->rank, shape, out);
}

// A stack starts with room for `expected` slices, and doubles when it is full.
static tenon_status push(tenon_request *request, tenon_tensor *stack, int64_t index,
                         int64_t expected, const tenon_tensor *slice) {
  TENON_SCOPED tenon_tensor place = {0};
  if (index == 0) TENON_TRY(allocate_stack(request, slice, expected, stack));
  if (index == stack->shape[0]) {
    TENON_SCOPED tenon_tensor full = *stack;
    *stack = (tenon_tensor){0};
    tenon_tensor larger = full;
    larger.shape[0] *= 2;
    TENON_TRY(tenon_tensor_empty(request, larger.dtype, larger.rank, larger.shape, stack));
    TENON_TRY(tenon_tensor_slice(stack, 0, 0, index, 1, &place));
    TENON_TRY(tenon_copy(request, &full, &place));
    tenon_tensor_release(&place);
  }
  TENON_TRY(slice_at(stack, index, &place));
  TENON_REQUIRE(tn_have_same_shape(&place, slice), "a stacked output is %s, but was %s before",
                TN_SHAPE_OF(slice), TN_SHAPE_OF(&place));
  return tenon_copy(request, slice, &place);
}

// With no slices, it has the shape that is known for them, and 0 for any size that is not.
static tenon_status trim_stack(tenon_request *request, const tn_port *port, int64_t length,
                               tenon_tensor *stack) {
  if (length > 0) return tenon_tensor_slice(stack, 0, 0, length, 1, stack);
  const tn_value *value = port->value;
  tenon_tensor slice = {.dtype = value->dtype ? value->dtype : port->about.dtype,
                        .rank = value->rank >= 0 ? value->rank : port->about.rank};
  if (slice.rank < 0) slice.rank = 0;
  for (int i = 0; i < slice.rank; i++) {
    const int64_t declared = slice.rank == port->about.rank ? port->about.shape[i] : 0;
    slice.shape[i] = value->shape ? value->shape[i] : declared > 0 ? declared : 0;
  }
  return allocate_stack(request, &slice, 0, stack);
}

static tenon_status count_trips(const passage *p, int64_t *trips) {
  const tn_control *control = p->node->control;
  *trips = INT64_MAX;
  if (p->node->inputs[TN_TRIPS])
    TENON_TRY(
        read_scalar(p->run->request, "trip count", &p->arguments[TN_TRIPS], TENON_INT64, trips));
  for (int i = 0; i < control->sequences; i++) {
    tn_held *argument = &p->arguments[TN_FIRST_STATE + control->states + i];
    const tenon_tensor *x = &p->sequences[i].on_device;
    TENON_TRY(tenon_contiguous(p->run->request, either(argument), &p->sequences[i].on_device));
    TENON_REQUIRE(x->rank > 0 && (i == 0 || x->shape[0] == *trips),
                  "sequence %d is %s, but all must have one length", i, TN_SHAPE_OF(x));
    *trips = x->shape[0];
  }
  if (control->sequences == 0 || (p->run->counts.scanned += *trips) <= MOST_SCANNED)
    return TENON_OK;
  return TENON_FAIL(TENON_UNSUPPORTED, "a run may scan at most %d steps", MOST_SCANNED);
}

// Only the host has it, so a body that computes with it costs no wait.
static tenon_status make_scalar(tenon_request *host, const void *value, tenon_dtype dtype,
                                tn_held *out) {
  release(out);
  return tenon_tensor_from_values(host, value, dtype, 0, NULL, &out->on_host);
}

static tenon_status iterate(const passage *p, tenon_request *host, int64_t index, int64_t trips) {
  const tn_control *control = p->node->control;
  tenon_request *request = p->run->request;
  TENON_TRY(tenon_request_check_stop(request));
  if (control->sequences == 0 && ++p->run->counts.iterations > MOST_ITERATIONS)
    return TENON_FAIL(TENON_UNSUPPORTED, "a run's loops may go round at most %d times",
                      MOST_ITERATIONS);
  TENON_TRY(make_scalar(host, &index, TENON_INT64, &p->arguments[TN_ITERATION]));
  for (int i = 0; i < control->sequences; i++) {
    tn_held *argument = &p->arguments[TN_FIRST_STATE + control->states + i];
    release(argument);
    TENON_TRY(slice_at(&p->sequences[i].on_device, index, &argument->on_device));
  }
  TENON_TRY(run_body(p, control->bodies[0], p->arguments));
  for (int i = 0; i < control->states; i++) {
    release(&p->arguments[TN_FIRST_STATE + i]);
    p->arguments[TN_FIRST_STATE + i] = p->results[1 + i];
    p->results[1 + i] = (tn_held){0};
  }
  for (int i = control->states; i < p->node->output_count; i++)
    TENON_TRY(push(request, &p->stacks[i].on_device, index, control->sequences ? trips : 1,
                   either(&p->results[1 + i])));
  return TENON_OK;
}

// As ONNX has it, the body's condition counts only if the loop was given one.
static tenon_status run_loop(const passage *p, tenon_request *host) {
  const tn_control *control = p->node->control;
  tenon_request *request = p->run->request;
  const bool has_condition = p->node->inputs[TN_CONDITION];
  int64_t trips, goes_on = true, done = 0;
  TENON_TRY(count_trips(p, &trips));
  if (has_condition)
    TENON_TRY(read_scalar(request, "condition", &p->arguments[TN_CONDITION], TENON_BOOL, &goes_on));
  TENON_TRY(make_scalar(host, &(bool){true}, TENON_BOOL, &p->arguments[TN_CONDITION]));
  for (; goes_on && done < trips; done++) {
    TENON_TRY(iterate(p, host, done, trips));
    if (has_condition)
      TENON_TRY(read_scalar(request, "condition", p->results, TENON_BOOL, &goes_on));
  }
  for (int i = 0; i < p->node->output_count; i++) {
    if (i >= control->states)
      TENON_TRY(trim_stack(request, &control->bodies[0]->outputs.items[1 + i], done,
                           &p->stacks[i].on_device));
    TENON_TRY(
        deliver(p, i, i < control->states ? &p->arguments[TN_FIRST_STATE + i] : &p->stacks[i]));
  }
  return TENON_OK;
}

static tenon_status pass_through(const passage *p, int index) {
  const tn_node *node = p->node;
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]) TENON_TRY(fetch(p->run, node->inputs[i], &p->arguments[i]));
  }
  for (int i = 0; i < node->input_count; i++) {
    const tn_value *x = node->inputs[i];
    if (x && x->last_use == index && p->run->held[x->id]) release(p->run->held[x->id]);
  }
  if (node->control->bodies[1]) return run_if(p);
  tenon_request *host = NULL;
  TENON_TRY(tn_begin_on(tenon_request_runtime(p->run->request), tenon_cpu(), &host));
  const tenon_status status = run_loop(p, host);
  tenon_request_end(host);
  return status;
}

tenon_status tn_run_control(tn_run *run, int index) {
  const tn_node *node = run->graph->nodes.items[index];
  const int inputs = node->input_count, outputs = node->output_count + 1;
  tn_held *all = TN_NEW(&run->region, tn_held, 2 * (inputs + outputs));
  TN_TRY_MEMORY(all);
  const passage p = {
      run, node, all, all + inputs, all + inputs + outputs, all + 2 * inputs + outputs};
  const tenon_status status = pass_through(&p, index);
  for (int i = 0; i < 2 * (inputs + outputs); i++) release(&all[i]);
  return tn_at_node(node->name, status);
}

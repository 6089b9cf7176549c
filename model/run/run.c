// From the caller's tensors to a run, and back.
#include "model/run/execute.h"
#include "tenon/ops.h"

// The caller's arguments. Without names, they are in the model's order.
typedef struct arguments {
  const char *const *names;
  const tenon_tensor *tensors;
  int count;
} arguments;

typedef struct invocation {
  tn_run run;
  const tn_plan *plan;
  const tenon_tensor **inputs, **outputs;  // By port, and NULL where the caller has none.
  tenon_tensor *made;                      // By port: outputs to hand over once all has gone well.
} invocation;

typedef struct long_text {
  char text[1024];
} long_text;

static long_text list_ports(const tn_ports *ports, const tenon_tensor **with_shapes) {
  long_text list = {""};
  for (size_t i = 0, used = 0; i < (size_t)ports->count && used < sizeof list.text; i++) {
    const tenon_tensor *x = with_shapes ? with_shapes[i] : NULL;
    if (with_shapes && !x) continue;
    used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s'%.100s'%s%s",
                             used ? ", " : "", ports->items[i].about.name, x ? " " : "",
                             x ? TN_SHAPE_OF(x) : "");
  }
  return list;
}

static tenon_status assign(const char *kind, const tn_ports *ports, arguments given,
                           const tenon_tensor **by_port) {
  TENON_REQUIRE(given.count >= 0 && (given.tensors || given.count == 0),
                "%ss is NULL, or has a negative count", kind);
  for (int i = 0; i < given.count; i++) {
    int port = given.names ? 0 : i;
    TENON_REQUIRE(!given.names || given.names[i], "the name of %s %d is NULL", kind, i);
    while (given.names && port < ports->count &&
           strcmp(ports->items[port].about.name, given.names[i]) != 0)
      port++;
    if (given.names && port == ports->count)
      return TENON_FAIL(TENON_NOT_FOUND, "the model has no %s '%s'; it has %s", kind,
                        given.names[i], list_ports(ports, NULL).text);
    TENON_REQUIRE(port < ports->count, "%d %ss were given, but the model has %d: %s", given.count,
                  kind, ports->count, list_ports(ports, NULL).text);
    TENON_REQUIRE(!by_port[port], "%s '%s' is given twice", kind, ports->items[port].about.name);
    by_port[port] = &given.tensors[i];
  }
  return TENON_OK;
}

static tenon_status check_input(const tenon_model_port *port, const tenon_tensor *x) {
  TENON_REQUIRE(x || port->is_optional, "input '%s' is missing; it must be %s", port->name,
                tenon_format_port(port).text);
  if (!x) return TENON_OK;
  bool fits = x->dtype == port->dtype && (port->rank < 0 || x->rank == port->rank);
  for (int i = 0; fits && i < port->rank; i++)
    fits = port->shape[i] < 0 || x->shape[i] == port->shape[i];
  TENON_REQUIRE(fits, "input '%s' is %s%s, but must be %s", port->name, tenon_dtype_name(x->dtype),
                TN_SHAPE_OF(x), tenon_format_port(port).text);
  return TENON_OK;
}

static tenon_status at_port(const char *kind, const tn_port *port, tenon_status status) {
  return status == TENON_OK
             ? status
             : TENON_FAIL(status, "%s '%s': %s", kind, port->about.name, tenon_error_message());
}

// Plans see every input as contiguous, so that only its shape tells them apart.
static tenon_status describe_input(invocation *call, const tn_port *port, const tenon_tensor *x) {
  tn_held *held;
  TENON_TRY(tn_hold(&call->run, port->value, &held));
  return tn_describe(x->dtype, x->rank, x->shape, &held->on_device);
}

static tenon_status with_input_shapes(const invocation *call, tenon_status status) {
  if (status != TENON_INVALID_ARGUMENT || call->run.graph->inputs.count == 0) return status;
  return TENON_FAIL(status, "%s; the inputs are %s", tenon_error_message(),
                    list_ports(&call->run.graph->inputs, call->inputs).text);
}

// Checks the inputs and finds the plan, without touching the device.
static tenon_status begin(invocation *call, tenon_request *request, const tenon_model *model,
                          arguments inputs, bool takes_descriptions) {
  TENON_REQUIRE(request && model, "the request or the model is NULL");
  const tn_graph *graph = &model->graph;
  tn_run *run = &call->run;
  *run = (tn_run){.graph = graph, .request = request};
  TN_TRY_MEMORY((run->held = TN_NEW(&run->region, tn_held *, graph->values.count)) &&
                (call->inputs = TN_NEW(&run->region, const tenon_tensor *, graph->inputs.count)));
  TENON_TRY(assign("input", &graph->inputs, inputs, call->inputs));
  for (int i = 0; i < graph->inputs.count; i++) {
    const tn_port *port = &graph->inputs.items[i];
    const tenon_tensor **x = &call->inputs[i];
    if (*x && !(*x)->storage && !(takes_descriptions && (*x)->dtype)) *x = NULL;
    TENON_TRY(check_input(&port->about, *x));
    if (*x && port->value->id >= 0)
      TENON_TRY(at_port("input", port, describe_input(call, port, *x)));
  }
  TENON_TRY(tn_find_placement(model, request, &run->placement));
  return with_input_shapes(call, tn_borrow_first_plan(run, &call->plan));
}

static void end(invocation *call) {
  for (int i = 0; call->made && i < call->run.graph->outputs.count; i++)
    tenon_tensor_release(&call->made[i]);
  tn_return_plan(call->plan);
  tn_end_run(&call->run);
}

// By the first and the last byte that each reaches.
static bool may_overlap(const tenon_tensor *a, const tenon_tensor *b) {
  if (!b || !b->storage || a->device.type != b->device.type || tn_count(a) == 0 || tn_count(b) == 0)
    return false;
  intptr_t ends[2][2];
  for (int side = 0; side < 2; side++) {
    const tenon_tensor *x = side ? b : a;
    const int64_t size = (int64_t)tenon_dtype_size(x->dtype);
    ends[side][0] = (intptr_t)x->data;
    ends[side][1] = (intptr_t)x->data + size;
    for (int i = 0; i < x->rank; i++)
      ends[side][x->strides[i] > 0] += (x->shape[i] - 1) * x->strides[i] * size;
  }
  return ends[0][0] < ends[1][1] && ends[1][0] < ends[0][1];
}

// A supplied output that shares memory with an input is written only at the end.
static tenon_status choose_targets(invocation *call) {
  tn_run *run = &call->run;
  const tn_graph *graph = run->graph;
  for (int i = 0; i < graph->outputs.count; i++) {
    const tenon_tensor *y = call->outputs[i];
    if (!y || !y->storage) continue;
    TENON_REQUIRE(y->rank >= 0 && y->rank <= TENON_MAX_RANK,
                  "output '%s' is not a tensor; one to be allocated must be zeroed",
                  graph->outputs.items[i].about.name);
    bool is_direct = tenon_tensor_is_contiguous(y) && y->device.type == run->placement->device.type;
    for (int j = 0; j < graph->inputs.count; j++)
      is_direct = is_direct && !may_overlap(y, call->inputs[j]);
    for (int j = 0; j < graph->outputs.count; j++)
      is_direct = is_direct && (j == i || !may_overlap(y, call->outputs[j]));
    if (!is_direct) continue;
    TN_TRY_MEMORY(run->targets ||
                  (run->targets = TN_NEW(&run->region, const tenon_tensor *, graph->values.count)));
    run->targets[graph->outputs.items[i].value->id] = y;
  }
  return TENON_OK;
}

// Makes a reference that is the caller's alone: to the result if it can be given away, else to a
// copy. A supplied output needs that only if writing the others could change the result.
static tenon_status make_output(invocation *call, int index) {
  const tn_value *value = call->run.graph->outputs.items[index].value;
  const tenon_tensor *result = tn_held_tensor(&call->run, value), *supplied = call->outputs[index];
  TENON_REQUIRE(result && result->storage, "its op did not produce it");
  bool is_shareable = call->run.held[value->id] && call->run.held[value->id]->is_whole;
  if (supplied->storage) {
    TENON_REQUIRE(tn_have_same_shape(supplied, result), "it is %s%s, but the result is %s%s",
                  tenon_dtype_name(supplied->dtype), TN_SHAPE_OF(supplied),
                  tenon_dtype_name(result->dtype), TN_SHAPE_OF(result));
    is_shareable = true;
  }
  for (int i = 0; i < call->run.graph->outputs.count && is_shareable; i++) {
    if (i != index)
      is_shareable = !may_overlap(result, call->outputs[i]) &&
                     (supplied->storage || result->storage != call->made[i].storage);
  }
  if (!is_shareable) return tenon_copy(call->run.request, result, &call->made[index]);
  call->made[index] = tenon_tensor_retain(result);
  return TENON_OK;
}

static tenon_status deliver(invocation *call) {
  const tn_ports *ports = &call->run.graph->outputs;
  for (int i = 0; i < ports->count; i++) {
    if (call->outputs[i]) TENON_TRY(at_port("output", &ports->items[i], make_output(call, i)));
  }
  for (int i = 0; i < ports->count; i++) {
    tenon_tensor *y = (tenon_tensor *)call->outputs[i];
    if (y && y->storage)
      TENON_TRY(
          at_port("output", &ports->items[i], tenon_copy(call->run.request, &call->made[i], y)));
  }
  for (int i = 0; i < ports->count; i++) {
    tenon_tensor *y = (tenon_tensor *)call->outputs[i];
    if (y && !y->storage) *y = tenon_tensor_retain(&call->made[i]);
  }
  return TENON_OK;
}

static tenon_status invoke(invocation *call, arguments outputs) {
  tn_run *run = &call->run;
  const tn_graph *graph = run->graph;
  TN_TRY_MEMORY(
      (call->outputs = TN_NEW(&run->region, const tenon_tensor *, graph->outputs.count)) &&
      (call->made = TN_NEW(&run->region, tenon_tensor, graph->outputs.count)));
  TENON_TRY(assign("output", &graph->outputs, outputs, call->outputs));
  TENON_TRY(choose_targets(call));
  for (int i = 0; i < graph->inputs.count; i++) {
    const tn_port *port = &graph->inputs.items[i];
    if (!call->inputs[i] || port->value->id < 0) continue;
    TENON_TRY(at_port(
        "input", port,
        tenon_contiguous(run->request, call->inputs[i], &run->held[port->value->id]->on_device)));
  }
  TENON_TRY(with_input_shapes(call, tn_execute(run, call->plan)));
  return deliver(call);
}

static tenon_status run_model(tenon_request *request, const tenon_model *model, arguments inputs,
                              arguments outputs) {
  invocation call = {0};
  tenon_status status = begin(&call, request, model, inputs, false);
  if (status == TENON_OK) status = invoke(&call, outputs);
  end(&call);
  return status;
}

tenon_status tenon_model_run(tenon_request *request, const tenon_model *model,
                             const tenon_tensor *inputs, int input_count, tenon_tensor *outputs,
                             int output_count) {
  return run_model(request, model, (arguments){NULL, inputs, input_count},
                   (arguments){NULL, outputs, output_count});
}

tenon_status tenon_model_run_by_name(tenon_request *request, const tenon_model *model,
                                     const char *const *input_names, const tenon_tensor *inputs,
                                     int input_count, const char *const *output_names,
                                     tenon_tensor *outputs, int output_count) {
  TENON_REQUIRE((input_names || input_count == 0) && (output_names || output_count == 0),
                "input_names or output_names is NULL");
  return run_model(request, model, (arguments){input_names, inputs, input_count},
                   (arguments){output_names, outputs, output_count});
}

tenon_status tenon_model_plan_memory(tenon_request *request, const tenon_model *model,
                                     const tenon_tensor *inputs, int input_count,
                                     tenon_model_memory *memory) {
  TENON_REQUIRE(memory && memory->struct_size >= sizeof *memory,
                "memory is NULL, or its struct_size is not set");
  invocation call = {0};
  const tenon_status status =
      begin(&call, request, model, (arguments){NULL, inputs, input_count}, true);
  if (status == TENON_OK) {
    const tn_plan *plan = call.plan;
    *memory = (tenon_model_memory){
        memory->struct_size, (uint64_t)plan->arena_bytes, (uint64_t)plan->most_live_bytes, 0,
        plan->end < model->graph.nodes.count ||
            (plan->steps.count && plan->steps.items[plan->steps.count - 1].allocates_outputs)};
    for (int i = 0; i < plan->buffers.count; i++) {
      if (plan->buffers.items[i].kind == TN_OUTLIVES_PLAN)
        memory->output_bytes += (uint64_t)plan->buffers.items[i].bytes;
    }
  }
  end(&call);
  return status;
}

static tenon_status check_rows(const invocation *call) {
  const tn_run *run = &call->run;
  int64_t rows = 0;
  for (int i = 0; i < run->graph->inputs.count; i++) {
    const tenon_tensor *x = call->inputs[i];
    if (!x) continue;
    if (x->rank == 0 || x->shape[0] == 0 || (rows && x->shape[0] != rows))
      return TENON_FAIL(TENON_UNSUPPORTED, "the inputs do not all begin with one number of rows");
    rows = x->shape[0];
  }
  if (rows == 0) return TENON_FAIL(TENON_UNSUPPORTED, "there are no inputs");
  const char *mixer = NULL;
  const tn_plan_input input = tn_start_of(run);
  if (rows > 1) TENON_TRY(tn_find_mixer(call->plan, &input, rows, &mixer));
  return mixer ? TENON_FAIL(TENON_UNSUPPORTED, "the rows may not stay apart at '%s'", mixer)
               : TENON_OK;
}

tenon_status tenon_model_check_rows(tenon_request *request, const tenon_model *model,
                                    const tenon_tensor *inputs, int input_count) {
  invocation call = {0};
  tenon_status status = begin(&call, request, model, (arguments){NULL, inputs, input_count}, true);
  if (status == TENON_OK) status = check_rows(&call);
  end(&call);
  return status;
}

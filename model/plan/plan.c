// Walks the nodes with the shapes of one run. Small results of what the host knows are computed,
// views move no data, and every other node becomes a step.
#include "model/plan/plan.h"

#include "model/ir/build.h"
#include "model/ir/evaluate.h"
#include "tenon/ops.h"

enum { UPLOAD_ALIGNMENT_WORDS = 2 };

typedef struct planned {
  tn_operand operand;  // Its layout is always set, and its buffer once the device needs it.
  tenon_tensor on_host;
  const tn_value *value;
  bool is_new;
} planned;

typedef struct planner {
  const tn_plan_input *input;
  tn_plan *plan;
  tn_region scratch;
  tenon_request *host;
  planned **by_id;
  TN_LIST(planned *) all;
  int node;
} planner;

static tenon_status add_buffer(planner *p, tn_buffer buffer, tn_operand *operand) {
  buffer.first_step = buffer.last_step = p->plan->steps.count;
  operand->buffer = p->plan->buffers.count;
  operand->offset = 0;
  return TN_APPEND(&p->plan->region, &p->plan->buffers, buffer) ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static tenon_status add_planned(planner *p, const tn_value *value, planned **out) {
  TN_TRY_MEMORY((*out = TN_NEW(&p->scratch, planned, 1)) && TN_APPEND(&p->scratch, &p->all, *out));
  **out = (planned){.operand.buffer = -1, .value = value};
  p->by_id[value->id] = *out;
  return TENON_OK;
}

// The first use of a constant, or of what the run holds, brings it in.
static tenon_status find(planner *p, const tn_value *value, planned **out) {
  if (!p->input->held[value->id] && value->fallback) value = value->fallback;
  if ((*out = p->by_id[value->id])) return TENON_OK;
  TENON_TRY(add_planned(p, value, out));
  const tn_held *held = p->input->held[value->id];
  const tenon_tensor *on_host = held ? &held->on_host : value->constant;
  const tenon_tensor *on_device = held                 ? &held->on_device
                                  : value->weight >= 0 ? &p->input->weights[value->weight]
                                                       : NULL;
  const bool is_on_device = on_device && on_device->dtype;
  TENON_REQUIRE(is_on_device || (on_host && on_host->storage),
                "an output of its custom op is used, but was not produced");
  (*out)->on_host = tenon_tensor_retain(on_host);
  (*out)->operand.layout = tn_layout_of(is_on_device ? *on_device : *on_host);
  if (!is_on_device) return TENON_OK;
  return add_buffer(p,
                    (tn_buffer){.kind = held ? TN_HELD : TN_IN_WEIGHTS,
                                .source = held ? value->id : value->weight},
                    &(*out)->operand);
}

static tenon_status bring_to_device(planner *p, planned *x) {
  if (x->operand.buffer >= 0) return TENON_OK;
  tn_plan *plan = p->plan;
  TENON_TRY(tenon_contiguous(p->host, &x->on_host, &x->on_host));
  const int first = plan->uploads.count;
  const int64_t bytes = tn_bytes(&x->on_host);
  while ((plan->uploads.count - first) * (int64_t)sizeof(int64_t) <= bytes ||
         plan->uploads.count % UPLOAD_ALIGNMENT_WORDS)
    TN_TRY_MEMORY(TN_APPEND(&plan->region, &plan->uploads, 0));
  if (bytes) memcpy(&plan->uploads.items[first], x->on_host.data, (size_t)bytes);
  x->operand.layout = tn_layout_of(x->on_host);
  return add_buffer(p, (tn_buffer){.kind = TN_UPLOADED, .offset = first * (int64_t)sizeof(int64_t)},
                    &x->operand);
}

static tenon_status define(planner *p, const tn_value *value, tn_operand operand, planned **out) {
  TENON_TRY(tn_check_kind(value, &operand.layout));
  TENON_TRY(add_planned(p, value, out));
  (*out)->operand = operand;
  (*out)->is_new = true;
  tn_buffer *buffer = operand.buffer < 0 ? NULL : &p->plan->buffers.items[operand.buffer];
  if (buffer && buffer->last_read < value->last_read) buffer->last_read = value->last_read;
  return TENON_OK;
}

static tenon_status add_step(planner *p, tn_plan_step step, planned *const *inputs,
                             tn_plan_step **out) {
  tn_plan *plan = p->plan;
  const int count = step.input_count + step.output_count;
  TN_TRY_MEMORY(step.operands = TN_NEW(&plan->region, tn_operand, count));
  for (int i = 0; i < count; i++) {
    step.operands[i].buffer = -1;
    if (i >= step.input_count || !inputs[i]) continue;
    TENON_TRY(bring_to_device(p, inputs[i]));
    step.operands[i] = inputs[i]->operand;
    plan->buffers.items[step.operands[i].buffer].last_step = plan->steps.count;
  }
  if (count > plan->most_operands) plan->most_operands = count;
  step.node = p->node;
  TN_TRY_MEMORY(TN_APPEND(&plan->region, &plan->steps, step));
  *out = &plan->steps.items[plan->steps.count - 1];
  return TENON_OK;
}

static bool have_same_layout(const tenon_tensor *a, const tenon_tensor *b) {
  bool same = a->dtype == b->dtype && a->rank == b->rank;
  for (int i = 0; same && i < a->rank; i++)
    same = a->shape[i] == b->shape[i] && (a->shape[i] == 1 || a->strides[i] == b->strides[i]);
  return same;
}

// Output 0 takes over the buffer of an input that nothing reads afterwards, where the op allows.
static tenon_status place_output(planner *p, tn_plan_step *step, int index,
                                 const tenon_tensor *layout) {
  tn_operand *output = &step->operands[step->input_count + index];
  output->layout = tn_layout_of(*layout);
  for (int i = 0; index == 0 && i < step->input_count && i < TENON_MAX_INPUTS; i++) {
    const tn_operand *input = &step->operands[i];
    if (input->buffer < 0 || !(step->op->inputs[i].flags & TENON_ARG_IN_PLACE)) continue;
    const tn_buffer *buffer = &p->plan->buffers.items[input->buffer];
    if (buffer->kind != TN_IN_ARENA || buffer->last_read != p->node ||
        buffer->bytes != tn_bytes(layout) || !have_same_layout(&input->layout, layout)) {
      continue;
    }
    output->buffer = input->buffer;
    return TENON_OK;
  }
  TENON_TRY(add_buffer(
      p, (tn_buffer){.kind = TN_IN_ARENA, .bytes = tn_bytes(layout), .last_read = -1}, output));
  tn_buffer *added = &p->plan->buffers.items[output->buffer];
  added->first_step = added->last_step = p->plan->steps.count - 1;
  return TENON_OK;
}

static tenon_status plan_view(planner *p, const tn_node *node, planned *x,
                              const tenon_tensor **inputs) {
  TENON_TRY(bring_to_device(p, x));
  inputs[0] = &x->operand.layout;
  tn_shape_result view;
  TENON_TRY(tn_apply_shape_op(node, inputs, &view));
  tn_operand operand = x->operand;
  if (view.needs_copy) {
    tn_plan_step *step;
    tenon_tensor dense;
    const tenon_op *copy = tn_builtin_op(tenon_request_runtime(p->host), "copy");
    TENON_TRY(tn_describe(inputs[0]->dtype, inputs[0]->rank, inputs[0]->shape, &dense));
    TENON_TRY(
        add_step(p, (tn_plan_step){.op = copy, .input_count = 1, .output_count = 1}, &x, &step));
    TENON_TRY(place_output(p, step, 0, &dense));
    operand = step->operands[1];
  }
  operand.layout = view.layout;
  operand.offset += view.offset * (int64_t)tenon_dtype_size(view.layout.dtype);
  return define(p, node->outputs[0], operand, &x);
}

static tenon_status plan_call(planner *p, const tn_node *node, planned *const *inputs,
                              const void *options, const tenon_tensor *outputs,
                              bool depends_on_data) {
  tn_plan_step *step;
  const tn_plan_step call = {
      0, node->op, options, NULL, node->first_host_input, node->output_count, depends_on_data};
  TENON_TRY(add_step(p, call, inputs, &step));
  for (int i = 0; i < node->output_count && !depends_on_data; i++) {
    TENON_REQUIRE(outputs[i].dtype || node->outputs[i]->last_use < 0,
                  "%s does not produce output %d", node->op->name, i);
    if (!outputs[i].dtype) continue;
    TENON_TRY(place_output(p, step, i, &outputs[i]));
    TENON_TRY(
        define(p, node->outputs[i], step->operands[step->input_count + i], &(planned *){NULL}));
  }
  return TENON_OK;
}

static tenon_status compute_on_host(planner *p, const tn_node *node, planned *const *found,
                                    const tenon_tensor **inputs, const void *options,
                                    tenon_tensor *outputs) {
  for (int i = 0; i < node->input_count && !tn_reads_only_shape(node); i++)
    inputs[i] = found[i] ? &found[i]->on_host : NULL;
  TENON_TRY(tn_evaluate(p->host, node, options, inputs, outputs));
  tenon_status status = TENON_OK;
  for (int i = 0; i < node->output_count; i++) {
    planned *result = NULL;
    if (status == TENON_OK && outputs[i].storage)
      status = define(p, node->outputs[i], (tn_operand){-1, 0, tn_layout_of(outputs[i])}, &result);
    if (status == TENON_OK && result) result->on_host = tenon_tensor_retain(&outputs[i]);
    tenon_tensor_release(&outputs[i]);
  }
  return status;
}

// Sets the plan's end if it cannot go past this node.
static tenon_status plan_node(planner *p, const tn_node *node) {
  if (node->control) {
    p->plan->end = p->node;
    return TENON_OK;
  }
  planned **found = TN_NEW(&p->scratch, planned *, node->input_count);
  const tenon_tensor **inputs = TN_NEW(&p->scratch, const tenon_tensor *, node->input_count);
  tenon_tensor *outputs = TN_NEW(&p->scratch, tenon_tensor, node->output_count);
  TN_TRY_MEMORY(found && inputs && outputs);
  bool is_for_host = !node->is_opaque, depends_on_data = false;
  for (int i = 0; i < node->input_count; i++) {
    if (!node->inputs[i]) continue;
    TENON_TRY(find(p, node->inputs[i], &found[i]));
    const bool is_known = found[i]->on_host.storage, is_needed = i >= node->first_host_input;
    if (is_needed && !is_known) {
      p->plan->end = p->node;
      return TENON_OK;
    }
    inputs[i] = is_needed ? &found[i]->on_host : &found[i]->operand.layout;
    if (!is_needed && !tn_reads_only_shape(node)) is_for_host &= is_known && tn_is_small(inputs[i]);
  }
  const void *options;
  TENON_TRY(tn_bind_options(&p->plan->region, node, inputs, &options));
  TENON_TRY(tn_infer_outputs(p->input->request, node, options, inputs, outputs));
  for (int i = 0; i < node->output_count; i++) {
    depends_on_data |= tn_depends_on_data(&outputs[i]);
    is_for_host &= !depends_on_data && tn_is_small(&outputs[i]);
  }
  if (is_for_host) return compute_on_host(p, node, found, inputs, options, outputs);
  if (!node->op) return plan_view(p, node, found[0], inputs);
  if (depends_on_data) p->plan->end = p->node + 1;
  return plan_call(p, node, found, options, outputs, depends_on_data);
}

static tenon_status keep_results(planner *p) {
  tn_plan *plan = p->plan;
  for (int i = 0; i < p->all.count; i++) {
    planned *x = p->all.items[i];
    if (!x->is_new || x->value->last_use < plan->end) continue;
    if (x->value->last_use == p->input->graph->nodes.count) TENON_TRY(bring_to_device(p, x));
    tn_plan_result result = {.value = x->value, .operand = x->operand};
    tn_buffer *buffer = x->operand.buffer < 0 ? NULL : &plan->buffers.items[x->operand.buffer];
    if (buffer && buffer->kind == TN_IN_ARENA) buffer->kind = TN_OUTLIVES_PLAN;
    result.is_whole = buffer && buffer->kind == TN_OUTLIVES_PLAN &&
                      buffer->bytes == tn_bytes(&x->operand.layout) &&
                      tenon_tensor_is_contiguous(&x->operand.layout);
    TN_TRY_MEMORY(TN_APPEND(&plan->region, &plan->results, result));
    // A copy, since a view would keep the memory of this run's request in the cache.
    if (x->on_host.storage)
      TENON_TRY(
          tenon_copy(p->host, &x->on_host, &plan->results.items[plan->results.count - 1].on_host));
  }
  return TENON_OK;
}

static tenon_status make(planner *p) {
  const tn_graph *graph = p->input->graph;
  TENON_TRY(tn_begin_on(tenon_request_runtime(p->input->request), tenon_cpu(), &p->host));
  TN_TRY_MEMORY(p->by_id = TN_NEW(&p->scratch, planned *, graph->values.count));
  p->plan->end = graph->nodes.count;
  for (p->node = p->input->first; p->node < p->plan->end; p->node++) {
    const tn_node *node = graph->nodes.items[p->node];
    TENON_TRY(tn_at_node(node->name, plan_node(p, node)));
  }
  p->plan->is_replayable =
      p->input->is_start && p->plan->end == graph->nodes.count && p->plan->steps.count > 1;
  for (int i = 0; i < p->plan->steps.count; i++) {
    const tn_plan_step *step = &p->plan->steps.items[i];
    p->plan->is_replayable &=
        !step->allocates_outputs && !graph->nodes.items[step->node]->is_opaque;
  }
  TENON_TRY(keep_results(p));
  return tn_place_buffers(p->plan);
}

tenon_status tn_make_plan(const tn_plan_input *input, tn_plan *plan) {
  planner p = {.input = input, .plan = plan};
  const tenon_status status = make(&p);
  for (int i = 0; i < p.all.count; i++) tenon_tensor_release(&p.all.items[i]->on_host);
  tenon_request_end(p.host);
  tn_region_free(&p.scratch);
  return status;
}

void tn_free_plan(tn_plan *plan) {
  for (int i = 0; i < plan->results.count; i++)
    tenon_tensor_release(&plan->results.items[i].on_host);
  tn_region_free(&plan->region);
}

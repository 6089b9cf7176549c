#include "model/ir/control.h"

// Only their names are of use: model/run/control.c runs these nodes.
static const tenon_op if_op = {.name = "if"}, loop_op = {.name = "loop"};

tn_graph *tn_add_body(tn_graph *outer) {
  tn_graph *body = outer->status == TENON_OK ? TN_NEW(&outer->region, tn_graph, 1) : NULL;
  if (!body || !TN_APPEND(&outer->region, &outer->bodies, body)) {
    tn_fail_graph(outer, TENON_OUT_OF_MEMORY);
    return NULL;
  }
  tn_begin_graph(body, outer->host);
  body->outer = outer;
  body->place = outer->bodies.count - 1;
  body->node_name = outer->node_name;
  return body;
}

static void add_port(tn_graph *body, tn_ports *ports, tn_port port) {
  if (body->status == TENON_OK && !TN_APPEND(&body->region, ports, port))
    tn_fail_graph(body, TENON_OUT_OF_MEMORY);
}

tn_value *tn_add_body_input(tn_graph *body, tenon_dtype dtype, int rank) {
  tn_value *value = tn_add_value(body);
  if (body->status == TENON_OK) value->dtype = dtype, value->rank = rank;
  add_port(body, &body->inputs, (tn_port){{.name = "", .dtype = dtype, .rank = -1}, value});
  return value;
}

void tn_add_body_output(tn_graph *body, tn_value *value, const tenon_model_port *declared) {
  value->uses++;
  add_port(body, &body->outputs,
           (tn_port){declared ? *declared : (tenon_model_port){.name = "", .rank = -1}, value});
}

// A constant stays one, so that the body can fold and pack it.
tn_value *tn_capture(tn_graph *body, tn_value *value) {
  if (body->outer->status != TENON_OK) return tn_fail_graph(body, body->outer->status);
  if (!value || value->captor == body) return value ? value->captured : NULL;
  tn_value *own;
  if (value->constant) {
    tenon_tensor shared = tenon_tensor_retain(value->constant);
    own = tn_share_constant(body, &shared);
  } else {
    own = tn_add_body_input(body, value->dtype, value->rank);
    if (body->status != TENON_OK || !TN_APPEND(&body->region, &body->captures, value))
      return tn_fail_graph(body, TENON_OUT_OF_MEMORY);
    own->shape = value->shape;
    own->declared_rank = value->declared_rank;
  }
  value->captor = body;
  return value->captured = own;
}

static tenon_status add_control(tn_graph *graph, const tenon_op *op, tn_control control,
                                tn_values given, int output_count, tn_node **out) {
  TN_LIST(tn_value *) inputs = {0};
  for (int i = 0; i < given.count; i++)
    TN_TRY_MEMORY(TN_APPEND(&graph->region, &inputs, given.items[i]));
  for (int i = 0; i < 2 && control.bodies[i]; i++) {
    const tn_graph *body = control.bodies[i];
    TENON_TRY(body->status);
    for (int j = 0; j < body->captures.count; j++)
      TN_TRY_MEMORY(TN_APPEND(&graph->region, &inputs, body->captures.items[j]));
  }
  TENON_REQUIRE(output_count > 0, "it has no outputs");
  TENON_TRY(
      tn_add_opaque_node(graph, op, (tn_values){inputs.items, inputs.count}, output_count, out));
  TN_TRY_MEMORY((*out)->control = tn_region_copy(&graph->region, &control, sizeof control));
  return TENON_OK;
}

static tenon_status add_if(tn_graph *graph, tn_value *condition, tn_graph *then,
                           tn_graph *otherwise, tn_node **out) {
  TENON_TRY(then->status ? then->status : otherwise->status);
  TENON_REQUIRE(then->outputs.count == otherwise->outputs.count,
                "its branches have %d and %d outputs", then->outputs.count,
                otherwise->outputs.count);
  TENON_TRY(add_control(graph, &if_op, (tn_control){.bodies = {then, otherwise}},
                        TN_VALUES(condition), then->outputs.count, out));
  for (int i = 0; i < then->outputs.count; i++) {
    const tn_value *a = then->outputs.items[i].value, *b = otherwise->outputs.items[i].value;
    TENON_REQUIRE(!a->dtype || !b->dtype || a->dtype == b->dtype,
                  "its branches give %s and %s for output %d", tenon_dtype_name(a->dtype),
                  tenon_dtype_name(b->dtype), i);
    (*out)->outputs[i]->dtype = a->dtype ? a->dtype : b->dtype;
    (*out)->outputs[i]->rank = a->rank == b->rank ? a->rank : -1;
  }
  return TENON_OK;
}

static tenon_status add_loop(tn_graph *graph, tn_graph *body, tn_values inputs, int states,
                             tn_node **out) {
  TENON_TRY(body->status);
  TENON_REQUIRE(body->outputs.count > states, "its body has too few outputs");
  const tn_control control = {{body}, states, inputs.count - TN_FIRST_STATE - states};
  TENON_TRY(add_control(graph, &loop_op, control, inputs, body->outputs.count - 1, out));
  for (int i = 0; i < (*out)->output_count; i++) {
    const tn_value *like = i < states ? body->inputs.items[TN_FIRST_STATE + i].value
                                      : body->outputs.items[1 + i].value;
    const int rank = like->rank < 0 ? -1 : like->rank + (i >= states);
    TENON_REQUIRE(rank <= TENON_MAX_RANK, "output %d would have rank %d", i, rank);
    (*out)->outputs[i]->dtype = like->dtype;
    (*out)->outputs[i]->rank = rank;
  }
  return TENON_OK;
}

tn_value **tn_add_if(tn_graph *graph, tn_value *condition, tn_graph *then, tn_graph *otherwise) {
  tn_node *node = NULL;
  if (graph->status == TENON_OK) graph->status = add_if(graph, condition, then, otherwise, &node);
  return graph->status == TENON_OK && node ? node->outputs : NULL;
}

tn_value **tn_add_loop(tn_graph *graph, tn_graph *body, tn_values inputs, int states) {
  tn_node *node = NULL;
  if (graph->status == TENON_OK) graph->status = add_loop(graph, body, inputs, states, &node);
  return graph->status == TENON_OK && node ? node->outputs : NULL;
}

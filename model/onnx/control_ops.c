// If, Loop and Scan.
#include "model/ir/control.h"
#include "model/onnx/scope.h"

static const onnx_GraphProto *subgraph(tn_onnx_node *n, const char *name) {
  const onnx_AttributeProto *found = tn_attribute(n, name, onnx_AttributeProto_GRAPH);
  if (found && onnx_AttributeProto_has_g(found)) return onnx_AttributeProto_g(found);
  TN_REFUSE_NODE(n, TENON_BAD_FILE, "attribute '%s' is missing", name);
  return NULL;
}

// Its inputs are those of `into` from `first` on, if that is a body. The outputs go to the body, or
// else are the node's own.
static tenon_status lower_subgraph(tn_onnx_node *n, const onnx_GraphProto *proto, tn_graph *into,
                                   int first) {
  tn_scope scope = {n->reader, into, n->scope, .caller = n->scope->caller};
  const bool is_inlined = into == n->graph;
  TENON_TRY(into->status);
  TENON_TRY(tn_open_graph(&scope, proto));
  size_t count;
  const onnx_ValueInfoProto *const *infos = onnx_GraphProto_input(proto, &count);
  const int given = is_inlined ? 0 : into->inputs.count - first;
  TN_REQUIRE_VALID(count == (size_t)given, "its subgraph has %zu inputs, but is given %d", count,
                   given);
  for (int i = 0; i < given; i++)
    tn_find_symbol(&scope, onnx_ValueInfoProto_name(infos[i]))->value =
        into->inputs.items[first + i].value;
  TENON_TRY(tn_lower_nodes(&scope));
  infos = onnx_GraphProto_output(proto, &count);
  TN_REQUIRE_VALID(count <= TENON_MAX_VARIADIC, "its subgraph has too many outputs");
  for (size_t i = 0; i < count; i++) {
    tenon_model_port declared;
    tn_value *value = tn_look_up(&scope, onnx_ValueInfoProto_name(infos[i]));
    TENON_TRY(into->status);
    TN_REQUIRE_VALID(value, "output %zu of its subgraph is absent", i);
    if (is_inlined && i < (size_t)n->output_count) n->out[i] = value;
    if (is_inlined) continue;
    TENON_TRY(tn_refuse_sequence(value));
    TENON_TRY(tn_read_port(&into->region, infos[i], &declared));
    tn_add_body_output(into, value, &declared);
  }
  return into->status;
}

// Returns whether all is well.
static bool fill(tn_onnx_node *n, const onnx_GraphProto *proto, tn_graph *into, int first) {
  if (n->graph->status == TENON_OK) tn_fail_graph(n->graph, lower_subgraph(n, proto, into, first));
  return n->graph->status == TENON_OK;
}

static tn_graph *add_body(tn_onnx_node *n) {
  n->reader->parts_made += TN_PARTS_IN_A_BODY;
  return tn_add_body(n->graph);
}

static void take_outputs(tn_onnx_node *n, tn_value **outputs) {
  for (int i = 0; outputs && i < n->output_count && i < outputs[0]->producer->output_count; i++)
    n->out[i] = outputs[i];
}

// With a constant condition, the other branch need not even suit the shapes.
static void branch(tn_onnx_node *n) {
  const onnx_GraphProto *then = subgraph(n, "then_branch"), *otherwise = subgraph(n, "else_branch");
  const tenon_tensor *known = n->in[0]->constant;
  if (known && known->dtype == TENON_BOOL && tn_count(known) == 1) {
    fill(n, *(const uint8_t *)known->data ? then : otherwise, n->graph, 0);
    return;
  }
  tn_graph *first = add_body(n), *second = add_body(n);
  if (fill(n, then, first, 0) && fill(n, otherwise, second, 0))
    take_outputs(n, tn_add_if(n->graph, n->in[0], first, second));
}

// A state's sizes may change as the loop goes round, but its type and rank may not.
tn_graph *tn_add_loop_body(tn_onnx_node *n, tn_values inputs, int states) {
  tn_graph *body = add_body(n);
  if (!body) return NULL;
  tn_add_body_input(body, TENON_INT64, 0);
  tn_add_body_input(body, TENON_BOOL, 0);
  for (int i = TN_FIRST_STATE; i < inputs.count; i++) {
    const tn_value *x = inputs.items[i];
    if (!x) TN_REFUSE_NODE(n, TENON_BAD_FILE, "input %d is missing", i);
    if (!x) return NULL;
    tn_add_body_input(body, x->dtype, x->rank < 0 ? -1 : x->rank - (i >= TN_FIRST_STATE + states));
  }
  return body;
}

static void loop(tn_onnx_node *n) {
  const onnx_GraphProto *proto = subgraph(n, "body");
  const tn_values inputs = {n->in,
                            n->input_count < TN_FIRST_STATE ? TN_FIRST_STATE : n->input_count};
  const int states = inputs.count - TN_FIRST_STATE;
  tn_graph *body = tn_add_loop_body(n, inputs, states);
  if (fill(n, proto, body, 0)) take_outputs(n, tn_add_loop(n->graph, body, inputs, states));
}

static int64_t item_or_0(tenon_int_list list, int index) {
  return index < list.count ? list.items[index] : 0;
}

// It is a loop whose condition stays true, over sequences that are turned to lie along axis 0.
static void scan(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const onnx_GraphProto *proto = subgraph(n, "body");
  const int64_t sequences = tn_required_int(n, "num_scan_inputs");
  const tenon_int_list in_axes = tn_ints(n, "scan_input_axes"),
                       in_reversed = tn_ints(n, "scan_input_directions"),
                       out_axes = tn_ints(n, "scan_output_axes"),
                       out_reversed = tn_ints(n, "scan_output_directions");
  if (sequences < 1 || sequences > n->input_count)
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "num_scan_inputs does not suit its %d inputs",
                   n->input_count);
  tn_value **all = TN_NEW(&n->reader->scratch, tn_value *, TN_FIRST_STATE + n->input_count);
  if (!all) tn_fail_graph(g, TENON_OUT_OF_MEMORY);
  if (!all || g->status != TENON_OK) return;
  const int states = n->input_count - (int)sequences;
  for (int i = 0; i < n->input_count; i++) {
    tn_value *x = n->in[i];
    const int64_t axis = i < states ? 0 : item_or_0(in_axes, i - states);
    if (axis) x = TN_FORMULA(g, "movedim(x, axis, 0)", x, axis);
    if (i >= states && item_or_0(in_reversed, i - states)) x = TN_FORMULA(g, "flip(x, 0)", x);
    all[TN_FIRST_STATE + i] = x;
  }
  const tn_values inputs = {all, TN_FIRST_STATE + n->input_count};
  tn_graph *body = tn_add_loop_body(n, inputs, states);
  if (body) tn_add_body_output(body, tn_add_scalar(body, TENON_BOOL, true), NULL);
  if (fill(n, proto, body, TN_FIRST_STATE)) take_outputs(n, tn_add_loop(g, body, inputs, states));
  for (int i = states; i < n->output_count && n->out[i]; i++) {
    tn_value *y = n->out[i];
    const int64_t axis = item_or_0(out_axes, i - states);
    if (item_or_0(out_reversed, i - states)) y = TN_FORMULA(g, "flip(y, 0)", y);
    n->out[i] = axis ? TN_FORMULA(g, "movedim(y, 0, axis)", y, axis) : y;
  }
}

// clang-format off
const tn_onnx_op tn_control_ops[] = {
    {"If",   1, 1, 1, branch, NULL},
    {"Loop", 1, 0, TN_ANY_OR_ABSENT, loop, NULL},
    {"Scan", 9, 1, TN_ANY_NUMBER, scan, NULL},
    {0}};
// clang-format on

// Goes through a scope's nodes, and gives each its inputs and attributes.
#include "model/onnx/scope.h"

// Functions, branches and loops, one within another.
enum { DEEPEST_SCOPE = 64 };

typedef struct node_state {
  enum { UNSEEN, WAITING, LOWERED } progress;
  size_t next_input;
  int waiter;  // The node to go back to, or -1.
} node_state;

// Nothing else tells the type and rank of a custom op's output. Each run checks them.
static tenon_status take_declaration(tn_reader *reader, const tn_symbol *symbol) {
  tn_value *value = symbol->value;
  if (!symbol->declared || !value->producer || (value->dtype && value->rank >= 0)) return TENON_OK;
  tenon_model_port port;
  TENON_TRY(tn_read_port(&reader->scratch, symbol->declared, &port));
  value->declared_rank = port.rank;
  if (!value->producer->is_opaque || value->producer->control) return TENON_OK;
  if (!value->dtype) value->dtype = port.dtype;
  value->rank = port.rank;
  return TENON_OK;
}

static tenon_status lower(tn_scope *scope, const onnx_NodeProto *proto) {
  tn_reader *reader = scope->reader;
  size_t input_count, output_count;
  const upb_StringView *inputs = onnx_NodeProto_input(proto, &input_count),
                       *outputs = onnx_NodeProto_output(proto, &output_count);
  if (input_count > TENON_MAX_VARIADIC || output_count > TENON_MAX_VARIADIC)
    return TENON_FAIL(TENON_UNSUPPORTED, "a node has at most %d inputs and as many outputs",
                      TENON_MAX_VARIADIC);
  tn_onnx_node node = {reader,
                       scope->graph,
                       scope,
                       proto,
                       .input_count = (int)input_count,
                       .output_count = (int)output_count};
  TN_TRY_MEMORY(
      (node.in = TN_NEW(&reader->scratch, tn_value *, input_count + TN_ABSENT_PADDING)) &&
      (node.out = TN_NEW(&reader->scratch, tn_value *, output_count + TN_ABSENT_PADDING)));
  const size_t constant_bytes = tn_outermost(node.graph)->constant_bytes;
  for (size_t i = 0; i < input_count; i++)
    node.in[i] = inputs[i].size ? tn_look_up(scope, inputs[i]) : NULL;
  TENON_TRY(node.graph->status);
  TENON_TRY(tn_read_attributes(&node, scope->caller));
  TENON_TRY(tn_lower_node(&node));
  for (size_t i = 0; i < output_count; i++) {
    if (!outputs[i].size) continue;
    tn_symbol *symbol = tn_find_symbol(scope, outputs[i]);
    TN_REQUIRE_VALID(node.out[i], "it has no output %zu", i);
    symbol->value = node.out[i];
    TENON_TRY(take_declaration(reader, symbol));
  }
  // Each call of a function has its own copy of the constants.
  const size_t copied =
      scope->caller ? tn_outermost(node.graph)->constant_bytes - constant_bytes : 0;
  reader->parts_made +=
      1 + (int64_t)(copied / TN_BYTES_IN_A_PART + (input_count + output_count) / 16);
  return tn_check_growth(reader);
}

// Moves to a node that `*current` still waits for, or lowers it and moves back.
static tenon_status advance(tn_scope *scope, node_state *states, int *current) {
  node_state *state = &states[*current];
  size_t count;
  const upb_StringView *inputs = onnx_NodeProto_input(scope->nodes[*current], &count);
  for (state->progress = WAITING; state->next_input < count; state->next_input++) {
    const upb_StringView name = inputs[state->next_input];
    const tn_symbol *symbol = name.size ? tn_find_symbol(scope, name) : NULL;
    TN_REQUIRE_VALID(symbol || !name.size || scope->outer, "nothing defines its input '%.*s'",
                     TN_SHOWN(name));
    if (!symbol || symbol->node < 0 || states[symbol->node].progress == LOWERED) continue;
    TN_REQUIRE_VALID(states[symbol->node].progress == UNSEEN,
                     "the graph has a cycle through '%.*s'", TN_SHOWN(name));
    states[symbol->node].waiter = *current;
    *current = symbol->node;
    return TENON_OK;
  }
  TENON_TRY(lower(scope, scope->nodes[*current]));
  state->progress = LOWERED;
  *current = state->waiter;
  return TENON_OK;
}

// What a function adds goes by the name of its call.
static tenon_status lower_all(tn_scope *scope) {
  tn_reader *reader = scope->reader;
  tn_graph *graph = scope->graph;
  node_state *states = TN_NEW(&reader->scratch, node_state, scope->node_count);
  TN_TRY_MEMORY(states);
  for (int i = 0; i < (int)scope->node_count; i++) {
    if (reader->depth == 1)
      tn_report_progress(reader->options, "reading", i, (int64_t)scope->node_count);
    states[i].waiter = -1;
    for (int current = states[i].progress == UNSEEN ? i : -1; current >= 0;) {
      if (!scope->caller)
        TN_TRY_MEMORY(graph->node_name =
                          tn_name_of_node(&graph->region, scope->nodes[current], current));
      const char *name = graph->node_name;
      const tenon_status status = advance(scope, states, &current);
      TENON_TRY(scope->caller ? status : tn_at_node(name, status));
    }
  }
  return TENON_OK;
}

tenon_status tn_enter_scope(tn_reader *reader) {
  if (++reader->depth <= DEEPEST_SCOPE) return TENON_OK;
  return TENON_FAIL(
      TENON_UNSUPPORTED,
      "a function calls itself, or functions, branches and loops are nested more than %d deep",
      DEEPEST_SCOPE);
}

tenon_status tn_lower_nodes(tn_scope *scope) {
  tn_reader *reader = scope->reader;
  tn_graph *outer = reader->graph;
  const char *name = scope->graph->node_name;
  TENON_TRY(tn_enter_scope(reader));
  reader->graph = scope->graph;
  const tenon_status status = lower_all(scope);
  reader->graph = outer;
  reader->depth--;
  scope->graph->node_name = name;
  return status;
}

tenon_status tn_check_growth(const tn_reader *reader) {
  if (reader->parts_made + tn_outermost(reader->graph)->values_made <= reader->most_parts)
    return TENON_OK;
  return TENON_FAIL(TENON_UNSUPPORTED,
                    "the graph grows past %" PRId64
                    " nodes and values, which is the most for a file of its size",
                    reader->most_parts);
}

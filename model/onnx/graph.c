// Resolves a graph's names, and lowers its nodes in an order in which each follows its inputs.
#include <stdlib.h>

#include "model/onnx/node.h"

// A name, and what defines it.
typedef struct symbol {
  upb_StringView name;
  const onnx_TensorProto *dense;
  const onnx_SparseTensorProto *sparse;
  const onnx_ValueInfoProto *input, *declared;
  int node;  // Or -1.
  tn_value *value;
} symbol;

typedef struct node_state {
  enum { UNSEEN, WAITING, LOWERED } progress;
  size_t next_input;
  int waiter;  // The node to go back to, or -1.
} node_state;

typedef struct walk {
  tn_reader *reader;
  const onnx_GraphProto *proto;
  const onnx_NodeProto *const *nodes;
  size_t node_count;
  TN_LIST(symbol) symbols;  // Sorted by name.
} walk;

static int by_name(const void *first, const void *second) {
  const upb_StringView a = ((const symbol *)first)->name, b = ((const symbol *)second)->name;
  return a.size != b.size ? (a.size > b.size) - (a.size < b.size)
         : a.size         ? memcmp(a.data, b.data, a.size)
                          : 0;
}

static symbol *find(const walk *w, upb_StringView name) {
  return w->symbols.count ? bsearch(&(symbol){.name = name}, w->symbols.items,
                                    (size_t)w->symbols.count, sizeof(symbol), by_name)
                          : NULL;
}

static bool add(walk *w, symbol s) { return TN_APPEND(&w->reader->scratch, &w->symbols, s); }

static tenon_status list_symbols(walk *w) {
  size_t count;
  const onnx_ValueInfoProto *const *inputs = onnx_GraphProto_input(w->proto, &count);
  for (size_t i = 0; i < count; i++)
    TN_TRY_MEMORY(
        add(w, (symbol){onnx_ValueInfoProto_name(inputs[i]), .input = inputs[i], .node = -1}));
  const onnx_TensorProto *const *dense = onnx_GraphProto_initializer(w->proto, &count);
  for (size_t i = 0; i < count; i++)
    TN_TRY_MEMORY(add(w, (symbol){onnx_TensorProto_name(dense[i]), .dense = dense[i], .node = -1}));
  const onnx_SparseTensorProto *const *sparse =
      onnx_GraphProto_sparse_initializer(w->proto, &count);
  for (size_t i = 0; i < count; i++) {
    TN_REQUIRE_VALID(onnx_SparseTensorProto_has_values(sparse[i]), "a sparse tensor has no values");
    TN_TRY_MEMORY(add(w, (symbol){onnx_TensorProto_name(onnx_SparseTensorProto_values(sparse[i])),
                                  .sparse = sparse[i], .node = -1}));
  }
  for (size_t i = 0; i < w->node_count; i++) {
    const upb_StringView *outputs = onnx_NodeProto_output(w->nodes[i], &count);
    for (size_t j = 0; j < count; j++)
      TN_TRY_MEMORY(!outputs[j].size || add(w, (symbol){outputs[j], .node = (int)i}));
  }
  return TENON_OK;
}

// Only an input and an initializer may share a name, which makes the input optional.
static tenon_status sort_symbols(walk *w) {
  symbol *all = w->symbols.items;
  if (w->symbols.count) qsort(all, (size_t)w->symbols.count, sizeof *all, by_name);
  int kept = 0;
  for (int i = 0; i < w->symbols.count; i++) {
    if (kept == 0 || by_name(&all[kept - 1], &all[i]) != 0) {
      all[kept++] = all[i];
      continue;
    }
    symbol *first = &all[kept - 1];
    const symbol input = first->input ? *first : all[i], stored = first->input ? all[i] : *first;
    TN_REQUIRE_VALID(
        input.input && !input.dense && !input.sparse && !stored.input && stored.node < 0,
        "'%.*s' is defined twice", TN_SHOWN(first->name));
    *first = stored;
    first->input = input.input;
  }
  w->symbols.count = kept;
  for (int is_output = 0; is_output < 2; is_output++) {
    size_t count;
    const onnx_ValueInfoProto *const *infos =
        (is_output ? onnx_GraphProto_output : onnx_GraphProto_value_info)(w->proto, &count);
    for (size_t i = 0; i < count; i++) {
      symbol *s = find(w, onnx_ValueInfoProto_name(infos[i]));
      if (s) s->declared = infos[i];
    }
  }
  return TENON_OK;
}

// An initializer is loaded when it is first used.
static tn_value *stored_value(tn_reader *reader, const symbol *s) {
  return s->dense ? tn_read_tensor(reader, s->dense) : tn_read_sparse_tensor(reader, s->sparse);
}

static tn_value *value_of(const walk *w, symbol *s) {
  if (!s->value) s->value = stored_value(w->reader, s);
  return s->value;
}

static tenon_status add_input(walk *w, symbol *s) {
  tn_graph *graph = w->reader->graph;
  tn_port port = {.value = tn_add_value(graph)};
  TENON_TRY(tn_read_port(w->reader, s->input, &port.about));
  const tenon_model_port *about = &port.about;
  TN_REQUIRE_VALID(about->dtype, "it has no type");
  port.about.is_optional = s->dense || s->sparse;
  tn_value *fallback = about->is_optional ? stored_value(w->reader, s) : NULL;
  TENON_TRY(graph->status);
  bool is_fixed = about->rank >= 0,
       suits = !fallback || (fallback->dtype == about->dtype &&
                             (about->rank < 0 || fallback->rank == about->rank));
  for (int i = 0; suits && i < about->rank; i++) {
    is_fixed &= about->shape[i] >= 0;
    suits = !fallback || about->shape[i] < 0 || fallback->shape[i] == about->shape[i];
  }
  TN_REQUIRE_VALID(suits, "its initializer is not %s", tenon_format_port(about).text);
  s->value = port.value;
  s->value->dtype = about->dtype;
  s->value->rank = about->rank;
  s->value->fallback = fallback;
  if (is_fixed)
    TN_TRY_MEMORY(s->value->shape =
                      tn_region_copy(&graph->region, about->shape, sizeof about->shape));
  return TN_APPEND(&graph->region, &graph->inputs, port) ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static tenon_status add_output(walk *w, const onnx_ValueInfoProto *info) {
  tn_graph *graph = w->reader->graph;
  symbol *s = find(w, onnx_ValueInfoProto_name(info));
  TN_REQUIRE_VALID(s, "nothing defines it");
  tn_port port = {.value = value_of(w, s)};
  TENON_TRY(graph->status);
  TENON_TRY(tn_read_port(w->reader, info, &port.about));
  TN_REQUIRE_VALID(!port.about.dtype || !port.value->dtype || port.about.dtype == port.value->dtype,
                   "it is declared as %s, but is %s", tenon_dtype_name(port.about.dtype),
                   tenon_dtype_name(port.value->dtype));
  port.value->uses++;
  return TN_APPEND(&graph->region, &graph->outputs, port) ? TENON_OK : TENON_OUT_OF_MEMORY;
}

typedef enum port_kind { REQUIRED_INPUTS, OPTIONAL_INPUTS, OUTPUTS } port_kind;

static tenon_status add_ports(walk *w, port_kind kind) {
  size_t count;
  const onnx_ValueInfoProto *const *infos =
      (kind == OUTPUTS ? onnx_GraphProto_output : onnx_GraphProto_input)(w->proto, &count);
  if (count > TENON_MAX_VARIADIC)
    return TENON_FAIL(TENON_UNSUPPORTED, "a model has at most %d inputs and as many outputs",
                      TENON_MAX_VARIADIC);
  TN_REQUIRE_VALID(count > 0 || kind != OUTPUTS, "the graph has no outputs");
  for (size_t i = 0; i < count; i++) {
    const upb_StringView name = onnx_ValueInfoProto_name(infos[i]);
    symbol *s = find(w, name);
    if (kind != OUTPUTS && (s->dense || s->sparse) != (kind == OPTIONAL_INPUTS)) continue;
    const tenon_status status = kind == OUTPUTS ? add_output(w, infos[i]) : add_input(w, s);
    if (status != TENON_OK)
      return TENON_FAIL(status, "%s '%.*s': %s", kind == OUTPUTS ? "output" : "input",
                        TN_SHOWN(name), tenon_error_message());
  }
  return TENON_OK;
}

// Nothing else tells the type and rank of a custom op's output. Each run checks them.
static tenon_status take_declaration(walk *w, const symbol *s) {
  if (!s->declared || !s->value->producer || !s->value->producer->is_opaque) return TENON_OK;
  tenon_model_port port;
  TENON_TRY(tn_read_port(w->reader, s->declared, &port));
  s->value->dtype = port.dtype;
  s->value->rank = port.rank;
  return TENON_OK;
}

static tenon_status lower(walk *w, const onnx_NodeProto *proto) {
  size_t input_count, output_count;
  const upb_StringView *inputs = onnx_NodeProto_input(proto, &input_count),
                       *outputs = onnx_NodeProto_output(proto, &output_count);
  if (input_count > TENON_MAX_VARIADIC || output_count > TENON_MAX_VARIADIC)
    return TENON_FAIL(TENON_UNSUPPORTED, "a node has at most %d inputs and as many outputs",
                      TENON_MAX_VARIADIC);
  tn_onnx_node node = {w->reader, w->reader->graph, proto, .input_count = (int)input_count,
                       .output_count = (int)output_count};
  TN_TRY_MEMORY(
      (node.in = TN_NEW(&w->reader->scratch, tn_value *, input_count + TN_ABSENT_PADDING)) &&
      (node.out = TN_NEW(&w->reader->scratch, tn_value *, output_count + TN_ABSENT_PADDING)));
  for (size_t i = 0; i < input_count; i++)
    node.in[i] = inputs[i].size ? value_of(w, find(w, inputs[i])) : NULL;
  TENON_TRY(node.graph->status);
  TENON_TRY(tn_lower_node(&node));
  for (size_t i = 0; i < output_count; i++) {
    if (!outputs[i].size) continue;
    symbol *s = find(w, outputs[i]);
    TN_REQUIRE_VALID(node.out[i], "it has no output %zu", i);
    s->value = node.out[i];
    TENON_TRY(take_declaration(w, s));
  }
  return TENON_OK;
}

// Moves to a node that `*current` still waits for, or lowers it and moves back.
static tenon_status advance(walk *w, node_state *states, int *current) {
  node_state *state = &states[*current];
  size_t count;
  const upb_StringView *inputs = onnx_NodeProto_input(w->nodes[*current], &count);
  for (state->progress = WAITING; state->next_input < count; state->next_input++) {
    const upb_StringView name = inputs[state->next_input];
    const symbol *s = find(w, name);
    if (!name.size) continue;
    TN_REQUIRE_VALID(s, "nothing defines its input '%.*s'", TN_SHOWN(name));
    if (s->node < 0 || states[s->node].progress == LOWERED) continue;
    TN_REQUIRE_VALID(states[s->node].progress == UNSEEN, "the graph has a cycle through '%.*s'",
                     TN_SHOWN(name));
    states[s->node].waiter = *current;
    *current = s->node;
    return TENON_OK;
  }
  TENON_TRY(lower(w, w->nodes[*current]));
  state->progress = LOWERED;
  *current = state->waiter;
  return TENON_OK;
}

static tenon_status lower_all(walk *w) {
  tn_graph *graph = w->reader->graph;
  node_state *states = TN_NEW(&w->reader->scratch, node_state, w->node_count);
  TN_TRY_MEMORY(states);
  for (int i = 0; i < (int)w->node_count; i++) {
    tn_report_progress(w->reader->options, "reading", i, (int64_t)w->node_count);
    states[i].waiter = -1;
    for (int current = states[i].progress == UNSEEN ? i : -1; current >= 0;) {
      TN_TRY_MEMORY(graph->node_name = tn_name_of_node(&graph->region, w->nodes[current], current));
      TENON_TRY(tn_at_node(graph->node_name, advance(w, states, &current)));
    }
  }
  return TENON_OK;
}

tenon_status tn_read_graph(tn_reader *reader, const onnx_GraphProto *graph, tn_tallies *types) {
  walk w = {.reader = reader, .proto = graph};
  w.nodes = onnx_GraphProto_node(graph, &w.node_count);
  if (w.node_count > TN_MOST_NODES)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has %zu nodes, but the most is %d", w.node_count,
                      TN_MOST_NODES);
  TENON_TRY(tn_survey_nodes(reader, w.nodes, (int)w.node_count, types));
  TENON_TRY(list_symbols(&w));
  TENON_TRY(sort_symbols(&w));
  TENON_TRY(add_ports(&w, REQUIRED_INPUTS));
  TENON_TRY(add_ports(&w, OPTIONAL_INPUTS));
  TENON_TRY(lower_all(&w));
  return add_ports(&w, OUTPUTS);
}

#include "model/onnx/scope.h"

#include <stdlib.h>

#include "model/ir/control.h"

static int by_name(const void *first, const void *second) {
  return tn_compare_views(((const tn_symbol *)first)->name, ((const tn_symbol *)second)->name);
}

tn_symbol *tn_find_symbol(const tn_scope *scope, upb_StringView name) {
  return scope->symbols.count ? bsearch(&(tn_symbol){.name = name}, scope->symbols.items,
                                        (size_t)scope->symbols.count, sizeof(tn_symbol), by_name)
                              : NULL;
}

static bool add(tn_scope *scope, tn_symbol symbol) {
  scope->reader->parts_made++;
  return TN_APPEND(&scope->reader->scratch, &scope->symbols, symbol);
}

// Only an input and an initializer may share a name, which makes the input optional.
static tenon_status add_outputs_and_sort(tn_scope *scope) {
  for (size_t i = 0, count; i < scope->node_count; i++) {
    const upb_StringView *outputs = onnx_NodeProto_output(scope->nodes[i], &count);
    for (size_t j = 0; j < count; j++)
      TN_TRY_MEMORY(!outputs[j].size || add(scope, (tn_symbol){outputs[j], .node = (int)i}));
  }
  tn_symbol *all = scope->symbols.items;
  if (scope->symbols.count) qsort(all, (size_t)scope->symbols.count, sizeof *all, by_name);
  int kept = 0;
  for (int i = 0; i < scope->symbols.count; i++) {
    if (kept == 0 || by_name(&all[kept - 1], &all[i]) != 0) {
      all[kept++] = all[i];
      continue;
    }
    tn_symbol *first = &all[kept - 1];
    const tn_symbol input = first->input ? *first : all[i], stored = first->input ? all[i] : *first;
    TN_REQUIRE_VALID(
        input.input && !input.dense && !input.sparse && !stored.input && stored.node < 0,
        "'%.*s' is defined twice", TN_SHOWN(first->name));
    *first = stored;
    first->input = input.input;
  }
  scope->symbols.count = kept;
  return tn_check_growth(scope->reader);
}

static void note_declarations(tn_scope *scope, const onnx_ValueInfoProto *const *infos,
                              size_t count) {
  scope->reader->parts_made += (int64_t)count;
  for (size_t i = 0; i < count; i++) {
    tn_symbol *symbol = tn_find_symbol(scope, onnx_ValueInfoProto_name(infos[i]));
    if (symbol) symbol->declared = infos[i];
  }
}

tenon_status tn_open_graph(tn_scope *scope, const onnx_GraphProto *proto) {
  size_t count;
  const onnx_ValueInfoProto *const *infos = onnx_GraphProto_input(proto, &count);
  for (size_t i = 0; i < count; i++)
    TN_TRY_MEMORY(
        add(scope, (tn_symbol){onnx_ValueInfoProto_name(infos[i]), .input = infos[i], .node = -1}));
  const onnx_TensorProto *const *dense = onnx_GraphProto_initializer(proto, &count);
  for (size_t i = 0; i < count; i++)
    TN_TRY_MEMORY(
        add(scope, (tn_symbol){onnx_TensorProto_name(dense[i]), .dense = dense[i], .node = -1}));
  const onnx_SparseTensorProto *const *sparse = onnx_GraphProto_sparse_initializer(proto, &count);
  for (size_t i = 0; i < count; i++) {
    TN_REQUIRE_VALID(onnx_SparseTensorProto_has_values(sparse[i]), "a sparse tensor has no values");
    const upb_StringView name = onnx_TensorProto_name(onnx_SparseTensorProto_values(sparse[i]));
    TN_TRY_MEMORY(add(scope, (tn_symbol){name, .sparse = sparse[i], .node = -1}));
  }
  scope->nodes = onnx_GraphProto_node(proto, &scope->node_count);
  TENON_TRY(add_outputs_and_sort(scope));
  infos = onnx_GraphProto_value_info(proto, &count);
  note_declarations(scope, infos, count);
  infos = onnx_GraphProto_output(proto, &count);
  note_declarations(scope, infos, count);
  return TENON_OK;
}

tenon_status tn_open_function(tn_scope *scope, const onnx_FunctionProto *proto) {
  const tn_onnx_node *call = scope->caller;
  size_t count;
  const upb_StringView *names = onnx_FunctionProto_input(proto, &count);
  TN_REQUIRE_VALID((size_t)call->input_count <= count, "its function takes at most %zu inputs",
                   count);
  for (size_t i = 0; i < count; i++)
    TN_TRY_MEMORY(
        add(scope, (tn_symbol){names[i], .node = -1,
                               .value = i < (size_t)call->input_count ? call->in[i] : NULL}));
  scope->nodes = onnx_FunctionProto_node(proto, &scope->node_count);
  TENON_TRY(add_outputs_and_sort(scope));
  const onnx_ValueInfoProto *const *infos = onnx_FunctionProto_value_info(proto, &count);
  note_declarations(scope, infos, count);
  return TENON_OK;
}

tn_value *tn_read_initializer(const tn_scope *scope, const tn_symbol *symbol) {
  tn_reader *reader = scope->reader;
  tn_graph *current = reader->graph;
  reader->graph = scope->graph;
  tn_value *value = symbol->dense ? tn_read_tensor(reader, symbol->dense)
                                  : tn_read_sparse_tensor(reader, symbol->sparse);
  reader->graph = current;
  return value;
}

tn_value *tn_look_up(const tn_scope *scope, upb_StringView name) {
  tn_graph *graph = scope->graph;
  tn_symbol *symbol = tn_find_symbol(scope, name);
  if (graph->status != TENON_OK) return &graph->stand_in;
  if (!symbol && scope->outer) {
    tn_value *value = tn_look_up(scope->outer, name);
    if (scope->outer->graph == graph) return value;
    tn_fail_graph(graph, tn_refuse_sequence(value));
    return tn_capture(graph, value);
  }
  if (!symbol || (!symbol->value && symbol->node >= 0))
    return tn_fail_graph(graph, TENON_FAIL(TENON_BAD_FILE, "nothing defines '%.*s'%s",
                                           TN_SHOWN(name), symbol ? " before this node" : ""));
  if (!symbol->value && (symbol->dense || symbol->sparse))
    symbol->value = tn_read_initializer(scope, symbol);
  return symbol->value;
}

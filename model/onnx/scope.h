// The names of a graph, a subgraph or one call of a function, and the nodes that define them.
#ifndef TENON_MODEL_ONNX_SCOPE_H_
#define TENON_MODEL_ONNX_SCOPE_H_

#include "model/onnx/node.h"

// A name, and what defines it.
typedef struct tn_symbol {
  upb_StringView name;
  const onnx_TensorProto *dense;
  const onnx_SparseTensorProto *sparse;
  const onnx_ValueInfoProto *input, *declared;
  int node;  // Or -1.
  tn_value *value;
} tn_symbol;

typedef struct tn_scope {
  tn_reader *reader;
  tn_graph *graph;             // Where its nodes go.
  struct tn_scope *outer;      // Whose names it sees, or NULL.
  const tn_onnx_node *caller;  // Of the function that it is in, or NULL.
  const onnx_NodeProto *const *nodes;
  size_t node_count;
  TN_LIST(tn_symbol) symbols;  // Sorted by name.
} tn_scope;

// These fill in the nodes and the symbols.
tenon_status tn_open_graph(tn_scope *scope, const onnx_GraphProto *proto);
tenon_status tn_open_function(tn_scope *scope, const onnx_FunctionProto *proto);

// Looks only in this scope. Returns NULL if it is not there.
tn_symbol *tn_find_symbol(const tn_scope *scope, upb_StringView name);

// These fail as the builder does. The second loads an initializer when it is first used, and
// captures a value of an outer graph. It returns NULL for an input that a function was not given.
tn_value *tn_read_initializer(const tn_scope *scope, const tn_symbol *symbol);
tn_value *tn_look_up(const tn_scope *scope, upb_StringView name);

// In an order in which each follows its inputs.
tenon_status tn_lower_nodes(tn_scope *scope);

#endif  // TENON_MODEL_ONNX_SCOPE_H_

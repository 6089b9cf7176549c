// A model's own functions, which are inlined at each call.
#include <stdlib.h>

#include "model/onnx/scope.h"

static int by_identity(const void *first, const void *second) {
  const tn_function *a = first, *b = second;
  int order = tn_compare_views(a->name, b->name);
  if (!order) order = tn_compare_views(a->domain, b->domain);
  return order ? order : tn_compare_views(a->overload, b->overload);
}

tenon_status tn_list_functions(tn_reader *reader, const onnx_ModelProto *model) {
  const onnx_FunctionProto *const *protos =
      onnx_ModelProto_functions(model, &reader->function_count);
  TN_TRY_MEMORY(reader->functions = TN_NEW(&reader->scratch, tn_function, reader->function_count));
  for (size_t i = 0, count; i < reader->function_count; i++) {
    tn_function *function = &reader->functions[i];
    *function = (tn_function){onnx_FunctionProto_name(protos[i]),
                              onnx_FunctionProto_domain(protos[i]),
                              onnx_FunctionProto_overload(protos[i]),
                              protos[i],
                              reader->opset,
                              false};
    const onnx_OperatorSetIdProto *const *imports =
        onnx_FunctionProto_opset_import(protos[i], &count);
    TENON_TRY(tn_read_opset(imports, count, &function->opset));
  }
  qsort(reader->functions, reader->function_count, sizeof(tn_function), by_identity);
  return TENON_OK;
}

tn_function *tn_find_function(const tn_reader *reader, const onnx_NodeProto *proto) {
  const tn_function wanted = {onnx_NodeProto_op_type(proto), onnx_NodeProto_domain(proto),
                              onnx_NodeProto_overload(proto), .proto = NULL};
  return bsearch(&wanted, reader->functions, reader->function_count, sizeof wanted, by_identity);
}

static tenon_status inline_call(tn_onnx_node *node, const onnx_FunctionProto *proto) {
  size_t count;
  const onnx_AttributeProto *const *defaults = onnx_FunctionProto_attribute_proto(proto, &count);
  // The first of a name is the one that is found.
  for (size_t i = 0; i < count; i++)
    TENON_TRY(tn_add_attribute(node, onnx_AttributeProto_name(defaults[i]), defaults[i]));
  tn_scope scope = {node->reader, node->graph, .caller = node};
  TENON_TRY(tn_open_function(&scope, proto));
  TENON_TRY(tn_lower_nodes(&scope));
  const upb_StringView *outputs = onnx_FunctionProto_output(proto, &count);
  for (size_t i = 0; i < count && i < (size_t)node->output_count; i++)
    node->out[i] = tn_look_up(&scope, outputs[i]);
  return node->graph->status;
}

tenon_status tn_call_function(tn_onnx_node *node, const tn_function *function) {
  tn_reader *reader = node->reader;
  const int opset = reader->opset;
  const bool owns_bytes = reader->owns_bytes;
  reader->opset = function->opset;
  reader->owns_bytes = false;  // Another call will read the same tensors.
  const tenon_status status = inline_call(node, function->proto);
  reader->opset = opset;
  reader->owns_bytes = owns_bytes;
  return status;
}

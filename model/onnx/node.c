// Finds what runs a node: a row of the tables, or in another domain the registered op of its name.
#include "model/onnx/node.h"

enum { LONGEST_OP_NAME = 256 };

static const tn_onnx_op *find_in(const tn_onnx_op *table, upb_StringView type, int opset) {
  for (const tn_onnx_op *row = table; type.size && row->type; row++) {
    if (row->type[0] == type.data[0] && row->since <= opset && tn_view_is(type, row->type))
      return row;
  }
  return NULL;
}

const tn_onnx_op *tn_find_row(const tn_reader *reader, const onnx_NodeProto *proto) {
  static const tn_onnx_op *const tables[] = {
      tn_math_ops,      tn_tensor_ops,     tn_index_ops,     tn_layer_ops,
      tn_norm_ops,      tn_activation_ops, tn_reduction_ops, tn_attention_ops,
      tn_recurrent_ops, tn_vision_ops,     tn_signal_ops,    tn_quantized_ops,
      tn_random_ops,    tn_control_ops,    tn_sequence_ops,  NULL};
  const upb_StringView type = onnx_NodeProto_op_type(proto), domain = onnx_NodeProto_domain(proto);
  const tn_onnx_op *row =
      tn_view_is(domain, "com.microsoft") ? find_in(tn_microsoft_ops, type, 1) : NULL;
  for (int i = 0; !row && tables[i] && tn_is_standard(domain); i++)
    row = find_in(tables[i], type, reader->opset);
  return row;
}

const tenon_op *tn_find_custom(const tn_reader *reader, const onnx_NodeProto *proto) {
  if (tn_is_standard(onnx_NodeProto_domain(proto))) return NULL;
  const upb_StringView type = onnx_NodeProto_op_type(proto);
  char name[LONGEST_OP_NAME];
  const tenon_op *op = NULL;
  snprintf(name, sizeof name, "%.*s", TN_SHOWN(type));
  return tenon_op_find(tenon_request_runtime(reader->graph->host), name, &op) == TENON_OK &&
                 tn_view_is(type, op->name)
             ? op
             : NULL;
}

int tn_rank_of(tn_onnx_node *node, tn_value *x) {
  if (x->rank < 0 && node->graph->status == TENON_OK) x->rank = x->declared_rank;
  if (x->rank < 0)
    TN_REFUSE_NODE(node, TENON_UNSUPPORTED,
                   "the rank of an input is needed; onnx.shape_inference can add it to the file");
  return x->rank;
}

const char *tn_name_of_node(tn_region *region, const onnx_NodeProto *proto, int index) {
  const upb_StringView name = onnx_NodeProto_name(proto);
  return name.size
             ? tn_region_copy(region, name.data, name.size)
             : tn_region_print(region, "%.*s #%d", TN_SHOWN(onnx_NodeProto_op_type(proto)), index);
}

static tenon_named_value convert_attribute(tn_onnx_node *node, const tn_onnx_attribute *attribute) {
  const char *name = tn_region_print(&node->reader->scratch, "%.*s", TN_SHOWN(attribute->name));
  if (!name) tn_fail_graph(node->graph, TENON_OUT_OF_MEMORY);
  switch (name ? onnx_AttributeProto_type(attribute->proto) : 0) {
    case onnx_AttributeProto_INT: return (tenon_named_value)TN_INTEGER(name, tn_int(node, name, 0));
    case onnx_AttributeProto_FLOAT:
      return (tenon_named_value)TN_REAL(name, tn_float(node, name, 0));
    case onnx_AttributeProto_STRING:
      return (tenon_named_value)TN_CHOICE(name, tn_string(node, name, ""));
    case onnx_AttributeProto_INTS: return (tenon_named_value)TN_INT_LIST(name, tn_ints(node, name));
    case onnx_AttributeProto_FLOATS:
      return (tenon_named_value){name, TENON_ATTR_FLOATS, {.floats = tn_floats(node, name)}};
    default:
      TN_REFUSE_NODE(node, TENON_UNSUPPORTED,
                     "attribute '%.*s' must be a number, a string or a list of numbers",
                     TN_SHOWN(attribute->name));
      return (tenon_named_value){0};
  }
}

static int count_named(const tenon_argument *arguments, int most) {
  int count = 0;
  while (count < most && arguments[count].name) count++;
  return count;
}

static tenon_status lower_custom(tn_onnx_node *node, const tenon_op *op) {
  tn_graph *graph = node->graph;
  const int count = node->attributes.count;
  tenon_named_value *attributes = TN_NEW(&node->reader->scratch, tenon_named_value, count);
  TN_TRY_MEMORY(attributes);
  for (int i = 0; i < count; i++)
    attributes[i] = convert_attribute(node, &node->attributes.items[i]);
  // An op that may write an input gets a copy, since weights and other nodes' values are shared.
  const int inputs = count_named(op->inputs, TENON_MAX_INPUTS),
            outputs = count_named(op->outputs, TENON_MAX_OUTPUTS);
  const tenon_op *copy = tn_builtin_op(tenon_request_runtime(graph->host), "copy");
  for (int i = 0; i < node->input_count && inputs > 0; i++) {
    if (node->in[i] && op->inputs[i < inputs ? i : inputs - 1].flags & TENON_ARG_MUTABLE)
      node->in[i] =
          tn_add_call(graph, &(tn_call){.opaque = copy, .inputs = TN_VALUES(node->in[i])})[0];
  }
  const tn_call call = {
      .opaque = op,
      .inputs = {node->in, node->input_count},
      .attributes = {attributes, count},
      .output_count = node->output_count > outputs ? node->output_count : outputs};
  tn_value **results = tn_add_call(graph, &call);
  TENON_TRY(graph->status);
  for (int i = 0; i < node->output_count; i++) node->out[i] = results[i];
  return TENON_OK;
}

tenon_status tn_lower_node(tn_onnx_node *node) {
  const tn_function *function = tn_find_function(node->reader, node->proto);
  if (function) return tn_call_function(node, function);
  const tenon_op *custom = tn_find_custom(node->reader, node->proto);
  const tn_onnx_op *row = custom ? NULL : tn_find_row(node->reader, node->proto);
  const bool takes_sequence = row && row->op && strcmp(row->op, TN_TAKES_SEQUENCE) == 0;
  for (int i = takes_sequence; i < node->input_count; i++)
    TENON_TRY(tn_refuse_sequence(node->in[i]));
  if (custom) return lower_custom(node, custom);
  // The survey misses only a subgraph that was passed to a function with an older opset.
  if (!row)
    return TENON_FAIL(TENON_UNSUPPORTED, "unsupported op: %.*s",
                      TN_SHOWN(onnx_NodeProto_op_type(node->proto)));
  TN_REQUIRE_VALID(node->input_count <= row->most_inputs, "%s takes at most %d inputs, but has %d",
                   row->type, row->most_inputs, node->input_count);
  for (int i = 0;
       i < row->required_inputs || (row->most_inputs == TN_ANY_NUMBER && i < node->input_count);
       i++)
    TN_REQUIRE_VALID(node->in[i], "input %d of %s is missing", i, row->type);
  node->op = row->op;
  row->lower(node);
  TENON_TRY(node->graph->status);
  for (int i = 0; i < node->attributes.count; i++) {
    if (!node->attributes.items[i].is_read)
      return TENON_FAIL(TENON_UNSUPPORTED, "%s does not take attribute '%.*s'", row->type,
                        TN_SHOWN(node->attributes.items[i].name));
  }
  return TENON_OK;
}

// Finds what runs a node: a row of the tables, or in another domain the registered op of its name.
#include "model/onnx/node.h"

enum { LONGEST_OP_NAME = 256, MOST_TYPES_NAMED = 32 };

static bool is_standard(const onnx_NodeProto *proto) {
  const upb_StringView domain = onnx_NodeProto_domain(proto);
  return !domain.size || tn_view_is(domain, "ai.onnx");
}

static const tn_onnx_op *find_standard(const tn_reader *reader, const onnx_NodeProto *proto) {
  const tn_onnx_op *const tables[] = {tn_math_ops, tn_layer_ops, tn_tensor_ops};
  const upb_StringView type = onnx_NodeProto_op_type(proto);
  for (size_t i = 0; i < sizeof tables / sizeof(void *) && type.size; i++) {
    for (const tn_onnx_op *row = tables[i]; row->type; row++) {
      if (row->type[0] == type.data[0] && row->since <= reader->opset &&
          tn_view_is(type, row->type))
        return row;
    }
  }
  return NULL;
}

static const tenon_op *find_custom(const tn_reader *reader, const onnx_NodeProto *proto) {
  const upb_StringView type = onnx_NodeProto_op_type(proto);
  char name[LONGEST_OP_NAME];
  const tenon_op *op = NULL;
  snprintf(name, sizeof name, "%.*s", TN_SHOWN(type));
  return tenon_op_find(tenon_request_runtime(reader->graph->host), name, &op) == TENON_OK &&
                 tn_view_is(type, op->name)
             ? op
             : NULL;
}

const char *tn_name_of_node(tn_region *region, const onnx_NodeProto *proto, int index) {
  const upb_StringView name = onnx_NodeProto_name(proto);
  return name.size
             ? tn_region_copy(region, name.data, name.size)
             : tn_region_print(region, "%.*s #%d", TN_SHOWN(onnx_NodeProto_op_type(proto)), index);
}

static bool have_same_type(const onnx_NodeProto *a, const onnx_NodeProto *b) {
  return upb_StringView_IsEqual(onnx_NodeProto_op_type(a), onnx_NodeProto_op_type(b)) &&
         upb_StringView_IsEqual(onnx_NodeProto_domain(a), onnx_NodeProto_domain(b));
}

// `firsts` has a node of each type.
static tenon_status refuse_types(tn_reader *reader, const onnx_NodeProto *const *nodes,
                                 const int *firsts, int count) {
  char text[(MOST_TYPES_NAMED + 1) * 160], *end = text;
  for (int i = 0; i < count && i < MOST_TYPES_NAMED; i++) {
    const onnx_NodeProto *proto = nodes[firsts[i]];
    const char *name = tn_name_of_node(&reader->scratch, proto, firsts[i]);
    TN_TRY_MEMORY(name);
    const upb_StringView type = onnx_NodeProto_op_type(proto),
                         domain = onnx_NodeProto_domain(proto);
    char shown[48], origin[48];
    snprintf(shown, sizeof shown, "%.*s", TN_SHOWN(type));
    snprintf(origin, sizeof origin, "opset %d", reader->opset);
    if (!is_standard(proto))
      snprintf(origin, sizeof origin, "domain %.*s", (int)(domain.size < 32 ? domain.size : 32),
               domain.data);
    end += sprintf(end, "%s%s (%s, node '%.56s')", i ? ", " : "", shown, origin, name);
  }
  return TENON_FAIL(TENON_UNSUPPORTED, "unsupported ops: %s%s", text,
                    count > MOST_TYPES_NAMED ? ", and more" : "");
}

tenon_status tn_survey_nodes(tn_reader *reader, const onnx_NodeProto *const *nodes, int count,
                             tn_tallies *types) {
  int firsts[MOST_TYPES_NAMED + 1], lacking = 0;
  for (int i = 0; i < count && lacking <= MOST_TYPES_NAMED; i++) {
    TN_REQUIRE_VALID(reader->opset || !is_standard(nodes[i]),
                     "the file names no opset for ONNX's own ops");
    const tn_onnx_op *row = is_standard(nodes[i]) ? find_standard(reader, nodes[i]) : NULL;
    const tenon_op *custom = is_standard(nodes[i]) ? NULL : find_custom(reader, nodes[i]);
    if (row || custom) {
      TN_TRY_MEMORY(tn_tally(&reader->graph->region, types, row ? row->type : custom->name, 1));
      continue;
    }
    int place = 0;
    while (place < lacking && !have_same_type(nodes[firsts[place]], nodes[i])) place++;
    if (place == lacking) firsts[lacking++] = i;
  }
  return lacking ? refuse_types(reader, nodes, firsts, lacking) : TENON_OK;
}

static tenon_status convert_attribute(tn_region *scratch, const onnx_AttributeProto *proto,
                                      tenon_named_value *out) {
  const upb_StringView name = onnx_AttributeProto_name(proto), text = onnx_AttributeProto_s(proto);
  const char *own_name = tn_region_copy(scratch, name.data, name.size);
  TN_TRY_MEMORY(own_name);
  size_t count;
  switch (onnx_AttributeProto_type(proto)) {
    case onnx_AttributeProto_INT:
      *out = (tenon_named_value)TN_INTEGER(own_name, onnx_AttributeProto_i(proto));
      return TENON_OK;
    case onnx_AttributeProto_FLOAT:
      *out = (tenon_named_value)TN_REAL(own_name, onnx_AttributeProto_f(proto));
      return TENON_OK;
    case onnx_AttributeProto_STRING:
      *out = (tenon_named_value)TN_CHOICE(own_name, tn_region_copy(scratch, text.data, text.size));
      return out->as.choice ? TENON_OK : TENON_OUT_OF_MEMORY;
    case onnx_AttributeProto_INTS: {
      const int64_t *items = onnx_AttributeProto_ints(proto, &count);
      *out = (tenon_named_value){own_name, TENON_ATTR_INTS, {.ints = {items, (int64_t)count}}};
      return TENON_OK;
    }
    case onnx_AttributeProto_FLOATS: {
      const float *items = onnx_AttributeProto_floats(proto, &count);
      double *wide = TN_NEW(scratch, double, count);
      TN_TRY_MEMORY(wide);
      for (size_t i = 0; i < count; i++) wide[i] = items[i];
      *out = (tenon_named_value){own_name, TENON_ATTR_FLOATS, {.floats = {wide, (int64_t)count}}};
      return TENON_OK;
    }
    default:
      return TENON_FAIL(TENON_UNSUPPORTED,
                        "attribute '%s' must be a number, a string or a list of numbers", own_name);
  }
}

static int count_named(const tenon_argument *arguments, int most) {
  int count = 0;
  while (count < most && arguments[count].name) count++;
  return count;
}

static tenon_status lower_custom(tn_onnx_node *node, const tenon_op *op) {
  if (!op) return TENON_NOT_FOUND;
  tn_graph *graph = node->graph;
  size_t count;
  const onnx_AttributeProto *const *protos = onnx_NodeProto_attribute(node->proto, &count);
  tenon_named_value *attributes = TN_NEW(&node->reader->scratch, tenon_named_value, count);
  TN_TRY_MEMORY(attributes);
  for (size_t i = 0; i < count; i++)
    TENON_TRY(convert_attribute(&node->reader->scratch, protos[i], &attributes[i]));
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
      .attributes = {attributes, (int)count},
      .output_count = node->output_count > outputs ? node->output_count : outputs};
  tn_value **results = tn_add_call(graph, &call);
  TENON_TRY(graph->status);
  for (int i = 0; i < node->output_count; i++) node->out[i] = results[i];
  return TENON_OK;
}

tenon_status tn_lower_node(tn_onnx_node *node) {
  if (!is_standard(node->proto)) return lower_custom(node, find_custom(node->reader, node->proto));
  const tn_onnx_op *row = find_standard(node->reader, node->proto);
  TN_REQUIRE_VALID(node->input_count <= row->most_inputs, "%s takes at most %d inputs, but has %d",
                   row->type, row->most_inputs, node->input_count);
  for (int i = 0;
       i < row->required_inputs || (row->most_inputs == TN_ANY_NUMBER && i < node->input_count);
       i++)
    TN_REQUIRE_VALID(node->in[i], "input %d of %s is missing", i, row->type);
  node->op = row->op;
  row->lower(node);
  TENON_TRY(node->graph->status);
  size_t count;
  const onnx_AttributeProto *const *attributes = onnx_NodeProto_attribute(node->proto, &count);
  for (size_t i = 0; i < count; i++) {
    if (i < 64 && node->attributes_read >> i & 1) continue;
    return TENON_FAIL(TENON_UNSUPPORTED, "%s does not take attribute '%.*s'", row->type,
                      TN_SHOWN(onnx_AttributeProto_name(attributes[i])));
  }
  return TENON_OK;
}

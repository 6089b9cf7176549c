#include "model/onnx/node.h"

enum { MOST_ATTRIBUTES = 64 };

tenon_status tn_add_attribute(tn_onnx_node *node, upb_StringView name,
                              const onnx_AttributeProto *proto) {
  if (node->attributes.count == MOST_ATTRIBUTES)
    return TENON_FAIL(TENON_UNSUPPORTED, "a node has at most %d attributes", MOST_ATTRIBUTES);
  node->reader->parts_made++;
  TN_TRY_MEMORY(TN_APPEND(&node->reader->scratch, &node->attributes,
                          (tn_onnx_attribute){name, proto, false}));
  return TENON_OK;
}

static tn_onnx_attribute *find(const tn_onnx_node *node, upb_StringView name) {
  for (int i = 0; node && i < node->attributes.count; i++) {
    if (upb_StringView_IsEqual(node->attributes.items[i].name, name))
      return &node->attributes.items[i];
  }
  return NULL;
}

// One that refers to what the caller lacks is left out.
tenon_status tn_read_attributes(tn_onnx_node *node, const tn_onnx_node *caller) {
  size_t count;
  const onnx_AttributeProto *const *all = onnx_NodeProto_attribute(node->proto, &count);
  node->reader->parts_made += (int64_t)count / MOST_ATTRIBUTES;
  for (size_t i = 0; i < count; i++) {
    const upb_StringView reference = onnx_AttributeProto_ref_attr_name(all[i]);
    const tn_onnx_attribute *given = reference.size ? find(caller, reference) : NULL;
    if (given || !reference.size)
      TENON_TRY(
          tn_add_attribute(node, onnx_AttributeProto_name(all[i]), given ? given->proto : all[i]));
  }
  return TENON_OK;
}

const onnx_AttributeProto *tn_attribute(tn_onnx_node *node, const char *name, int type) {
  tn_onnx_attribute *found = find(node, upb_StringView_FromString(name));
  if (!found) return NULL;
  found->is_read = true;
  if (onnx_AttributeProto_type(found->proto) == type) return found->proto;
  TN_REFUSE_NODE(node, TENON_BAD_FILE, "attribute '%s' has the wrong type", name);
  return NULL;
}

int64_t tn_int(tn_onnx_node *node, const char *name, int64_t otherwise) {
  const onnx_AttributeProto *found = tn_attribute(node, name, onnx_AttributeProto_INT);
  return found ? onnx_AttributeProto_i(found) : otherwise;
}

int64_t tn_required_int(tn_onnx_node *node, const char *name) {
  if (!tn_attribute(node, name, onnx_AttributeProto_INT))
    TN_REFUSE_NODE(node, TENON_BAD_FILE, "attribute '%s' is missing", name);
  return tn_int(node, name, 0);
}

double tn_float(tn_onnx_node *node, const char *name, double otherwise) {
  const onnx_AttributeProto *found = tn_attribute(node, name, onnx_AttributeProto_FLOAT);
  return found ? onnx_AttributeProto_f(found) : otherwise;
}

tenon_int_list tn_ints(tn_onnx_node *node, const char *name) {
  const onnx_AttributeProto *found = tn_attribute(node, name, onnx_AttributeProto_INTS);
  size_t count = 0;
  const int64_t *items = found ? onnx_AttributeProto_ints(found, &count) : NULL;
  return (tenon_int_list){items, (int64_t)count};
}

tenon_float_list tn_floats(tn_onnx_node *node, const char *name) {
  const onnx_AttributeProto *found = tn_attribute(node, name, onnx_AttributeProto_FLOATS);
  size_t count = 0;
  const float *items = found ? onnx_AttributeProto_floats(found, &count) : NULL;
  double *wide = TN_NEW(&node->reader->scratch, double, count);
  node->reader->parts_made += (int64_t)(count * sizeof *wide / TN_BYTES_IN_A_PART);
  if (!wide) tn_fail_graph(node->graph, TENON_OUT_OF_MEMORY);
  for (size_t i = 0; wide && i < count; i++) wide[i] = items[i];
  return (tenon_float_list){wide, wide ? (int64_t)count : 0};
}

tenon_dtype tn_dtype(tn_onnx_node *node, const char *name, tenon_dtype otherwise) {
  const int64_t type = tn_int(node, name, 0);
  if (type && node->graph->status == TENON_OK)
    node->graph->status = tn_read_dtype(type, &otherwise);
  return otherwise;
}

const char *tn_string(tn_onnx_node *node, const char *name, const char *otherwise) {
  const onnx_AttributeProto *found = tn_attribute(node, name, onnx_AttributeProto_STRING);
  const upb_StringView text = found ? onnx_AttributeProto_s(found) : (upb_StringView){0};
  const char *copy =
      text.size ? tn_region_copy(&node->reader->scratch, text.data, text.size) : otherwise;
  node->reader->parts_made += (int64_t)text.size / TN_BYTES_IN_A_PART;
  if (!copy) tn_fail_graph(node->graph, TENON_OUT_OF_MEMORY);
  return copy ? copy : otherwise;
}

int tn_choice(tn_onnx_node *node, const char *name, const char *const *choices) {
  const onnx_AttributeProto *found = tn_attribute(node, name, onnx_AttributeProto_STRING);
  const upb_StringView text = found ? onnx_AttributeProto_s(found) : (upb_StringView){0};
  for (int i = 0; choices[i]; i++) {
    if (!text.size || tn_view_is(text, choices[i])) return i;
  }
  TN_REFUSE_NODE(node, TENON_BAD_FILE, "attribute '%s' cannot be '%.*s'", name, TN_SHOWN(text));
  return 0;
}

tn_value *tn_ints_or_input(tn_onnx_node *node, const char *name, int index) {
  const tenon_int_list list = node->in[index] ? (tenon_int_list){0} : tn_ints(node, name);
  return list.count ? tn_add_list(node->graph, list) : node->in[index];
}

bool tn_wants_output(const tn_onnx_node *node, int index) {
  size_t count;
  const upb_StringView *names = onnx_NodeProto_output(node->proto, &count);
  return (size_t)index < count && names[index].size > 0;
}

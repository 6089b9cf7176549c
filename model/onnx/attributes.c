#include "model/onnx/node.h"

const onnx_AttributeProto *tn_attribute(tn_onnx_node *node, const char *name, int type) {
  size_t count;
  const onnx_AttributeProto *const *all = onnx_NodeProto_attribute(node->proto, &count);
  for (size_t i = 0; i < count && i < 64; i++) {
    if (!tn_view_is(onnx_AttributeProto_name(all[i]), name)) continue;
    node->attributes_read |= UINT64_C(1) << i;
    if (onnx_AttributeProto_type(all[i]) == type) return all[i];
    TN_REFUSE_NODE(node, TENON_BAD_FILE, "attribute '%s' has the wrong type", name);
  }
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

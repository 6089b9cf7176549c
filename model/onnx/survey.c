// Looks at every node before any is lowered, so that one message names all that Tenon lacks.
#include "model/onnx/node.h"

enum { MOST_TYPES_NAMED = 32, LONGEST_MENTION = 160 };

typedef struct survey {
  tn_reader *reader;
  tn_tallies *types;
  size_t node_count;
  int lacking_count;
  const onnx_NodeProto *lacking[MOST_TYPES_NAMED + 1];  // A node of each type.
  char text[(MOST_TYPES_NAMED + 1) * LONGEST_MENTION];
} survey;

static bool have_same_type(const onnx_NodeProto *a, const onnx_NodeProto *b) {
  return upb_StringView_IsEqual(onnx_NodeProto_op_type(a), onnx_NodeProto_op_type(b)) &&
         upb_StringView_IsEqual(onnx_NodeProto_domain(a), onnx_NodeProto_domain(b));
}

static tenon_status note_lack(survey *s, const onnx_NodeProto *proto, int index) {
  for (int i = 0; i < s->lacking_count; i++) {
    if (i == MOST_TYPES_NAMED || have_same_type(s->lacking[i], proto)) return TENON_OK;
  }
  const char *name = tn_name_of_node(&s->reader->scratch, proto, index);
  TN_TRY_MEMORY(name);
  const upb_StringView type = onnx_NodeProto_op_type(proto), domain = onnx_NodeProto_domain(proto);
  char shown[48], origin[48], *end = strchr(s->text, 0);
  snprintf(shown, sizeof shown, "%.*s", TN_SHOWN(type));
  snprintf(origin, sizeof origin, "opset %d", s->reader->opset);
  if (!tn_is_standard(domain))
    snprintf(origin, sizeof origin, "domain %.*s", (int)(domain.size < 32 ? domain.size : 32),
             domain.data);
  snprintf(end, LONGEST_MENTION,
           s->lacking_count < MOST_TYPES_NAMED ? ", %s (%s, node '%.50s')" : ", and more", shown,
           origin, name);
  s->lacking[s->lacking_count++] = proto;
  return TENON_OK;
}

static tenon_status visit_all(survey *s, const onnx_NodeProto *const *nodes, size_t count);

static tenon_status visit_graph(survey *s, const onnx_GraphProto *graph) {
  size_t count;
  const onnx_NodeProto *const *nodes = onnx_GraphProto_node(graph, &count);
  return visit_all(s, nodes, count);
}

static tenon_status visit_function(survey *s, tn_function *function) {
  if (function->is_surveyed) return TENON_OK;
  function->is_surveyed = true;
  size_t count;
  const onnx_NodeProto *const *nodes = onnx_FunctionProto_node(function->proto, &count);
  const int opset = s->reader->opset;
  s->reader->opset = function->opset;
  const tenon_status status = visit_all(s, nodes, count);
  s->reader->opset = opset;
  return status;
}

static tenon_status visit(survey *s, const onnx_NodeProto *proto, int index) {
  tn_reader *reader = s->reader;
  size_t count;
  const onnx_AttributeProto *const *attributes = onnx_NodeProto_attribute(proto, &count);
  for (size_t i = 0; i < count; i++) {
    if (onnx_AttributeProto_has_g(attributes[i]))
      TENON_TRY(visit_graph(s, onnx_AttributeProto_g(attributes[i])));
  }
  tn_function *function = tn_find_function(reader, proto);
  if (function) return visit_function(s, function);
  TN_REQUIRE_VALID(reader->opset || !tn_is_standard(onnx_NodeProto_domain(proto)),
                   "the file names no opset for ONNX's own ops");
  const tenon_op *custom = tn_find_custom(reader, proto);
  const tn_onnx_op *row = custom ? NULL : tn_find_row(reader, proto);
  if (!row && !custom) return note_lack(s, proto, index);
  TN_TRY_MEMORY(tn_tally(&reader->graph->region, s->types, row ? row->type : custom->name, 1));
  return TENON_OK;
}

static tenon_status visit_all(survey *s, const onnx_NodeProto *const *nodes, size_t count) {
  if ((s->node_count += count) > TN_MOST_NODES)
    return TENON_FAIL(TENON_UNSUPPORTED, "it has %zu nodes, but the most is %d", s->node_count,
                      TN_MOST_NODES);
  TENON_TRY(tn_enter_scope(s->reader));
  for (size_t i = 0; i < count; i++) TENON_TRY(visit(s, nodes[i], (int)i));
  s->reader->depth--;
  return TENON_OK;
}

tenon_status tn_survey_nodes(tn_reader *reader, const onnx_GraphProto *graph, tn_tallies *types) {
  survey s = {.reader = reader, .types = types};
  TENON_TRY(visit_graph(&s, graph));
  return s.lacking_count ? TENON_FAIL(TENON_UNSUPPORTED, "unsupported ops:%s", s.text + 1)
                         : TENON_OK;
}

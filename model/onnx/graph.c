// The outermost graph, whose inputs and outputs are the model's.
#include "model/onnx/scope.h"

static tenon_status add_input(tn_scope *scope, tn_symbol *s) {
  tn_graph *graph = scope->graph;
  tn_port port = {.value = tn_add_value(graph)};
  TENON_TRY(tn_read_port(&graph->region, s->input, &port.about));
  const tenon_model_port *about = &port.about;
  TN_REQUIRE_VALID(about->dtype, "it has no type");
  port.about.is_optional = s->dense || s->sparse;
  tn_value *fallback = about->is_optional ? tn_read_initializer(scope, s) : NULL;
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

static tenon_status add_output(tn_scope *scope, const onnx_ValueInfoProto *info) {
  tn_graph *graph = scope->graph;
  TN_REQUIRE_VALID(tn_find_symbol(scope, onnx_ValueInfoProto_name(info)), "nothing defines it");
  tn_port port = {.value = tn_look_up(scope, onnx_ValueInfoProto_name(info))};
  TENON_TRY(graph->status);
  TENON_TRY(tn_refuse_sequence(port.value));
  TENON_TRY(tn_read_port(&graph->region, info, &port.about));
  TN_REQUIRE_VALID(!port.about.dtype || !port.value->dtype || port.about.dtype == port.value->dtype,
                   "it is declared as %s, but is %s", tenon_dtype_name(port.about.dtype),
                   tenon_dtype_name(port.value->dtype));
  port.value->uses++;
  return TN_APPEND(&graph->region, &graph->outputs, port) ? TENON_OK : TENON_OUT_OF_MEMORY;
}

typedef enum port_kind { REQUIRED_INPUTS, OPTIONAL_INPUTS, OUTPUTS } port_kind;

static tenon_status add_ports(tn_scope *scope, const onnx_GraphProto *proto, port_kind kind) {
  size_t count;
  const onnx_ValueInfoProto *const *infos =
      (kind == OUTPUTS ? onnx_GraphProto_output : onnx_GraphProto_input)(proto, &count);
  if (count > TENON_MAX_VARIADIC)
    return TENON_FAIL(TENON_UNSUPPORTED, "a model has at most %d inputs and as many outputs",
                      TENON_MAX_VARIADIC);
  TN_REQUIRE_VALID(count > 0 || kind != OUTPUTS, "the graph has no outputs");
  for (size_t i = 0; i < count; i++) {
    const upb_StringView name = onnx_ValueInfoProto_name(infos[i]);
    tn_symbol *s = tn_find_symbol(scope, name);
    if (kind != OUTPUTS && (s->dense || s->sparse) != (kind == OPTIONAL_INPUTS)) continue;
    const tenon_status status = kind == OUTPUTS ? add_output(scope, infos[i]) : add_input(scope, s);
    if (status != TENON_OK)
      return TENON_FAIL(status, "%s '%.*s': %s", kind == OUTPUTS ? "output" : "input",
                        TN_SHOWN(name), tenon_error_message());
  }
  return TENON_OK;
}

tenon_status tn_read_graph(tn_reader *reader, const onnx_GraphProto *graph, tn_tallies *types) {
  tn_scope scope = {.reader = reader, .graph = reader->graph};
  TENON_TRY(tn_survey_nodes(reader, graph, types));
  TENON_TRY(tn_open_graph(&scope, graph));
  TENON_TRY(add_ports(&scope, graph, REQUIRED_INPUTS));
  TENON_TRY(add_ports(&scope, graph, OPTIONAL_INPUTS));
  TENON_TRY(tn_lower_nodes(&scope));
  return add_ports(&scope, graph, OUTPUTS);
}

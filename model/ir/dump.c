// A graph as text, with a line for each node: %4 float32[?, ?] = add(%3, float32[8])  # name
#include "model/ir/graph.h"
#include "tenon/host.h"

static void print_name(const char *name, FILE *file) {
  char shown[1024];
  snprintf(shown, sizeof shown, "%s", name);
  tenon_make_printable(shown);
  fprintf(file, "  # %s\n", shown);
}

static void print_type(const tn_value *value, FILE *file) {
  tenon_model_port port = {.dtype = value->dtype, .rank = value->rank};
  for (int i = 0; i < port.rank; i++) port.shape[i] = value->shape ? value->shape[i] : -1;
  fputs(tenon_format_port(&port).text, file);
}

static void print_input(const tn_value *value, FILE *file) {
  if (!value) {
    fputc('-', file);
  } else if (value->constant && !value->producer) {
    print_type(value, file);
  } else {
    fprintf(file, "%%%d", value->id);
  }
}

void tn_dump_graph(const tn_graph *graph, const char *title, FILE *file) {
  fprintf(file, "== %s\n", title);
  for (int i = 0; i < graph->inputs.count; i++) {
    const tn_port *port = &graph->inputs.items[i];
    fprintf(file, "%%%d %s = input", port->value->id,
            tenon_format_port(&(tenon_model_port){.dtype = port->about.dtype, .rank = -1}).text);
    print_name(port->about.name, file);
  }
  for (int i = 0; i < graph->nodes.count; i++) {
    const tn_node *node = graph->nodes.items[i];
    if (node->is_dead) continue;
    for (int j = 0; j < node->output_count; j++) {
      fprintf(file, "%s%%%d ", j ? ", " : "", node->outputs[j]->id);
      print_type(node->outputs[j], file);
    }
    fprintf(file, " = %s(", tn_op_name(node));
    for (int j = 0; j < node->input_count; j++) {
      if (j) fputs(", ", file);
      print_input(node->inputs[j], file);
    }
    fputc(')', file);
    print_name(node->name, file);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    fputs("output ", file);
    print_input(graph->outputs.items[i].value, file);
    print_name(graph->outputs.items[i].about.name, file);
  }
}

tenon_port_text tenon_format_port(const tenon_model_port *port) {
  tenon_port_text out = {""};
  if (!port) return out;
  char *end =
      out.text + sprintf(out.text, "%s[%s", port->dtype ? tenon_dtype_name(port->dtype) : "any",
                         port->rank < 0 ? "..." : "");
  for (int i = 0; i < port->rank && i < TENON_MAX_RANK; i++) {
    const char *symbol = port->symbols[i] && *port->symbols[i] ? port->symbols[i] : "?",
               *comma = i ? ", " : "";
    end += port->shape[i] < 0 ? sprintf(end, "%s%.56s", comma, symbol)
                              : sprintf(end, "%s%" PRId64, comma, port->shape[i]);
  }
  *end = ']';
  tenon_make_printable(out.text);
  return out;
}

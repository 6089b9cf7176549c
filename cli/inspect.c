#include "cli/cli.h"

enum { LINE_WIDTH = 100 };

static void print_ports(const char *title, const tenon_model *model,
                        const tenon_model_port *(*port_at)(const tenon_model *, int)) {
  int width = 0;
  for (int i = 0; port_at(model, i); i++) {
    const int length = (int)strlen(shown(port_at(model, i)->name).text);
    if (length > width && length < LINE_WIDTH / 2) width = length;
  }
  printf("%s\n", title);
  for (int i = 0; port_at(model, i); i++) {
    const tenon_model_port *port = port_at(model, i);
    printf("  %-*s  %s%s\n", width, shown(port->name).text, tenon_format_port(port).text,
           port->is_optional ? ", optional" : "");
  }
}

static int64_t total(const tenon_model_tally *tallies) {
  int64_t sum = 0;
  for (; tallies->name; tallies++) sum += tallies->count;
  return sum;
}

static void print_tallies(const tenon_model_tally *tallies) {
  int column = 0;
  for (; tallies->name; tallies++) {
    if (tallies->count == 0) continue;
    if (column > LINE_WIDTH - 24) column = 0, printf(",\n");
    column +=
        printf("%s%s %" PRId64, column ? ", " : "  ", shown(tallies->name).text, tallies->count);
  }
  puts(column ? "" : "  none");
}

static double mib(uint64_t bytes) { return (double)bytes / (1 << 20); }

// The inputs' shapes are changed.
static void print_batching(session *s, tenon_request *request) {
  for (int i = 0; i < s->summary->input_count; i++) {
    tenon_tensor like = s->inputs[i];
    tenon_tensor_release(&s->inputs[i]);
    s->inputs[i] = (tenon_tensor){.dtype = like.dtype, .rank = like.rank};
    memcpy(s->inputs[i].shape, like.shape, sizeof like.shape);
    s->inputs[i].shape[0] = 2;
  }
  const bool joins =
      tenon_model_check_rows(request, s->model, s->inputs, s->summary->input_count) == TENON_OK;
  printf("Batching\n  requests %s%s\n",
         joins ? "can be joined" : "run one by one: ", joins ? "" : tenon_error_message());
}

static void print_memory(session *s) {
  tenon_request *request = begin_request(s, TENON_PROFILE_OFF);
  tenon_model_memory memory = {.struct_size = sizeof memory};
  load_inputs(s, request);
  describe_inputs(s);
  printf("Memory\n  weights  %.1f MiB\n", mib(s->summary->weight_bytes));
  const tenon_status status =
      tenon_model_plan_memory(request, s->model, s->inputs, s->summary->input_count, &memory);
  if (s->settings.shapes.count || s->settings.inputs.count) check(status);
  if (status == TENON_OK) {
    printf("  arena    %.1f MiB, for at most %.1f MiB at once\n", mib(memory.arena_bytes),
           mib(memory.most_live_bytes));
    printf("  outputs  %.1f MiB\n  with ", mib(memory.output_bytes));
    print_input_shapes(s);
    puts(memory.is_partial ? ", up to the first size that depends on the data" : "");
  } else {
    puts("  For that of a run, give the inputs' sizes with --shape.");
  }
  if (status == TENON_OK) print_batching(s, request);
  tenon_request_end(request);
}

void inspect(session *s) {
  const tenon_model_summary *summary = s->summary;
  print_ports("Inputs", s->model, tenon_model_input_at);
  print_ports("Outputs", s->model, tenon_model_output_at);
  printf("The file's %" PRId64 " nodes, at opset %d\n", total(summary->file_ops), summary->opset);
  print_tallies(summary->file_ops);
  puts("Folded, removed and fused");
  print_tallies(summary->passes);
  printf("The %" PRId64 " nodes that are left\n", total(summary->ops));
  print_tallies(summary->ops);
  print_memory(s);
}

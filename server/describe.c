// What the server says of its models, in the forms that Triton's clients read.
#include "server/service.h"

static void write_ports(const char *before, const tenon_model_port *ports, int count,
                        bool for_config, FILE *file) {
  fprintf(file, "%s[", before);
  for (const tenon_model_port *port = ports; port < ports + count; port++) {
    fputs(comma_unless_first(port - ports), file);
    write_string(file, "{\"name\":", port->name);
    const char *type = wire_type_name(port->dtype);
    if (for_config) type = port->dtype == WIRE_TEXT ? "STRING" : port->dtype ? type : "INVALID";
    fprintf(file, for_config ? ",\"data_type\":\"TYPE_%s\"" : ",\"datatype\":\"%s\"", type);
    write_integers(file, for_config ? ",\"dims\":" : ",\"shape\":",
                   port->rank < 0 ? &(int64_t){-1} : port->shape, abs(port->rank));
    fputs(for_config && port->is_optional ? ",\"optional\":true}" : "}", file);
  }
  fputc(']', file);
}

void write_metadata(const entry *model, const version *v, FILE *file) {
  write_string(file, "{\"name\":", model->name);
  fprintf(file, ",\"versions\":[\"%" PRId64 "\"],\"platform\":\"tenon\"", v->number);
  write_ports(",\"inputs\":", v->signature.inputs, v->signature.input_count, false, file);
  write_ports(",\"outputs\":", v->signature.outputs, v->signature.output_count, false, file);
  fputc('}', file);
}

static void write_parameter(const char *before, const char *name, const char *value, FILE *file) {
  fprintf(file, "%s\"%s\":", before, name);
  write_string(file, "{\"string_value\":", value);
  fputc('}', file);
}

// A max_batch_size of 0 tells clients that the dims are whole, and that a request may have any
// number of rows.
tenon_status write_config(const entry *model, const version *v, FILE *file) {
  tenon_batcher_state state = {.struct_size = sizeof state};
  TENON_TRY(tenon_batcher_get_state(v->batcher, &state));
  write_string(file, "{\"name\":", model->name);
  fputs(",\"platform\":\"tenon\",\"backend\":\"tenon\",\"max_batch_size\":0", file);
  write_ports(",\"input\":", v->signature.inputs, v->signature.input_count, true, file);
  write_ports(",\"output\":", v->signature.outputs, v->signature.output_count, true, file);
  fprintf(file, ",\"instance_group\":[{\"count\":%u}]", state.options.workers);
  if (state.options.max_batch > 1)
    fprintf(file,
            ",\"dynamic_batching\":{\"preferred_batch_size\":[%u],\"default_queue_policy\":{\"max_"
            "queue_size\":%u}}",
            state.options.max_batch, state.options.max_queue);
  write_parameter(",\"parameters\":{", "precision", *v->precision ? v->precision : "fp32", file);
  if (*state.why_not_joined) write_parameter(",", "why_not_batched", state.why_not_joined, file);
  fputs("}}", file);
  return TENON_OK;
}

static void write_duration(const char *before, const char *name, uint64_t count,
                           uint64_t nanoseconds, FILE *file) {
  fprintf(file, "%s\"%s\":{\"count\":%" PRIu64 ",\"ns\":%" PRIu64 "}", before, name, count,
          nanoseconds);
}

void write_statistics(const entry *model, const version *v, FILE *file) {
  const model_metrics *m = &model->metrics;
  const uint64_t successes = m->successes;
  write_string(file, "{\"name\":", model->name);
  fprintf(file,
          ",\"version\":\"%" PRId64 "\",\"last_inference\":%" PRIu64 ",\"inference_count\":%" PRIu64
          ",\"execution_count\":%" PRIu64,
          v->number, m->last_success_ms, m->batch_rows.sum, total_count(&m->batch_rows));
  write_duration(",\"inference_stats\":{", "success", successes, m->success_ns, file);
  write_duration(",", "fail", total_failures(m), m->failure_ns, file);
  write_duration(",", "queue", total_count(&m->queue_time), m->queue_time.sum, file);
  write_duration(",", "compute_input", successes, 0, file);
  write_duration(",", "compute_infer", successes, m->run_ns, file);
  write_duration(",", "compute_output", successes, 0, file);
  fputs("},\"batch_stats\":[", file);
  for (int rows = 1, written = 0; rows <= MOST_LISTED_ROWS; rows++) {
    if (!m->batches[rows].count) continue;
    fprintf(file, "%s{\"batch_size\":%d", comma_unless_first(written++), rows);
    write_duration(",", "compute_infer", m->batches[rows].count, m->batches[rows].nanoseconds,
                   file);
    fputc('}', file);
  }
  fputs("]}", file);
}

static void write_state(const entry *model, int64_t number, const char *reason, FILE *file) {
  write_string(file, "{\"name\":", model->name);
  fprintf(file, ",\"version\":\"%" PRId64 "\",\"state\":\"%s\"", number,
          reason ? "UNAVAILABLE" : "READY");
  if (reason) write_string(file, ",\"reason\":", reason);
  fputc('}', file);
}

void write_index(catalog *c, bool only_ready, FILE *file) {
  int written = 0;
  fputc('[', file);
  for (const entry *model = c->first; model; model = model->next) {
    setback why;
    version *v = hold_version(c, model, &why);
    if (v) fputs(comma_unless_first(written++), file), write_state(model, v->number, NULL, file);
    if (*why.reason && !only_ready)
      fputs(comma_unless_first(written++), file), write_state(model, why.version, why.reason, file);
    release_version(v);
  }
  fputc(']', file);
}

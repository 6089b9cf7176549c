// Loading the model, running it, and failing.
#include <unistd.h>

#include "cli/cli.h"

void check(tenon_status status) {
  if (status == TENON_OK) return;
  end_progress();
  fflush(stdout);
  fprintf(stderr, "error: %s\n", tenon_error_message());
  _exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory) FAIL("out of memory");
  return memory;
}

shown_text shown(const char *text) {
  shown_text out;
  snprintf(out.text, sizeof out.text, "%s", text);
  tenon_make_printable(out.text);
  return out;
}

void open_session(session *s) {
  const settings *given = &s->settings;
  // Nothing else here uses CUDA.
  const tenon_runtime_options options = {.struct_size = sizeof options,
                                         .cpu_only = given->device.type == TENON_DEVICE_CPU,
                                         .sole_cuda_user = true,
                                         .cpu_threads = (uint32_t)given->threads};
  check(tenon_runtime_create(&options, &s->runtime));
  for (int i = 0; i < given->plugins.count; i++)
    check(tenon_plugin_load(s->runtime, given->plugins.items[i]));
  const tenon_model_options loading = {.struct_size = sizeof loading,
                                       .device = given->device,
                                       .disabled_passes = given->disabled_passes,
                                       .dump = given->dump ? stdout : NULL,
                                       .progress = show_progress,
                                       .precision = given->precision};
  s->load_began = seconds_now();
  show_progress(NULL, "opening", 0, 0);
  check(tenon_model_load(s->runtime, given->model, &loading, &s->model));
  end_progress();
  s->summary = tenon_model_summarize(s->model);
  s->inputs = allocate((size_t)s->summary->input_count, sizeof *s->inputs);
  s->outputs = allocate((size_t)s->summary->output_count, sizeof *s->outputs);
}

void close_session(session *s) {
  for (int i = 0; i < s->summary->input_count; i++) tenon_tensor_release(&s->inputs[i]);
  for (int i = 0; i < s->summary->output_count; i++) tenon_tensor_release(&s->outputs[i]);
  free(s->inputs);
  free(s->outputs);
  tenon_model_destroy(s->model);
  tenon_runtime_destroy(s->runtime);
}

tenon_request *begin_request(const session *s, tenon_profile_level level) {
  const tenon_request_options options = {
      .struct_size = sizeof options, .device = s->settings.device, .profile = level};
  tenon_request *request;
  check(tenon_request_begin(s->runtime, &options, &request));
  return request;
}

void run_once(session *s, tenon_request *request) {
  for (int i = 0; i < s->summary->output_count; i++) tenon_tensor_release(&s->outputs[i]);
  check(tenon_model_run(request, s->model, s->inputs, s->summary->input_count, s->outputs,
                        s->summary->output_count));
  check(tenon_request_wait(request));
}

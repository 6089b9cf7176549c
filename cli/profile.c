#include <limits.h>

#include "cli/cli.h"

static void write_trace(const tenon_trace *trace, const char *path) {
  char temporary[PATH_MAX];
  const char *folder = getenv("TMPDIR");
  snprintf(temporary, sizeof temporary, "%s/tenon-trace-XXXXXX.json", folder ? folder : "/tmp");
  FILE *file = path ? fopen(path, "w") : fdopen(mkstemps(temporary, strlen(".json")), "w");
  if (!path) path = temporary;
  if (!file) FAIL("cannot write %s: %m", path);
  check(tenon_trace_write(trace, TENON_TRACE_CHROME, file));
  if (fclose(file) != 0) FAIL("cannot write %s: %m", path);
  printf("trace: %s (open it in Perfetto)\n", shown(path).text);
}

// The first run loads libraries and makes the plan, so the second is the one that is traced.
void profile(session *s) {
  tenon_request *request = begin_request(s, TENON_PROFILE_OFF);
  const bool is_on_gpu = tenon_request_device(request).type == TENON_DEVICE_CUDA;
  make_inputs(s, request);
  show_progress(NULL, "warming up", 0, 0);
  run_once(s, request);
  tenon_request_end(request);

  tenon_trace *trace;
  request = begin_request(s, is_on_gpu ? TENON_PROFILE_CUPTI : TENON_PROFILE_OPS);
  show_progress(NULL, "profiling", 0, 0);
  run_once(s, request);
  check(tenon_request_take_trace(request, &trace));
  tenon_request_end(request);
  end_progress();
  check(tenon_trace_write(trace, TENON_TRACE_TABLE, stdout));
  write_trace(trace, s->settings.trace);
  tenon_trace_destroy(trace);
}

// A tiny inference server without the network: worker threads serve requests that each read one
// line of handwritten digits. Start here, then read model.c.
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "examples/common/program.h"
#include "examples/digits/line_picture.h"
#include "examples/digits/model.h"

enum { WORKERS = 4, ROUNDS = 5, LINES_SHOWN = 3 };

static const char usage[] =
    "usage: digits [--cpu] [--all] [--data FOLDER] [--trace FILE] [PICTURE]\n"
    "  Reads the sample lines of handwritten digits, or the one in a PNG or JPEG.\n"
    "  --cpu   use the CPU even if there is a GPU\n"
    "  --all   list the reading of every sample line\n"
    "  --data  where model.onnx and lines.safetensors are\n"
    "  --trace where to write one request's trace; by default, a new temporary file\n";

typedef struct server {
  tenon_runtime *runtime;
  digit_model *model;
  tenon_weights *lines;  // Each tensor is a line, named by its right reading.
  int line_count;
  reading *readings;
  atomic_int next_request;
} server;

static void print_log(void *context, tenon_log_level level, const char *message) {
  (void)context;
  fprintf(level == TENON_LOG_INFO ? stdout : stderr, "%s\n", message);
}

static void load(server *s, const char *folder, bool with_lines) {
  const tenon_request_options on_cpu = {.struct_size = sizeof on_cpu, .device = tenon_cpu()};
  char path[PATH_MAX + 32];
  tenon_request *request;
  snprintf(path, sizeof path, "%s/model.onnx", folder);
  check(load_digit_model(s->runtime, path, &s->model));
  if (!with_lines) return;
  snprintf(path, sizeof path, "%s/lines.safetensors", folder);
  check(tenon_request_begin(s->runtime, &on_cpu, &request));
  check(tenon_weights_load(request, path, &s->lines));
  tenon_request_end(request);
}

// One request, from beginning to end. On a GPU it has a stream of its own.
static void serve(const server *s, digit_line line, reading *out) {
  tenon_request *request;
  check(tenon_request_begin(s->runtime, NULL, &request));
  check(read_digits(request, s->model, line, out));
  tenon_request_end(request);
}

static void show_cupti(tenon_runtime *runtime, const char *when) {
  tenon_profiler_state state = {.struct_size = sizeof state};
  check(tenon_runtime_profiler_state(runtime, &state));
  if (state.attaches == 0) return;
  printf("CUPTI is %s %s", state.cupti_attached ? "attached" : "torn down", when);
  printf(state.open_traces ? "\n" : ": %s\n", state.teardown_reason);
}

// The same with profiling, which holds for this request alone. CUPTI is attached only meanwhile.
static void serve_and_profile(const server *s, digit_line line, const char *path) {
  const tenon_request_options options = {.struct_size = sizeof options,
                                         .profile = TENON_PROFILE_CUPTI};
  tenon_request *request;
  tenon_trace *trace;
  reading found;
  check(tenon_request_begin(s->runtime, &options, &request));
  putchar('\n');
  show_cupti(s->runtime, "for one request");
  check(read_digits(request, s->model, line, &found));
  check(tenon_request_take_trace(request, &trace));
  tenon_request_end(request);
  show_cupti(s->runtime, "after it");

  char temporary[PATH_MAX];
  snprintf(temporary, sizeof temporary, "%s/digits-trace-XXXXXX.json",
           getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  FILE *file = path ? fopen(path, "w") : fdopen(mkstemps(temporary, strlen(".json")), "w");
  if (!path) path = temporary;
  if (!file) check(TENON_FAIL(TENON_BAD_FILE, "cannot write %s: %m", path));
  check(tenon_trace_write(trace, TENON_TRACE_TABLE, stdout));
  check(tenon_trace_write(trace, TENON_TRACE_CHROME, file));
  printf("trace: %s (open it in Perfetto)\n", path);
  fclose(file);
  tenon_trace_destroy(trace);
}

static digit_line sample_line(const server *s, int index) {
  const tenon_tensor *pixels;
  check(tenon_weights_find(s->lines, tenon_weights_name_at(s->lines, index), &pixels));
  if (pixels->dtype != TENON_UINT8 || pixels->rank != 2 || pixels->shape[0] != LINE_HEIGHT) {
    check(TENON_FAIL(TENON_BAD_FILE, "sample lines must be uint8 [%d, width]", LINE_HEIGHT));
  }
  return (digit_line){pixels->data, pixels->shape[1]};
}

static void *work(void *context) {
  server *s = context;
  reading repeated;
  for (int i; (i = atomic_fetch_add(&s->next_request, 1)) < ROUNDS * s->line_count;) {
    serve(s, sample_line(s, i % s->line_count), i < s->line_count ? &s->readings[i] : &repeated);
  }
  return NULL;
}

// Returns the requests served in a second.
static double serve_all(server *s) {
  pthread_t workers[WORKERS];
  atomic_store(&s->next_request, 0);
  const int64_t start = nanoseconds_now();
  for (int i = 0; i < WORKERS; i++) {
    if (pthread_create(&workers[i], NULL, work, s) == 0) continue;
    check(TENON_FAIL(TENON_UNAVAILABLE, "cannot start a thread"));
  }
  for (int i = 0; i < WORKERS; i++) pthread_join(workers[i], NULL);
  return ROUNDS * s->line_count * 1e9 / (double)(nanoseconds_now() - start);
}

static size_t edit_distance(const char *truth, const reading *found) {
  size_t row[sizeof found->text];
  const size_t length = strlen(found->text);
  for (size_t j = 0; j <= length; j++) row[j] = j;
  for (; *truth; truth++) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      const size_t replaced = diagonal + (*truth != found->text[j - 1]);
      const size_t skipped = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + 1;
      diagonal = row[j];
      row[j] = replaced < skipped ? replaced : skipped;
    }
  }
  return row[length];
}

static void draw(digit_line line) {
  putchar('\n');
  for (int64_t i = 0; i < LINE_HEIGHT * line.width; i++) {
    putchar(" .+#"[line.pixels[i] / 64]);
    if ((i + 1) % line.width == 0) putchar('\n');
  }
}

static void read_samples(server *s, const char *trace, bool list_all) {
  while (tenon_weights_name_at(s->lines, s->line_count)) s->line_count++;
  s->readings = calloc((size_t)s->line_count + 1, sizeof *s->readings);
  if (!s->readings) check(TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory"));
  serve_all(s);  // The first requests load libraries and capture graphs, and are not timed.
  const double rate = serve_all(s);

  serve_and_profile(s, sample_line(s, 0), trace);

  size_t digits = 0, errors = 0;
  for (int i = 0; i < s->line_count; i++) {
    const char *truth = tenon_weights_name_at(s->lines, i);
    const reading *found = &s->readings[i];
    const bool shown = !list_all && i % (s->line_count / LINES_SHOWN + 1) == 0;
    digits += strlen(truth);
    errors += edit_distance(truth, found);
    if (shown) draw(sample_line(s, i));
    if (shown || list_all) {
      printf("reading: %s  (written %s, confidence %.3f)\n", found->text, truth, found->confidence);
    }
  }
  printf("\naccuracy: %.1f%% of %zu digits in %d lines, at %.0f requests a second on %d threads\n",
         100 * (1 - (double)errors / (double)digits), digits, s->line_count, rate, WORKERS);
  free(s->readings);
  tenon_weights_destroy(s->lines);
}

static void read_file(const server *s, const char *path, const char *trace) {
  static uint8_t pixels[LINE_HEIGHT * MOST_LINE_WIDTH];
  digit_line line;
  reading found;
  check(load_line_picture(path, pixels, &line));
  serve(s, line, &found);
  if (trace) serve_and_profile(s, line, trace);
  draw(line);
  printf("reading: %s  (confidence %.3f)\n", found.text, found.confidence);
}

int main(int argc, char **argv) {
  // This program has no CUDA work of its own, so it may have CUPTI's exact times.
  tenon_runtime_options options = {
      .struct_size = sizeof options, .log = print_log, .sole_cuda_user = true};
  char folder_buffer[PATH_MAX], picture_buffer[PATH_MAX], trace_buffer[PATH_MAX];
  const char *folder = "examples/digits/data", *picture = NULL, *trace = NULL;
  bool list_all = false;
  for (int i = 1; i < argc; i++) {
    if (strcmp(argv[i], "--cpu") == 0) {
      options.cpu_only = true;
    } else if (strcmp(argv[i], "--all") == 0) {
      list_all = true;
    } else if (strcmp(argv[i], "--data") == 0 && i + 1 < argc) {
      folder = users_path(argv[++i], folder_buffer);
    } else if (strcmp(argv[i], "--trace") == 0 && i + 1 < argc) {
      trace = users_path(argv[++i], trace_buffer);
    } else if (argv[i][0] != '-' && !picture) {
      picture = users_path(argv[i], picture_buffer);
    } else {
      return show_usage(usage, strcmp(argv[i], "--help") == 0);
    }
  }

  server s = {0};
  tenon_device_info info = {.struct_size = sizeof info};
  check(tenon_runtime_create(&options, &s.runtime));
  check(tenon_runtime_device_info(s.runtime, (tenon_device){TENON_DEVICE_DEFAULT, 0}, &info));
  printf("Tenon %s on the %s%s\n", tenon_version(),
         info.device.type == TENON_DEVICE_CUDA ? "GPU: " : "", info.name);
  load(&s, folder, !picture);
  if (picture) {
    read_file(&s, picture, trace);
  } else {
    read_samples(&s, trace, list_all);
  }
  destroy_digit_model(s.model);
  tenon_runtime_destroy(s.runtime);
  return EXIT_SUCCESS;
}

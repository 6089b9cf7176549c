// A serving binary that speaks the Open Inference Protocol. routes.c is where it meets Tenon.
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <string.h>

#include "examples/common/program.h"
#include "examples/resnet/hub.h"
#include "examples/server/http.h"

static const char usage[] =
    "usage: server [OPTION...]\n"
    "  Serves the model 'digits' over the Open Inference Protocol (KServe v2), until SIGTERM.\n"
    "  --host ADDRESS         to listen on (127.0.0.1)\n"
    "  --port N               (8000; 0 takes any that is free)\n"
    "  --cpu                  use the CPU even if there is a GPU\n"
    "  --digits FILE          the digit model's ONNX file\n"
    "  --resnet FOLDER        also serve 'resnet18'; for a FOLDER of 'download', fetch it\n"
    "  --plugin FILE          also serve each of a plugin's ops as a model; may be repeated\n"
    "  --list-ops             print every op's schema, and exit\n"
    "  --no-profiling         refuse requests that ask to be profiled\n"
    "  --cupti                let requests ask for CUPTI's traces, which pause the others\n"
    "  --cupti-linger MS      for which CUPTI stays attached after a trace (1000)\n"
    "  --workers N            requests that run at once (8)\n"
    "  --memory-budget MIB    device memory for one request (1024)\n"
    "  --max-connections N    (128)\n"
    "  --idle-timeout SECONDS after which a silent connection is closed (15)\n";

typedef struct settings {
  tenon_runtime_options runtime;
  const char *digits, *resnet, *plugins[MOST_MODELS];
  int plugin_count;
  int64_t workers, budget_mib, linger_ms;
  bool lists_ops;
} settings;

static void print_log(void *context, tenon_log_level level, const char *message) {
  (void)context, (void)level;
  fprintf(stderr, "%s\n", message);
}

static void read_count(const char *flag, int64_t least, int64_t most, int64_t *out) {
  if (parse_count(optarg, most, out) && *out >= least) return;
  check(TENON_FAIL(TENON_INVALID_ARGUMENT, "--%s is '%s', but must be %d to %d", flag, optarg,
                   (int)least, (int)most));
}

static void parse_flags(int argc, char **argv, settings *s, http_server *http) {
  static const struct option flags[] = {{"host", 1, NULL, 'a'},
                                        {"port", 1, NULL, 'p'},
                                        {"cpu", 0, NULL, 'c'},
                                        {"digits", 1, NULL, 'd'},
                                        {"resnet", 1, NULL, 'r'},
                                        {"plugin", 1, NULL, 'g'},
                                        {"list-ops", 0, NULL, 'l'},
                                        {"no-profiling", 0, NULL, 'n'},
                                        {"cupti", 0, NULL, 'u'},
                                        {"cupti-linger", 1, NULL, 't'},
                                        {"workers", 1, NULL, 'w'},
                                        {"memory-budget", 1, NULL, 'm'},
                                        {"max-connections", 1, NULL, 'x'},
                                        {"idle-timeout", 1, NULL, 'i'},
                                        {"help", 0, NULL, 'h'},
                                        {0}};
  for (int flag, which = 0; (flag = getopt_long(argc, argv, "", flags, &which)) != -1;) {
    const char *name = flags[which].name;
    switch (flag) {
      case 'a': http->host = optarg; break;
      case 'p': read_count(name, 0, UINT16_MAX, &http->port); break;
      case 'c': s->runtime.cpu_only = true; break;
      case 'd': s->digits = optarg; break;
      case 'r': s->resnet = optarg; break;
      case 'g':
        if (s->plugin_count == MOST_MODELS)
          check(TENON_FAIL(TENON_UNSUPPORTED, "too many plugins"));
        s->plugins[s->plugin_count++] = optarg;
        break;
      case 'l': s->lists_ops = true; break;
      case 'n': http->service->forbids_profiling = true; break;
      case 'u': s->runtime.sole_cuda_user = true; break;
      case 't': read_count(name, 0, UINT32_MAX, &s->linger_ms); break;
      case 'w': read_count(name, 1, 1024, &s->workers); break;
      case 'm': read_count(name, 1, 1 << 20, &s->budget_mib); break;
      case 'x': read_count(name, 1, 10000, &http->most_connections); break;
      case 'i': read_count(name, 1, 86400, &http->idle_seconds); break;
      default: exit(show_usage(usage, flag == 'h'));
    }
  }
  if (optind < argc) exit(show_usage(usage, false));
}

// A name goes into paths and metric labels as it is.
static served_model *add_model(service *s, const char *name) {
  bool is_free = s->model_count < MOST_MODELS && !name[strcspn(name, "/\"\\\n")];
  for (int i = 0; i < s->model_count; i++) is_free &= strcmp(s->models[i].name, name) != 0;
  if (!is_free)
    check(TENON_FAIL(TENON_INVALID_ARGUMENT,
                     "cannot serve '%s': its name is taken or unfit, or there are %d models", name,
                     MOST_MODELS));
  s->metrics[s->model_count].name = name;
  return &s->models[s->model_count++];
}

static void load_plugins(service *s, const settings *given) {
  char buffer[PATH_MAX];
  int index = 0;
  while (tenon_op_at(s->runtime, index)) index++;
  for (int i = 0; i < given->plugin_count; i++)
    check(tenon_plugin_load(s->runtime, users_path(given->plugins[i], buffer)));
  for (const tenon_op *op; (op = tenon_op_at(s->runtime, index)); index++)
    check(serve_op(op, add_model(s, op->name)));
}

static void load_networks(service *s, const settings *given) {
  char buffer[PATH_MAX];
  tenon_request *request;
  check(tenon_request_begin(s->runtime, NULL, &request));
  const char *digits =
      given->digits ? users_path(given->digits, buffer) : "examples/digits/data/model.onnx";
  check(serve_digits(request, digits, add_model(s, "digits")));
  if (given->resnet)
    check(serve_resnet(request, users_path(given->resnet, buffer), add_model(s, "resnet18")));
  tenon_request_end(request);
}

static void list_ops(const tenon_runtime *runtime) {
  char schema[1024];
  const tenon_op *op;
  for (int i = 0; (op = tenon_op_at(runtime, i)); i++) {
    tenon_op_describe(op, schema, sizeof schema);
    printf("%s\n    %s\n", schema, op->summary ? op->summary : "");
  }
}

static void serve(http_server *http, const sigset_t *stops) {
  int received;
  check(start_http(http));
  printf(strchr(http->host, ':') ? "listening on http://[%s]:%d\n" : "listening on http://%s:%d\n",
         http->host, (int)http->port);
  fflush(stdout);
  sigwait(stops, &received);
  drain_http(http);
}

int main(int argc, char **argv) {
  static service s = {.traces.lock = PTHREAD_MUTEX_INITIALIZER};
  http_server http = {.service = &s,
                      .host = "127.0.0.1",
                      .port = 8000,
                      .most_connections = 128,
                      .idle_seconds = 15};
  settings given = {.runtime = {.struct_size = sizeof given.runtime, .log = print_log},
                    .workers = 8,
                    .budget_mib = 1024,
                    .linger_ms = 1000};
  parse_flags(argc, argv, &given, &http);
  // Left to adapt this, glibc keeps what CUPTI frees, in the arena of each thread that attached it.
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  given.runtime.cupti_linger_ms = (uint32_t)given.linger_ms;
  s.memory_budget = (size_t)given.budget_mib << 20;
  sem_init(&s.workers, 0, (unsigned)given.workers);

  char downloaded[PATH_MAX];
  if (given.resnet && strcmp(given.resnet, "download") == 0)
    check(fetch_resnet(downloaded)), given.resnet = downloaded;

  // Before any thread starts, CUDA's included, so that only sigwait ever gets them.
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, NULL);

  check(tenon_runtime_create(&given.runtime, &s.runtime));
  load_plugins(&s, &given);
  if (given.lists_ops) {
    list_ops(s.runtime);
  } else {
    load_networks(&s, &given);
    serve(&http, &stops);
  }
  empty_trace_store(&s.traces);
  for (int i = 0; i < s.model_count; i++) destroy_served_model(&s.models[i]);
  tenon_runtime_destroy(s.runtime);
  return EXIT_SUCCESS;
}

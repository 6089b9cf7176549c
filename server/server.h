// A server for the Open Inference Protocol. `tenon serve` gives it a repository, and
// examples/server gives it models of its own. docs/serving.md is the guide.
#ifndef TENON_SERVER_SERVER_H_
#define TENON_SERVER_SERVER_H_

#include <getopt.h>
#include <tenon/tenon.h>

typedef struct server_options {
  const char *host;
  int64_t port;  // With 0, any that is free.
  int64_t most_requests, idle_seconds, buffer_mib, poll_seconds;
  int64_t budget_mib, workers, max_batch, max_queue;  // For each model. 0 leaves it to the batcher.
  int64_t linger_ms, threads;
  bool forbids_profiling, allows_cupti, allows_loading;
  tenon_device device;
  const char *precision;
} server_options;

#define SERVER_DEFAULTS   \
  {.host = "127.0.0.1",   \
   .port = 8000,          \
   .most_requests = 1024, \
   .idle_seconds = 15,    \
   .buffer_mib = 512,     \
   .poll_seconds = 2,     \
   .linger_ms = 1000}

// For getopt_long, which returns SERVER_FLAG for each of these. The list ends with a zeroed one.
enum { SERVER_FLAG = 1000 };
const struct option *join_server_flags(const struct option *own);
tenon_status set_server_flag(server_options *options, const char *name, const char *value);
extern const char server_flags_usage[];

typedef struct server server;

// Makes the runtime too. `out` needs destroy_server whether or not this succeeds.
tenon_status create_server(const server_options *options, server **out);
tenon_runtime *server_runtime(const server *s);

// Serves the models in a folder of NAME/VERSION/model.onnx, or one ONNX file.
tenon_status add_repository(server *s, const char *path);

// A port of this type sends one string, which the model gives as a list of bytes.
#define WIRE_TEXT ((tenon_dtype)(TENON_FLOAT64 + 1))

// A model that is a function. It runs on the server's first device, and is never batched.
typedef struct custom_model {
  const char *name;
  // Requests are checked against these. Each list ends with a NULL name, and must outlive the
  // server.
  const tenon_model_port *inputs, *outputs;
  // The inputs are on the host, in the ports' order. The outputs start unset, and may end anywhere.
  tenon_status (*infer)(void *state, tenon_request *request, const tenon_tensor *inputs,
                        tenon_tensor *outputs);
  void (*destroy)(void *state);  // Optional. It is called even if the model cannot be added.
  void *state;
} custom_model;

tenon_status add_custom_model(server *s, const custom_model *model);

// Loads custom ops for the models to come, and serves each under its own name too. A request's
// parameters are then its attributes.
tenon_status add_plugin(server *s, const char *path);

// Prints where it listens, serves until SIGTERM or SIGINT, and lets the requests finish. It ends
// the process if some work still has not stopped after that.
tenon_status run_server(server *s);

void destroy_server(server *s);

#endif  // TENON_SERVER_SERVER_H_

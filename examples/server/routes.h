// What the server answers to each path. Any number of threads may ask at once.
#ifndef EXAMPLES_SERVER_ROUTES_H_
#define EXAMPLES_SERVER_ROUTES_H_

#include <semaphore.h>

#include "examples/server/metrics.h"
#include "examples/server/models.h"
#include "examples/server/traces.h"

enum { MOST_MODELS = 64 };

typedef struct service {
  tenon_runtime *runtime;
  size_t memory_budget;
  bool forbids_profiling;
  int model_count;
  served_model models[MOST_MODELS];
  model_metrics metrics[MOST_MODELS];
  trace_store traces;
  sem_t workers;  // Bounds the streams, the cuBLAS workspaces and the parsed JSON.
  atomic_bool draining;
} service;

typedef struct http_request {
  const char *method, *path;
  const char *format;     // The query's, or NULL.
  const char *json_size;  // Inference-Header-Content-Length, or NULL.
  const char *body;
  size_t size;
} http_request;

typedef struct http_reply {
  unsigned status;
  const char *content_type;
  char *body;  // Free this.
  size_t size, json_size;
} http_reply;

http_reply answer(service *s, const http_request *request);

// {"error": message}
http_reply refusal(unsigned status, const char *message);

#endif  // EXAMPLES_SERVER_ROUTES_H_

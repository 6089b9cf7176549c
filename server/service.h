// A server's insides.
#ifndef TENON_SERVER_SERVICE_H_
#define TENON_SERVER_SERVICE_H_

#include "server/catalog.h"
#include "server/connections.h"
#include "server/repository.h"
#include "server/traces.h"

struct server {
  server_options options;
  tenon_runtime *runtime;
  catalog catalog;
  repository repository;
  trace_store traces;
  buffer_budget buffers;
  connections connections;
  atomic_int inferences;  // Those that are being answered.
  atomic_bool is_draining;
};

// What the flags say, for a model's config to change.
tenon_batcher_options default_batching(const server *s);

// One request, as its route sees it.
typedef struct exchange {
  server *server;
  connection *connection;
  account *account;
  const char *method, *path;
  const char *format;       // The query's, or NULL.
  const char *json_length;  // Inference-Header-Content-Length, or NULL.
  const char *body;
  size_t size;
  tenon_status refused;  // If the body was not taken. The thread's message says why.

  // A route writes the reply, and may change these.
  FILE *reply;
  const char *content_type;
  size_t json_size;  // Or 0 if there are no binary tensors.
  unsigned status;   // To fail with, where the tenon_status does not tell.
} exchange;

static inline tenon_status refuse(exchange *e, unsigned status, const char *message) {
  e->status = status;
  return TENON_FAIL(TENON_INVALID_ARGUMENT, "%s", message);
}

// ---- routes.c, and what it leads to in infer.c and describe.c ----

tenon_status route(exchange *e);

tenon_status infer(exchange *e, entry *model, const version *v);

void write_metadata(const entry *model, const version *v, FILE *file);
tenon_status write_config(const entry *model, const version *v, FILE *file);
void write_statistics(const entry *model, const version *v, FILE *file);
void write_index(catalog *c, bool only_ready, FILE *file);
tenon_status write_metrics(server *s, FILE *file);

#endif  // TENON_SERVER_SERVICE_H_

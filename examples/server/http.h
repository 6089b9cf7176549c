// Connections, and the limits on them. Each has a thread, which may block on its request.
#ifndef EXAMPLES_SERVER_HTTP_H_
#define EXAMPLES_SERVER_HTTP_H_

#include "examples/server/routes.h"

typedef struct http_server {
  service *service;
  const char *host;
  int64_t port;  // With 0, any that is free.
  int64_t most_connections, idle_seconds;

  struct MHD_Daemon *daemon;
  atomic_int connections, requests;
} http_server;

// Sets `port` to the one that it listens on.
tenon_status start_http(http_server *server);

// Stops listening, and lets the requests that have begun finish.
void drain_http(http_server *server);

#endif  // EXAMPLES_SERVER_HTTP_H_

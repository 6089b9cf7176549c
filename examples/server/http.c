#include "examples/server/http.h"

#include <microhttpd.h>
#include <netdb.h>
#include <string.h>
#include <strings.h>

#include "examples/common/program.h"

// Connections past the limit are told so. Past this many more, they get no answer.
enum { CONNECTIONS_TO_REFUSE = 32 };

// A body that trickles in, or a drain, gets this many idle times.
enum { IDLE_TIMES_FOR_A_REQUEST = 2 };

typedef struct upload {
  int64_t deadline;
  char *body;
  size_t size, capacity;
  unsigned refused;  // An HTTP status. The rest of the body is then thrown away.
} upload;

static int64_t deadline_from_now(const http_server *server) {
  return nanoseconds_now() + IDLE_TIMES_FOR_A_REQUEST * server->idle_seconds * 1000000000;
}

static const char *header(struct MHD_Connection *connection, const char *name) {
  return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static enum MHD_Result send_reply(struct MHD_Connection *connection, http_reply reply,
                                  bool closes) {
  struct MHD_Response *response =
      MHD_create_response_from_buffer(reply.size, reply.body, MHD_RESPMEM_MUST_FREE);
  if (!response) {
    free(reply.body);
    return MHD_NO;
  }
  char json_size[24];
  snprintf(json_size, sizeof json_size, "%zu", reply.json_size);
  MHD_add_response_header(response, "Content-Type", reply.content_type);
  if (reply.json_size)
    MHD_add_response_header(response, "Inference-Header-Content-Length", json_size);
  if (closes) MHD_add_response_header(response, "Connection", "close");
  const enum MHD_Result queued = MHD_queue_response(connection, reply.status, response);
  MHD_destroy_response(response);
  return queued;
}

static enum MHD_Result send_refusal(struct MHD_Connection *connection, unsigned status) {
  char message[64] = "the server is full or stopping; try again";
  if (status == MHD_HTTP_CONTENT_TOO_LARGE)
    snprintf(message, sizeof message, "a body may have %d bytes", MOST_BODY_BYTES);
  if (status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE)
    snprintf(message, sizeof message, "a body may not be compressed");
  return send_reply(connection, refusal(status, message), true);
}

// Returns the status with which to refuse a request on its headers alone, or 0.
static unsigned screen(const http_server *server, struct MHD_Connection *connection) {
  const char *length = header(connection, "Content-Length"),
             *encoding = header(connection, "Content-Encoding");
  const bool is_surplus =
      MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
  if (is_surplus || server->service->draining) return MHD_HTTP_SERVICE_UNAVAILABLE;
  if (length && !parse_count(length, MOST_BODY_BYTES, &(int64_t){0}))
    return MHD_HTTP_CONTENT_TOO_LARGE;
  return encoding && strcasecmp(encoding, "identity") != 0 ? MHD_HTTP_UNSUPPORTED_MEDIA_TYPE : 0;
}

// Memory follows what has arrived, and not what was announced.
static void append(upload *u, const char *data, size_t size) {
  if (!u->refused && size > MOST_BODY_BYTES - u->size) u->refused = MHD_HTTP_CONTENT_TOO_LARGE;
  if (!u->refused && u->size + size > u->capacity) {
    u->capacity = u->size + size < MOST_BODY_BYTES / 2 ? 2 * (u->size + size) : MOST_BODY_BYTES;
    char *grown = realloc(u->body, u->capacity);
    if (grown) u->body = grown;
    if (!grown) u->refused = MHD_HTTP_SERVICE_UNAVAILABLE;
  }
  if (u->refused) return;
  memcpy(u->body + u->size, data, size);
  u->size += size;
}

// Called once with the headers, once with each piece of the body, and once at its end.
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *data, size_t *size, void **state) {
  (void)version;
  http_server *server = context;
  upload *u = *state;
  if (!u) {
    if (!(*state = u = calloc(1, sizeof *u))) return MHD_NO;
    server->requests++;
    u->deadline = deadline_from_now(server);
    u->refused = screen(server, connection);
    return u->refused ? send_refusal(connection, u->refused) : MHD_YES;
  }
  if (*size) {
    append(u, data, *size);
    *size = 0;
    return nanoseconds_now() < u->deadline ? MHD_YES : MHD_NO;
  }
  if (u->refused) return send_refusal(connection, u->refused);
  const http_request request = {
      method,
      path,
      MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "format"),
      header(connection, "Inference-Header-Content-Length"),
      u->body,
      u->size};
  const http_reply reply = answer(server->service, &request);
  return send_reply(connection, reply, server->service->draining);
}

static void on_request_end(void *context, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode why) {
  (void)connection, (void)why;
  upload *u = *state;
  if (!u) return;
  free(u->body);
  free(u);
  *state = NULL;
  ((http_server *)context)->requests--;
}

// A connection's context is set if it is over the limit, and is then not counted.
static void on_connection(void *context, struct MHD_Connection *connection, void **surplus,
                          enum MHD_ConnectionNotificationCode event) {
  (void)connection;
  http_server *server = context;
  if (event == MHD_CONNECTION_NOTIFY_STARTED)
    *surplus = server->connections >= server->most_connections ? server : NULL;
  if (!*surplus) server->connections += event == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1;
}

tenon_status start_http(http_server *server) {
  char port[24];
  struct addrinfo *address;
  snprintf(port, sizeof port, "%d", (int)server->port);
  const int error = getaddrinfo(
      server->host, port,
      &(struct addrinfo){.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, &address);
  TENON_REQUIRE(error == 0, "'%s' is not an IP address", server->host);
  const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                         MHD_USE_ITC | (address->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0);
  server->daemon = MHD_start_daemon(
      flags, (uint16_t)server->port, NULL, NULL, on_request, server, MHD_OPTION_SOCK_ADDR,
      address->ai_addr, MHD_OPTION_CONNECTION_LIMIT,
      (unsigned)server->most_connections + CONNECTIONS_TO_REFUSE, MHD_OPTION_CONNECTION_TIMEOUT,
      (unsigned)server->idle_seconds, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
      MHD_OPTION_NOTIFY_COMPLETED, on_request_end, server, MHD_OPTION_END);
  if (!server->daemon)
    tenon_set_error_message("cannot listen on %s, port %s: %m", server->host, port);
  freeaddrinfo(address);
  if (!server->daemon) return TENON_UNAVAILABLE;
  server->port = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
  return TENON_OK;
}

void drain_http(http_server *server) {
  server->service->draining = true;
  const MHD_socket listener = MHD_quiesce_daemon(server->daemon);
  shutdown(listener, SHUT_RDWR);  // New clients are refused at once, and do not wait in its queue.
  for (const int64_t deadline = deadline_from_now(server);
       server->requests > 0 && nanoseconds_now() < deadline;)
    usleep(10000);
  MHD_stop_daemon(server->daemon);
  close(listener);
}

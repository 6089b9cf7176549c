// HTTP, on libmicrohttpd. Each connection has a thread, which may block on its request.
#include <microhttpd.h>
#include <netdb.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server/body.h"
#include "server/service.h"

// Connections beyond those that are being answered, so that idle ones keep nobody out. Those that
// have been cut need a little more room until they are gone, and so do the files of a model.
enum { SPARE_CONNECTIONS = 256, CLOSING_CONNECTIONS = 64, OTHER_FILES = 128 };

// Headers, a body, a reply and the server's stop each get this many idle times.
enum { IDLE_TIMES_OF_PATIENCE = 2 };

enum { TICK_US = 20000, CONNECTION_BUFFER_BYTES = 64 << 10, CLIENT_CLOSED_REQUEST = 499 };

static atomic_bool is_told_to_stop;
static atomic_int open_requests;

typedef struct upload {
  account account;
  body body;
  tenon_status refused;  // The rest of the body is then thrown away.
} upload;

static const char *header(struct MHD_Connection *http, const char *name) {
  return MHD_lookup_connection_value(http, MHD_HEADER_KIND, name);
}

static connection *connection_of(struct MHD_Connection *http) {
  return MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static unsigned http_status_of(tenon_status status) {
  switch (status) {
    case TENON_OK: return MHD_HTTP_OK;
    case TENON_INVALID_ARGUMENT:
    case TENON_BAD_FILE:
    case TENON_UNSUPPORTED: return MHD_HTTP_BAD_REQUEST;
    case TENON_NOT_FOUND: return MHD_HTTP_NOT_FOUND;
    case TENON_BUSY:
    case TENON_OUT_OF_MEMORY:
    case TENON_DEVICE_LOST: return MHD_HTTP_SERVICE_UNAVAILABLE;
    case TENON_TIMED_OUT: return MHD_HTTP_GATEWAY_TIMEOUT;
    case TENON_CANCELLED: return CLIENT_CLOSED_REQUEST;
    default: return MHD_HTTP_INTERNAL_SERVER_ERROR;
  }
}

static tenon_status write_error(exchange *e) {
  write_string(e->reply, "{\"error\":", tenon_error_message());
  fputc('}', e->reply);
  return TENON_OK;
}

// Leaves `*text` NULL on failure.
static tenon_status compose(exchange *e, tenon_status (*write)(exchange *e), char **text,
                            size_t *size) {
  e->content_type = "application/json";
  e->json_size = 0;
  if (!(e->reply = open_memstream(text, size))) return OUT_OF_MEMORY();
  tenon_status status = write(e);
  const bool is_whole = !ferror(e->reply);
  if ((fclose(e->reply) != 0 || !is_whole) && status == TENON_OK) status = OUT_OF_MEMORY();
  if (status != TENON_OK) free(*text), *text = NULL;
  return status;
}

static enum MHD_Result send_reply(struct MHD_Connection *http, const exchange *e, unsigned status,
                                  char *text, size_t size) {
  struct MHD_Response *response =
      text ? MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE) : NULL;
  if (!response) {
    free(text);
    return MHD_NO;
  }
  char json_size[24];
  snprintf(json_size, sizeof json_size, "%zu", e->json_size);
  MHD_add_response_header(response, "Content-Type", e->content_type);
  if (e->json_size) MHD_add_response_header(response, "Inference-Header-Content-Length", json_size);
  if (e->server->is_draining) MHD_add_response_header(response, "Connection", "close");
  const enum MHD_Result queued = MHD_queue_response(http, status, response);
  MHD_destroy_response(response);
  return queued;
}

static enum MHD_Result answer(server *s, struct MHD_Connection *http, const char *method,
                              const char *path, upload *u) {
  exchange e = {.server = s,
                .connection = connection_of(http),
                .account = &u->account,
                .method = method,
                .path = path,
                .format = MHD_lookup_connection_value(http, MHD_GET_ARGUMENT_KIND, "format"),
                .json_length = header(http, "Inference-Header-Content-Length"),
                .body = u->body.data,
                .size = u->body.size,
                .refused = u->refused};
  char *text = NULL;
  size_t size = 0;
  wait_for_server(e.connection);
  const tenon_status status = compose(&e, route, &text, &size);
  if (status != TENON_OK) compose(&e, write_error, &text, &size);
  free_body(&u->body);
  refund(&u->account, size);
  wait_for_client(e.connection);
  if (status == u->refused && !e.status) e.status = u->body.status;
  return send_reply(http, &e, e.status ? e.status : http_status_of(status), text, size);
}

// Called once with the headers, once with each piece of the body, and once at its end.
static enum MHD_Result on_request(void *context, struct MHD_Connection *http, const char *path,
                                  const char *method, const char *protocol, const char *data,
                                  size_t *size, void **state) {
  (void)protocol;
  server *s = context;
  upload *u = *state;
  if (!u) {
    if (!connection_of(http) || !(*state = u = calloc(1, sizeof *u))) return MHD_NO;
    open_requests++;
    wait_for_client(connection_of(http));
    u->account.budget = &s->buffers;
    u->body.account = &u->account;
    u->refused = s->is_draining && *method == 'P'
                     ? TENON_FAIL(TENON_BUSY, "the server is stopping")
                     : begin_body(&u->body, header(http, "Content-Length"),
                                  header(http, "Content-Encoding"));
    // Most clients read no reply until they have sent all, but a body that is too large may never
    // end.
    return u->body.status == MHD_HTTP_CONTENT_TOO_LARGE ? answer(s, http, method, path, u)
                                                        : MHD_YES;
  }
  if (*size == 0) {
    if (!u->refused) u->refused = end_body(&u->body);
    return answer(s, http, method, path, u);
  }
  if (!u->refused) u->refused = append_to_body(&u->body, data, *size);
  if (u->refused) free_body(&u->body), refund(&u->account, 0);
  *size = 0;
  return MHD_YES;
}

static void on_request_end(void *context, struct MHD_Connection *http, void **state,
                           enum MHD_RequestTerminationCode why) {
  (void)context, (void)why;
  upload *u = *state;
  if (!u) return;
  free_body(&u->body);
  refund(&u->account, 0);
  free(u);
  *state = NULL;
  wait_for_client(connection_of(http));
  open_requests--;
}

static void on_connection(void *context, struct MHD_Connection *http, void **watched,
                          enum MHD_ConnectionNotificationCode event) {
  server *s = context;
  if (event == MHD_CONNECTION_NOTIFY_STARTED) {
    *watched = add_connection(
        &s->connections,
        MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
  } else if (*watched) {
    remove_connection(*watched);
  }
}

// Raises the process's limit on files as far as it may, and fits the server's limits into that.
static void fit_connections(server *s) {
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  const int64_t wanted = s->options.most_requests + SPARE_CONNECTIONS,
                others = CLOSING_CONNECTIONS + OTHER_FILES;
  const int64_t allowed =
      files.rlim_cur > 2 * (rlim_t)others
          ? (int64_t)(files.rlim_cur < INT32_MAX ? files.rlim_cur : INT32_MAX) - others
          : others;
  s->connections.most = (int)(wanted < allowed ? wanted : allowed);
  if (wanted > allowed && s->options.most_requests > allowed * 3 / 4)
    s->options.most_requests = allowed * 3 / 4;
}

static tenon_status listen_on(server *s, struct MHD_Daemon **out) {
  const server_options *options = &s->options;
  char port[24];
  struct addrinfo *address;
  snprintf(port, sizeof port, "%d", (int)options->port);
  const int error = getaddrinfo(
      options->host, port,
      &(struct addrinfo){.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, &address);
  TENON_REQUIRE(error == 0, "'%s' is not an IP address", options->host);
  const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                         MHD_USE_ITC | (address->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0);
  fit_connections(s);
  // clang-format off
  *out = MHD_start_daemon(flags, (uint16_t)options->port, NULL, NULL, on_request, s,
                          MHD_OPTION_SOCK_ADDR, address->ai_addr,
                          MHD_OPTION_CONNECTION_LIMIT, (unsigned)s->connections.most + CLOSING_CONNECTIONS,
                          MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BUFFER_BYTES,
                          MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)options->idle_seconds,
                          MHD_OPTION_NOTIFY_CONNECTION, on_connection, s,
                          MHD_OPTION_NOTIFY_COMPLETED, on_request_end, s,
                          MHD_OPTION_END);
  // clang-format on
  if (!*out) tenon_set_error_message("cannot listen on %s, port %s: %m", options->host, port);
  freeaddrinfo(address);
  return *out ? TENON_OK : TENON_UNAVAILABLE;
}

static int64_t patience_of(const server *s) {
  return IDLE_TIMES_OF_PATIENCE * s->options.idle_seconds * SECOND;
}

static void tick(server *s) {
  usleep(TICK_US);
  inspect_connections(&s->connections, patience_of(s));
}

// Requests that are not done shortly before the time is up are cancelled, so that they get an
// answer.
static void drain(server *s, struct MHD_Daemon *daemon) {
  const int64_t end = clock_now() + patience_of(s), last_call = end - SECOND / 2;
  s->is_draining = true;
  const MHD_socket listener = MHD_quiesce_daemon(daemon);
  shutdown(listener, SHUT_RDWR);  // New clients are refused at once, and do not wait in its queue.
  do tick(s);
  while (open_requests && clock_now() < last_call);
  cancel_all_jobs(&s->connections);
  while (open_requests && clock_now() < end) tick(s);
  // A custom op or a load cannot be made to stop.
  if (s->inferences || !stop_polling(&s->repository)) {
    answer_for_stuck_jobs(&s->connections,
                          "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\n"
                          "Content-Type: application/json\r\nContent-Length: 34\r\n\r\n"
                          "{\"error\":\"the server is stopping\"}");
    _exit(EXIT_SUCCESS);
  }
  MHD_stop_daemon(daemon);
  close(listener);
}

static void on_signal(int number) {
  (void)number;
  is_told_to_stop = true;
}

tenon_status run_server(server *s) {
  struct MHD_Daemon *daemon;
  TENON_TRY(listen_on(s, &daemon));
  const tenon_status status = start_polling(s);
  if (status == TENON_OK) {
    const struct sigaction stopping = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &stopping, NULL);
    sigaction(SIGINT, &stopping, NULL);
    signal(SIGPIPE, SIG_IGN);  // A log that nobody reads must not end the server.
    printf(strchr(s->options.host, ':') ? "listening on http://[%s]:%d\n"
                                        : "listening on http://%s:%d\n",
           s->options.host, MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
    fflush(stdout);
    while (!is_told_to_stop) tick(s);
  }
  drain(s, daemon);
  return status;
}

#include "examples/server/routes.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "examples/common/program.h"

// A route writes the body, and may change the reply's type. To fail, it may also set its status.
typedef struct exchange {
  service *service;
  const http_request *request;
  http_reply *reply;
  FILE *body;
} exchange;

static tenon_status refuse(const exchange *e, unsigned status, const char *message) {
  e->reply->status = status;
  return TENON_FAIL(TENON_INVALID_STATE, "%s", message);
}

static tenon_status require_method(const exchange *e, const char *method) {
  if (strcmp(e->request->method, method) == 0) return TENON_OK;
  return refuse(e, MHD_HTTP_METHOD_NOT_ALLOWED,
                strcmp(method, "GET") == 0 ? "this path takes GET" : "this path takes POST");
}

// Takes over `json`, which is NULL if there was no memory for it.
static tenon_status send_json(const exchange *e, json_t *json) {
  const bool sent = json && json_dumpf(json, e->body, JSON_COMPACT) == 0;
  json_decref(json);
  return sent ? TENON_OK : OUT_OF_MEMORY();
}

static tenon_status check_ready(const exchange *e) {
  if (e->service->draining)
    return refuse(e, MHD_HTTP_SERVICE_UNAVAILABLE, "the server is stopping");
  return tenon_runtime_health(e->service->runtime);
}

static tenon_status report_trace(service *s, tenon_request *request, json_t *head) {
  tenon_trace *trace;
  trace_id id;
  TENON_TRY(tenon_request_take_trace(request, &trace));
  if (!trace) return TENON_OK;
  const char *level = profile_level_names[tenon_trace_summarize(trace)->level];
  TENON_TRY(keep_trace(&s->traces, trace, &id));
  json_t *parameters = json_pack("{ss ss}", "trace_id", id.text, "profile", level);
  return json_object_set_new(head, "parameters", parameters) == 0 ? TENON_OK : OUT_OF_MEMORY();
}

static tenon_status run_model(const exchange *e, const served_model *model,
                              const infer_request *asked) {
  service *s = e->service;
  if (asked->profile && s->forbids_profiling)
    return refuse(e, MHD_HTTP_FORBIDDEN, "this server does not profile");
  const tenon_request_options options = {
      .struct_size = sizeof options, .memory_budget = s->memory_budget, .profile = asked->profile};
  tenon_request *request;
  TENON_TRY(tenon_request_begin(s->runtime, &options, &request));
  infer_result result = {0};
  json_t *head = json_pack("{ss ss ss*}", "model_name", model->name, "model_version", "1", "id",
                           json_string_value(json_object_get(asked->json, "id")));
  tenon_status status = model->infer(model, request, asked, &result);
  if (status == TENON_OK) status = report_trace(s, request, head);
  tenon_request_end(request);
  if (status == TENON_OK)
    status = encode_infer_reply(asked, result.outputs, result.count, head, e->body,
                                &e->reply->json_size);
  if (e->reply->json_size) e->reply->content_type = "application/octet-stream";
  json_decref(head);
  free_infer_result(&result);
  return status;
}

static tenon_status decode_and_run(const exchange *e, const served_model *model) {
  const http_request *http = e->request;
  int64_t json_size = (int64_t)http->size;
  TENON_REQUIRE(!http->json_size || parse_count(http->json_size, MOST_BODY_BYTES, &json_size),
                "Inference-Header-Content-Length must be a number of bytes");
  infer_request asked = {0};
  tenon_status status = decode_infer_request(http->body, http->size, (size_t)json_size, &asked);
  if (status == TENON_OK) status = run_model(e, model, &asked);
  free_infer_request(&asked);
  return status;
}

static tenon_status infer(const exchange *e, int model) {
  service *s = e->service;
  TENON_TRY(require_method(e, "POST"));
  const int64_t start = nanoseconds_now();
  while (sem_wait(&s->workers) != 0) continue;
  const tenon_status status = decode_and_run(e, &s->models[model]);
  sem_post(&s->workers);
  count_inference(&s->metrics[model], nanoseconds_now() - start, status == TENON_OK);
  return status;
}

// Steps past `segment` if the path goes on with it.
static bool takes(const char **path, const char *segment) {
  const size_t length = strlen(segment);
  const bool matches =
      **path == '/' && strncmp(*path + 1, segment, length) == 0 && strchr("/", (*path)[1 + length]);
  if (matches) *path += 1 + length;
  return matches;
}

static tenon_status route_model(const exchange *e, const char *path) {
  const service *s = e->service;
  int index = 0;
  while (index < s->model_count && !takes(&path, s->models[index].name)) index++;
  if (index == s->model_count) return TENON_FAIL(TENON_NOT_FOUND, "no such model");
  if (takes(&path, "versions") && !takes(&path, "1"))
    return TENON_FAIL(TENON_NOT_FOUND, "the model's only version is 1");
  if (strcmp(path, "/infer") == 0) return infer(e, index);
  if (*path && strcmp(path, "/ready") != 0) return TENON_FAIL(TENON_NOT_FOUND, "no such path");
  TENON_TRY(require_method(e, "GET"));
  if (!*path) return send_json(e, json_deep_copy(s->models[index].metadata));
  TENON_TRY(check_ready(e));
  return send_json(e, json_pack("{ss sb}", "name", s->models[index].name, "ready", true));
}

static tenon_status get_trace(const exchange *e, const char *id) {
  TENON_TRY(require_method(e, "GET"));
  const char *format = e->request->format ? e->request->format : "chrome";
  const bool as_table = strcmp(format, "table") == 0;
  TENON_REQUIRE(as_table || strcmp(format, "chrome") == 0, "format must be chrome or table");
  if (as_table) e->reply->content_type = "text/plain; charset=utf-8";
  return write_trace(&e->service->traces, id, as_table ? TENON_TRACE_TABLE : TENON_TRACE_CHROME,
                     e->body);
}

static tenon_status get_server(const exchange *e) {
  return send_json(e, json_pack("{ss ss s[ss]}", "name", "tenon", "version", tenon_version(),
                                "extensions", "binary_tensor_data", "parameters"));
}

static tenon_status get_live(const exchange *e) {
  TENON_TRY(tenon_runtime_health(e->service->runtime));
  return send_json(e, json_pack("{sb}", "live", true));
}

static tenon_status get_ready(const exchange *e) {
  TENON_TRY(check_ready(e));
  return send_json(e, json_pack("{sb}", "ready", true));
}

static tenon_status get_metrics(const exchange *e) {
  service *s = e->service;
  e->reply->content_type = "text/plain; version=0.0.4";
  return write_metrics(s->runtime, s->metrics, s->model_count, e->body);
}

static tenon_status route(const exchange *e) {
  static const struct {
    const char *path;
    tenon_status (*get)(const exchange *e);
  } pages[] = {{"/v2", get_server},
               {"/v2/health/live", get_live},
               {"/v2/health/ready", get_ready},
               {"/metrics", get_metrics}};
  const char *path = e->request->path;
  for (size_t i = 0; i < sizeof pages / sizeof *pages; i++) {
    if (strcmp(path, pages[i].path) != 0) continue;
    TENON_TRY(require_method(e, "GET"));
    return pages[i].get(e);
  }
  if (takes(&path, "v2")) {
    if (takes(&path, "models")) return route_model(e, path);
    if (takes(&path, "traces") && *path) return get_trace(e, path + 1);
  }
  return TENON_FAIL(TENON_NOT_FOUND, "no such path");
}

static unsigned http_status_of(tenon_status status) {
  switch (status) {
    case TENON_INVALID_ARGUMENT:
    case TENON_UNSUPPORTED: return MHD_HTTP_BAD_REQUEST;
    case TENON_NOT_FOUND: return MHD_HTTP_NOT_FOUND;
    case TENON_OUT_OF_MEMORY:
    case TENON_DEVICE_LOST: return MHD_HTTP_SERVICE_UNAVAILABLE;
    default: return MHD_HTTP_INTERNAL_SERVER_ERROR;
  }
}

http_reply refusal(unsigned status, const char *message) {
  // It may quote the client, and JSON holds only valid UTF-8.
  char ascii[1024] = "";
  for (size_t i = 0; message[i] && i + 1 < sizeof ascii; i++)
    ascii[i] = (char)(message[i] & 0x80 ? '?' : message[i]);
  json_t *json = json_pack("{ss}", "error", ascii);
  char *body = json_dumps(json, JSON_COMPACT);
  json_decref(json);
  return (http_reply){status, "application/json", body, body ? strlen(body) : 0, 0};
}

static bool close_whole(FILE *file) {
  const bool failed = ferror(file);
  return fclose(file) == 0 && !failed;
}

http_reply answer(service *s, const http_request *request) {
  http_reply reply = {.status = MHD_HTTP_OK, .content_type = "application/json"};
  FILE *body = open_memstream(&reply.body, &reply.size);
  tenon_status status = body ? route(&(exchange){s, request, &reply, body}) : OUT_OF_MEMORY();
  if (body && !close_whole(body) && status == TENON_OK) status = OUT_OF_MEMORY();
  if (status == TENON_OK) return reply;
  free(reply.body);
  return refusal(reply.status == MHD_HTTP_OK ? http_status_of(status) : reply.status,
                 tenon_error_message());
}

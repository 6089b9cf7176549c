// What the server answers to each path. Any number of threads may ask at once.
#include <microhttpd.h>

#include "server/service.h"

static tenon_status require_method(exchange *e, const char *method) {
  if (strcmp(e->method, method) == 0 || (strcmp(e->method, "HEAD") == 0 && *method == 'G'))
    return TENON_OK;
  return refuse(e, MHD_HTTP_METHOD_NOT_ALLOWED,
                *method == 'G' ? "this path takes GET" : "this path takes POST");
}

// Checks the method of a route other than an inference, and that its body came through.
static tenon_status accept_as(exchange *e, const char *method) {
  TENON_TRY(require_method(e, method));
  return e->refused;
}

// Steps past `segment` if the path goes on with it.
static bool takes(const char **path, const char *segment) {
  const size_t length = strlen(segment);
  const bool matches =
      **path == '/' && strncmp(*path + 1, segment, length) == 0 && strchr("/", (*path)[1 + length]);
  if (matches) *path += 1 + length;
  return matches;
}

typedef struct segment {
  const char *text;
  int length;
} segment;

static segment take_any(const char **path) {
  const char *start = *path + (**path == '/');
  *path = strchrnul(start, '/');
  return (segment){start, (int)(*path - start)};
}

static tenon_status no_such_path(void) { return TENON_FAIL(TENON_NOT_FOUND, "no such path"); }

static tenon_status check_ready(const exchange *e) {
  return e->server->is_draining ? TENON_FAIL(TENON_BUSY, "the server is stopping")
                                : tenon_runtime_health(e->server->runtime);
}

// ---- /v2/models ----

static tenon_status route_version(exchange *e, const char *path, entry *model, const version *v) {
  if (takes(&path, "versions")) {
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, v->number);
    if (!takes(&path, number))
      return TENON_FAIL(TENON_NOT_FOUND, "the model serves only version %s", number);
  }
  if (strcmp(path, "/infer") == 0) {
    TENON_TRY(require_method(e, "POST"));
    return infer(e, model, v);
  }
  const bool is_config = strcmp(path, "/config") == 0, is_stats = strcmp(path, "/stats") == 0,
             is_ready = strcmp(path, "/ready") == 0;
  if (*path && !is_config && !is_stats && !is_ready) return no_such_path();
  TENON_TRY(accept_as(e, "GET"));
  if (is_config) return write_config(model, v, e->reply);
  if (is_stats) {
    fputs("{\"model_stats\":[", e->reply);
    write_statistics(model, v, e->reply);
    fputs("]}", e->reply);
  } else if (is_ready) {
    TENON_TRY(check_ready(e));
    write_string(e->reply, "{\"name\":", model->name);
    fputs(",\"ready\":true}", e->reply);
  } else {
    write_metadata(model, v, e->reply);
  }
  return TENON_OK;
}

static tenon_status route_model(exchange *e, const char *path) {
  const segment name = take_any(&path);
  entry *model = find_entry(&e->server->catalog, name.text, (size_t)name.length);
  if (!model)
    return TENON_FAIL(TENON_NOT_FOUND, "there is no model named '%.*s'", name.length, name.text);
  version *v = hold_version(&e->server->catalog, model, NULL);
  if (!v)
    return TENON_FAIL(TENON_NOT_FOUND, "model '%s' is not loaded; the repository's index says why",
                      model->name);
  const tenon_status status = route_version(e, path, model, v);
  release_version(v);
  return status;
}

static tenon_status get_statistics(exchange *e) {
  int written = 0;
  fputs("{\"model_stats\":[", e->reply);
  for (const entry *model = e->server->catalog.first; model; model = model->next) {
    version *v = hold_version(&e->server->catalog, model, NULL);
    if (!v) continue;
    fputs(comma_unless_first(written++), e->reply);
    write_statistics(model, v, e->reply);
    release_version(v);
  }
  fputs("]}", e->reply);
  return TENON_OK;
}

// ---- /v2/repository ----

static tenon_status read_repository_body(const exchange *e, bool *only_ready, bool *has_overrides) {
  enum { MOST_BYTES = 1 << 16 };
  TENON_REQUIRE(e->size <= MOST_BYTES, "models and configs come only from the repository's folder");
  yyjson_doc *json = NULL;
  const tenon_status status = e->size ? parse_object(e->body, e->size, &json) : TENON_OK;
  yyjson_val *root = yyjson_doc_get_root(json);
  *only_ready = yyjson_is_true(yyjson_obj_get(root, "ready"));
  *has_overrides = yyjson_obj_size(yyjson_obj_get(root, "parameters")) > 0;
  yyjson_doc_free(json);
  return status == TENON_OK ? status : TENON_FAIL(status, "the body: %s", tenon_error_message());
}

static tenon_status route_repository(exchange *e, const char *path) {
  const bool is_index = strcmp(path, "/index") == 0;
  if (!is_index && !takes(&path, "models")) return no_such_path();
  const segment name = take_any(&path);
  const bool loads = strcmp(path, "/load") == 0;
  if (!is_index && !loads && strcmp(path, "/unload") != 0) return no_such_path();
  bool only_ready, has_overrides;
  TENON_TRY(accept_as(e, "POST"));
  TENON_TRY(read_repository_body(e, &only_ready, &has_overrides));
  if (is_index) {
    write_index(&e->server->catalog, only_ready, e->reply);
    return TENON_OK;
  }
  if (!e->server->options.allows_loading)
    return refuse(e, MHD_HTTP_FORBIDDEN, "this server was started without --allow-loading");
  TENON_REQUIRE(!loads || !has_overrides,
                "models and configs come only from the repository's folder");
  fputs("{}", e->reply);
  return control_model(e->server, name.text, (size_t)name.length, loads);
}

// ---- The rest ----

static tenon_status get_trace(exchange *e, const char *id) {
  TENON_TRY(accept_as(e, "GET"));
  const char *format = e->format ? e->format : "chrome";
  const bool as_table = strcmp(format, "table") == 0;
  TENON_REQUIRE(as_table || strcmp(format, "chrome") == 0, "format must be chrome or table");
  if (as_table) e->content_type = "text/plain; charset=utf-8";
  TENON_TRY(write_trace(&e->server->traces, id, as_table ? TENON_TRACE_TABLE : TENON_TRACE_CHROME,
                        e->reply));
  return charge(e->account, (size_t)ftell(e->reply));
}

static tenon_status get_server(exchange *e) {
  fprintf(e->reply,
          "{\"name\":\"tenon\",\"version\":\"%s\",\"extensions\":[\"binary_tensor_data\","
          "\"classification\",\"model_configuration\",\"model_repository\",\"parameters\","
          "\"schedule_policy\",\"statistics\"]}",
          tenon_version());
  return TENON_OK;
}

static tenon_status get_live(exchange *e) {
  fputs("{\"live\":true}", e->reply);
  return tenon_runtime_health(e->server->runtime);
}

static tenon_status get_ready(exchange *e) {
  fputs("{\"ready\":true}", e->reply);
  return check_ready(e);
}

static tenon_status get_metrics(exchange *e) {
  e->content_type = "text/plain; version=0.0.4; charset=utf-8";
  return write_metrics(e->server, e->reply);
}

tenon_status route(exchange *e) {
  static const struct {
    const char *path;
    tenon_status (*get)(exchange *e);
  } pages[] = {{"/v2", get_server},
               {"/v2/health/live", get_live},
               {"/v2/health/ready", get_ready},
               {"/v2/models/stats", get_statistics},
               {"/metrics", get_metrics}};
  const char *path = e->path;
  for (size_t i = 0; i < COUNT_OF(pages); i++) {
    if (strcmp(path, pages[i].path) != 0) continue;
    TENON_TRY(accept_as(e, "GET"));
    return pages[i].get(e);
  }
  if (!takes(&path, "v2")) return no_such_path();
  if (takes(&path, "models")) return route_model(e, path);
  if (takes(&path, "repository")) return route_repository(e, path);
  return takes(&path, "traces") && *path ? get_trace(e, path + 1) : no_such_path();
}

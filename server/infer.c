// One inference: from the body, through the model's queue, to the reply.
#include <microhttpd.h>

#include "server/service.h"

typedef struct inference {
  exchange *exchange;
  const entry *model;
  const version *version;
  infer_request asked;
  tenon_job *job;
  tenon_tensor *outputs;  // Of a model that is a function.
} inference;

static tenon_status call_function(void *context, tenon_request *request) {
  inference *n = context;
  TENON_TRY(n->version->infer(n->version, request, &n->asked, n->outputs));
  for (int i = 0; i < n->version->signature.output_count; i++) {
    if (n->outputs[i].storage && n->asked.is_wanted[i])
      TENON_TRY(tenon_to_host(request, &n->outputs[i], &n->outputs[i]));
  }
  return TENON_OK;
}

static tenon_status run_job(inference *n) {
  exchange *e = n->exchange;
  const version *v = n->version;
  if (v->infer && !(n->outputs = calloc((size_t)v->signature.output_count + 1, sizeof *n->outputs)))
    return OUT_OF_MEMORY();
  const tenon_job_options options = {.struct_size = sizeof options,
                                     .priority = n->asked.priority,
                                     .timeout_us = n->asked.timeout_us,
                                     .profile = n->asked.profile,
                                     .wanted_outputs = n->asked.is_wanted,
                                     .function = v->infer ? call_function : NULL,
                                     .function_context = n};
  TENON_TRY(tenon_job_create(v->batcher, n->asked.inputs, v->infer ? 0 : v->signature.input_count,
                             &options, &n->job));
  watch_job(e->connection, n->job);
  tenon_jobs_run(&n->job, 1);
  watch_job(e->connection, NULL);
  const tenon_status status = tenon_job_wait(n->job);
  return status == TENON_CANCELLED && e->server->is_draining
             ? TENON_FAIL(TENON_BUSY, "the server is stopping")
             : status;
}

static tenon_status write_reply(inference *n) {
  exchange *e = n->exchange;
  write_string(e->reply, "{\"model_name\":", n->model->name);
  fprintf(e->reply, ",\"model_version\":\"%" PRId64 "\",", n->version->number);
  if (n->asked.id) {
    fputs("\"id\":", e->reply);
    write_text(e->reply, yyjson_get_str(n->asked.id), yyjson_get_len(n->asked.id));
    fputc(',', e->reply);
  }
  tenon_trace *trace = tenon_job_take_trace(n->job);
  if (trace) {
    const char *level = profile_level_names[tenon_trace_summarize(trace)->level];
    trace_id id;
    TENON_TRY(keep_trace(&e->server->traces, trace, &id));
    fprintf(e->reply, "\"parameters\":{\"trace_id\":\"%s\",\"profile\":\"%s\"},", id.text, level);
  }
  TENON_TRY(encode_outputs(&n->asked,
                           n->outputs ? n->outputs : tenon_job_get_result(n->job)->outputs,
                           e->reply, &e->json_size));
  if (e->json_size) e->content_type = "application/octet-stream";
  return TENON_OK;
}

static tenon_status serve(inference *n) {
  exchange *e = n->exchange;
  int64_t json_size = (int64_t)e->size;
  TENON_REQUIRE(!e->json_length || parse_digits(e->json_length, MOST_BODY_BYTES, &json_size),
                "Inference-Header-Content-Length must be a number of bytes");
  TENON_TRY(decode_infer_request(e->body, e->size, (size_t)json_size, &n->asked));
  if (n->asked.profile && e->server->options.forbids_profiling)
    return refuse(e, MHD_HTTP_FORBIDDEN, "this server does not profile");
  TENON_TRY(run_job(n));
  return write_reply(n);
}

tenon_status infer(exchange *e, entry *model, const version *v) {
  const int64_t start = clock_now();
  inference n = {e, model, v, {.signature = &v->signature, .account = e->account}, NULL, NULL};
  const bool has_room = ++e->server->inferences <= e->server->options.most_requests;
  const tenon_status status = e->refused ? e->refused
                              : has_room ? serve(&n)
                                         : TENON_FAIL(TENON_BUSY, "the server is full; try again");
  e->server->inferences--;
  count_inference(&model->metrics, clock_now() - start, status, tenon_job_get_result(n.job));
  tenon_job_destroy(n.job);
  for (int i = 0; n.outputs && i < v->signature.output_count; i++)
    tenon_tensor_release(&n.outputs[i]);
  free(n.outputs);
  free_infer_request(&n.asked);
  return status;
}

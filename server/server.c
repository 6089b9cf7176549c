// A server's life, and the models that are functions.
#include <malloc.h>

#include "server/service.h"

static void print_log(void *context, tenon_log_level level, const char *message) {
  const server *s = context;
  // The one thing that it would tell of is the lack of a GPU.
  if (level > TENON_LOG_INFO || s->options.device.type != TENON_DEVICE_CPU)
    fprintf(stderr, "%s\n", message);
}

tenon_status create_server(const server_options *options, server **out) {
  server *s = *out = calloc(1, sizeof *s);
  if (!s) return OUT_OF_MEMORY();
  *s = (server){.options = *options,
                .catalog.lock = PTHREAD_MUTEX_INITIALIZER,
                .repository.lock = PTHREAD_MUTEX_INITIALIZER,
                .traces.lock = PTHREAD_MUTEX_INITIALIZER,
                .buffers.limit = (size_t)options->buffer_mib << 20,
                .connections.lock = PTHREAD_MUTEX_INITIALIZER};
  // Left to adapt this, glibc keeps freed bodies, and what CUPTI frees, in each thread's arena.
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  const tenon_runtime_options runtime = {.struct_size = sizeof runtime,
                                         .log = print_log,
                                         .log_context = s,
                                         .cpu_only = options->device.type == TENON_DEVICE_CPU,
                                         .cupti_linger_ms = (uint32_t)options->linger_ms,
                                         .sole_cuda_user = options->allows_cupti,
                                         .cpu_threads = (uint32_t)options->threads};
  return tenon_runtime_create(&runtime, &s->runtime);
}

tenon_runtime *server_runtime(const server *s) { return s->runtime; }

void destroy_server(server *s) {
  if (!s) return;
  empty_trace_store(&s->traces);
  empty_catalog(&s->catalog);
  tenon_runtime_destroy(s->runtime);
  free(s);
}

tenon_batcher_options default_batching(const server *s) {
  const server_options *given = &s->options;
  return (tenon_batcher_options){.struct_size = sizeof(tenon_batcher_options),
                                 .device = given->device,
                                 .workers = (uint32_t)given->workers,
                                 .max_batch = (uint32_t)given->max_batch,
                                 .max_queue = (uint32_t)given->max_queue,
                                 .memory_budget = (size_t)given->budget_mib << 20};
}

// Takes over `v`.
static tenon_status add_function(server *s, const char *name, version *v, tenon_device device) {
  tenon_batcher_options batching = default_batching(s);
  batching.device = device;
  entry *e = NULL;
  tenon_status status = tenon_batcher_create(s->runtime, NULL, &batching, &v->batcher);
  if (status == TENON_OK) status = add_entry(&s->catalog, name, &e);
  status == TENON_OK ? publish(&s->catalog, e, v, &(setback){0}) : release_version(v);
  return status;
}

static tenon_status infer_custom(const version *v, tenon_request *request,
                                 const infer_request *asked, tenon_tensor *outputs) {
  return v->custom.infer(v->custom.state, request, asked->inputs, outputs);
}

tenon_status add_custom_model(server *s, const custom_model *model) {
  version *v = new_version(1, 0, 0);
  if (!v) {
    if (model->destroy) model->destroy(model->state);
    return OUT_OF_MEMORY();
  }
  v->custom = *model;
  v->infer = infer_custom;
  v->signature = (signature){.inputs = model->inputs, .outputs = model->outputs};
  while (model->inputs[v->signature.input_count].name) v->signature.input_count++;
  while (model->outputs[v->signature.output_count].name) v->signature.output_count++;
  const bool has_choice =
      s->options.device.type == TENON_DEVICE_DEFAULT && tenon_runtime_gpu_count(s->runtime);
  return add_function(s, model->name, v, has_choice ? tenon_cuda(0) : s->options.device);
}

// ---- Ops ----

static bool has_attribute(const tenon_op *op, const char *name) {
  for (int i = 0; i < TENON_MAX_ATTRIBUTES && op->attributes[i].name; i++) {
    if (strcmp(op->attributes[i].name, name) == 0) return true;
  }
  return false;
}

static tenon_status parse_attributes(const tenon_op *op, yyjson_val *parameters,
                                     tenon_any_options *out) {
  tenon_named_value values[TENON_MAX_ATTRIBUTES];
  int count = 0;
  yyjson_obj_iter members = yyjson_obj_iter_with(parameters);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    const char *name = yyjson_get_str(key);
    yyjson_val *value = yyjson_obj_iter_get_val(key);
    if (is_protocol_parameter(name) && !has_attribute(op, name)) continue;
    TENON_REQUIRE(count < TENON_MAX_ATTRIBUTES, "there are too many parameters");
    TENON_REQUIRE(yyjson_is_num(value) || yyjson_is_bool(value) || yyjson_is_str(value),
                  "parameter '%.64s' must be a number, a string, true or false", name);
    const bool is_integer =
        yyjson_is_sint(value) || (yyjson_is_uint(value) && yyjson_get_sint(value) >= 0);
    values[count++] =
        is_integer ? (tenon_named_value){name, TENON_ATTR_INT, {.integer = yyjson_get_sint(value)}}
        : yyjson_is_num(value)
            ? (tenon_named_value){name, TENON_ATTR_FLOAT, {.real = yyjson_get_num(value)}}
        : yyjson_is_str(value)
            ? (tenon_named_value){name, TENON_ATTR_CHOICE, {.choice = yyjson_get_str(value)}}
            : (tenon_named_value){name, TENON_ATTR_BOOL, {.flag = yyjson_is_true(value)}};
  }
  return tenon_op_parse_options(op, values, count, out);
}

static tenon_status infer_op(const version *v, tenon_request *request, const infer_request *asked,
                             tenon_tensor *outputs) {
  tenon_tensor uploaded[TENON_MAX_INPUTS] = {0}, *results[TENON_MAX_OUTPUTS];
  const tenon_tensor *inputs[TENON_MAX_INPUTS] = {0};
  tenon_any_options options;
  tenon_status status = parse_attributes(v->op, asked->parameters, &options);
  for (int i = 0; status == TENON_OK && i < v->signature.input_count; i++) {
    const tenon_tensor *x = &asked->inputs[i];
    if (x->storage) inputs[i] = &uploaded[i];
    if (x->storage)
      status =
          tenon_tensor_from_values(request, x->data, x->dtype, x->rank, x->shape, &uploaded[i]);
  }
  for (int i = 0; i < v->signature.output_count; i++) results[i] = &outputs[i];
  if (status == TENON_OK)
    status = tenon_op_call(request, v->op, inputs, v->signature.input_count, &options, results,
                           v->signature.output_count);
  for (int i = 0; i < TENON_MAX_INPUTS; i++) tenon_tensor_release(&uploaded[i]);
  return status;
}

// An op checks types and shapes call by call, so its ports have none.
static tenon_status add_op_model(server *s, const tenon_op *op) {
  int inputs = 0, outputs = 0;
  while (inputs < TENON_MAX_INPUTS && op->inputs[inputs].name) inputs++;
  while (outputs < TENON_MAX_OUTPUTS && op->outputs[outputs].name) outputs++;
  version *v = new_version(1, inputs, outputs);
  if (!v) return OUT_OF_MEMORY();
  for (int i = 0; i < inputs + outputs; i++) {
    const tenon_argument *argument = i < inputs ? &op->inputs[i] : &op->outputs[i - inputs];
    v->ports[i] = (tenon_model_port){
        .name = argument->name, .rank = -1, .is_optional = argument->flags & TENON_ARG_OPTIONAL};
  }
  v->op = op;
  v->infer = infer_op;
  return add_function(s, op->name, v, s->options.device);
}

tenon_status add_plugin(server *s, const char *path) {
  int index = 0;
  while (tenon_op_at(s->runtime, index)) index++;
  TENON_TRY(tenon_plugin_load(s->runtime, path));
  for (const tenon_op *op; (op = tenon_op_at(s->runtime, index)); index++)
    TENON_TRY(add_op_model(s, op));
  return TENON_OK;
}

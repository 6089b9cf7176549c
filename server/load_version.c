#include "server/config.h"
#include "server/service.h"

static tenon_status make_zeros(tenon_request *request, const version *v, yyjson_val *shapes,
                               tenon_tensor *inputs) {
  size_t used = 0;
  for (int i = 0; i < v->signature.input_count; i++) {
    const tenon_model_port *port = &v->signature.inputs[i];
    yyjson_val *shape = yyjson_obj_get(shapes, port->name);
    TENON_REQUIRE(shape || port->is_optional, "there is no shape for input '%.100s'", port->name);
    if (!shape) continue;
    tenon_tensor like;
    TENON_TRY(read_shape(shape, &like));
    TENON_TRY(tenon_tensor_empty_host(request, port->dtype, like.rank, like.shape, &inputs[i]));
    if (tenon_tensor_count(&inputs[i]))
      memset(inputs[i].data, 0,
             (size_t)tenon_tensor_count(&inputs[i]) * tenon_dtype_size(port->dtype));
    used++;
  }
  TENON_REQUIRE(used == yyjson_obj_size(shapes), "it names an input that the model lacks");
  return TENON_OK;
}

// The second run of a shape is the one that is captured for replay.
static tenon_status warm_up_on(server *s, tenon_device device, const version *v,
                               yyjson_val *shapes) {
  const tenon_request_options options = {.struct_size = sizeof options, .device = device};
  const int count = v->signature.input_count;
  tenon_request *request = NULL;
  tenon_tensor *inputs = calloc((size_t)count + 1, sizeof *inputs);
  tenon_status status =
      inputs ? tenon_request_begin(s->runtime, &options, &request) : OUT_OF_MEMORY();
  if (status == TENON_OK) status = make_zeros(request, v, shapes, inputs);
  for (int i = 0; i < 2 && status == TENON_OK; i++)
    status = tenon_model_run(request, v->model, inputs, count, NULL, 0);
  if (status == TENON_OK) status = tenon_request_wait(request);
  for (int i = 0; inputs && i < count; i++) tenon_tensor_release(&inputs[i]);
  free(inputs);
  tenon_request_end(request);
  return status;
}

static tenon_status warm_up(server *s, const version *v, yyjson_val *list) {
  const int gpus =
      s->options.device.type == TENON_DEVICE_DEFAULT ? tenon_runtime_gpu_count(s->runtime) : 0;
  for (size_t item = 0; item < yyjson_arr_size(list); item++) {
    for (int i = 0; i == 0 || i < gpus; i++) {
      const tenon_status status =
          warm_up_on(s, gpus ? tenon_cuda(i) : s->options.device, v, yyjson_arr_get(list, item));
      if (status != TENON_OK)
        return TENON_FAIL(status, "item %zu of 'warm_up': %s", item, tenon_error_message());
    }
  }
  return TENON_OK;
}

static tenon_status load_with(server *s, const char *file, model_config *config, int64_t number,
                              version **out) {
  const tenon_model_options options = {
      .struct_size = sizeof options, .device = s->options.device, .precision = config->precision};
  tenon_model *model;
  TENON_TRY(tenon_model_load(s->runtime, file, &options, &model));
  const tenon_model_summary *summary = tenon_model_summarize(model);
  version *v = *out = new_version(number, summary->input_count, summary->output_count);
  if (!v) {
    tenon_model_destroy(model);
    return OUT_OF_MEMORY();
  }
  v->model = model;
  for (int i = 0; i < summary->input_count; i++) v->ports[i] = *tenon_model_input_at(model, i);
  for (int i = 0; i < summary->output_count; i++)
    v->ports[summary->input_count + i] = *tenon_model_output_at(model, i);
  snprintf(v->precision, sizeof v->precision, "%s", config->precision ? config->precision : "");
  v->labels = config->labels;
  config->labels = NULL;
  v->signature.labels = yyjson_doc_get_root(v->labels);
  TENON_TRY(tenon_batcher_create(s->runtime, model, &config->batching, &v->batcher));
  return warm_up(s, v, config->warm_up);
}

tenon_status load_version(server *s, const char *file, const char *folder, int64_t number,
                          version **out) {
  model_config config = {.precision = s->options.precision, .batching = default_batching(s)};
  *out = NULL;
  tenon_status status = folder ? read_config(folder, &config) : TENON_OK;
  if (status == TENON_OK) status = load_with(s, file, &config, number, out);
  yyjson_doc_free(config.labels);
  yyjson_doc_free(config.json);
  if (status != TENON_OK) release_version(*out), *out = NULL;
  return status;
}

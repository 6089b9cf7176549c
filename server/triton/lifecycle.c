// What Triton calls to start and end the backend, a model and an instance.
#include <limits.h>

#include "server/triton/backend.h"

static tenon_status read_message(triton_message *message, yyjson_doc **out) {
  const char *text;
  size_t size;
  TRITON_TRY(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return parse_object(text, size, out);
}

// ---- The backend has the runtime. ----

static tenon_status load_plugins(tenon_runtime *runtime, const char *list) {
  for (char path[PATH_MAX]; list && *list; list += strspn(list, ":")) {
    const size_t length = strcspn(list, ":");
    snprintf(path, sizeof path, "%.*s", (int)length, list);
    if (length) TENON_TRY(tenon_plugin_load(runtime, path));
    list += length;
  }
  return TENON_OK;
}

static tenon_status start_backend(triton_backend *backend, tenon_runtime **runtime,
                                  yyjson_doc **config) {
  uint32_t major, minor;
  triton_message *message;
  TRITON_TRY(TRITONBACKEND_ApiVersion(&major, &minor));
  TENON_REQUIRE(major == TRITON_API_MAJOR && minor >= TRITON_API_MINOR,
                "Tenon needs version %d.%d of the backend API, but this Triton has %u.%u",
                TRITON_API_MAJOR, TRITON_API_MINOR, major, minor);
  TRITON_TRY(TRITONBACKEND_BackendConfig(backend, &message));
  TENON_TRY(read_message(message, config));
  TENON_TRY(tenon_runtime_create(NULL, runtime));
  TENON_TRY(
      load_plugins(*runtime, yyjson_get_str(yyjson_doc_ptr_get(*config, "/cmdline/plugins"))));
  return from_triton(TRITONBACKEND_BackendSetState(backend, *runtime));
}

triton_error *TRITONBACKEND_Initialize(triton_backend *backend) {
  tenon_runtime *runtime = NULL;
  yyjson_doc *config = NULL;
  triton_error *error = to_triton(start_backend(backend, &runtime, &config));
  yyjson_doc_free(config);
  if (error) tenon_runtime_destroy(runtime);
  return error;
}

triton_error *TRITONBACKEND_Finalize(triton_backend *backend) {
  void *runtime = NULL;
  triton_error *error = TRITONBACKEND_BackendState(backend, &runtime);
  tenon_runtime_destroy(runtime);
  return error;
}

// ---- A model ----

// Where Triton batches, its dims leave out the rows, and must not be empty.
static void describe_ports(const char *before, const tenon_model *model,
                           const tenon_model_port *(*port_at)(const tenon_model *, int),
                           bool has_rows, FILE *file) {
  const tenon_model_port *port;
  fprintf(file, "%s[", before);
  for (int i = 0; (port = port_at(model, i)); i++) {
    fputs(comma_unless_first(i), file);
    write_string(file, "{\"name\":", port->name);
    fprintf(file, ",\"data_type\":\"TYPE_%s\"%s",
            port->dtype ? wire_type_name(port->dtype) : "INVALID",
            port->is_optional ? ",\"optional\":true" : "");
    if (port->rank > has_rows)
      write_integers(file, ",\"dims\":", port->shape + has_rows, port->rank - has_rows);
    fputs(
        port->rank > has_rows || port->rank < 0 ? "}" : ",\"dims\":[1],\"reshape\":{\"shape\":[]}}",
        file);
  }
  fputc(']', file);
}

// Triton takes the inputs and outputs from this, and keeps the rest of its own.
static tenon_status complete_config(triton_model *handle, const tenon_model *model,
                                    yyjson_val *config) {
  bool is_wanted;
  TRITON_TRY(TRITONBACKEND_ModelAutoCompleteConfig(handle, &is_wanted));
  if (!is_wanted || yyjson_arr_size(yyjson_obj_get(config, "input")) ||
      yyjson_arr_size(yyjson_obj_get(config, "output")))
    return TENON_OK;
  char *text = NULL;
  size_t size;
  FILE *file = open_memstream(&text, &size);
  if (!file) return OUT_OF_MEMORY();
  const int rows = yyjson_get_int(yyjson_obj_get(config, "max_batch_size"));
  fprintf(file, "{\"max_batch_size\":%d", rows);
  for (const char *const *key =
           (const char *const[]){"dynamic_batching", "sequence_batching", NULL};
       *key; key++) {
    if (!yyjson_obj_get(config, *key)) continue;
    fprintf(file, ",\"%s\":", *key);
    yyjson_val_write_fp(file, yyjson_obj_get(config, *key), 0, NULL, NULL);
  }
  describe_ports(",\"input\":", model, tenon_model_input_at, rows > 0, file);
  describe_ports(",\"output\":", model, tenon_model_output_at, rows > 0, file);
  fputc('}', file);
  triton_message *message = NULL;
  tenon_status status =
      fclose(file) == 0
          ? from_triton(TRITONSERVER_MessageNewFromSerializedJson(&message, text, size))
          : OUT_OF_MEMORY();
  if (status == TENON_OK)
    status = from_triton(TRITONBACKEND_ModelSetConfig(handle, TRITON_CONFIG_VERSION, message));
  if (message) TRITONSERVER_MessageDelete(message);
  free(text);
  return status;
}

static tenon_status read_parameters(yyjson_val *config, tenon_model_options *options,
                                    tenon_batcher_options *batching) {
  yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_obj_get(config, "parameters"));
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&members));) {
    yyjson_val *value = yyjson_obj_get(yyjson_obj_iter_get_val(key), "string_value");
    const bool is_flag = yyjson_equals_str(value, "true") || yyjson_equals_str(value, "false");
    if (yyjson_equals_str(key, "precision")) options->precision = yyjson_get_str(value);
    if (!yyjson_equals_str(key, "assume_rows_apart"))
      continue;  // The others may be another backend's.
    TENON_REQUIRE(is_flag, "parameter 'assume_rows_apart' must be true or false");
    batching->assume_rows_apart = yyjson_equals_str(value, "true");
  }
  return TENON_OK;
}

static tenon_status load_model(triton_model *handle, yyjson_val *config, loaded_model *loaded) {
  triton_backend *backend;
  uint64_t version;
  const char *folder, *name = yyjson_get_str(yyjson_obj_get(config, "default_model_filename"));
  TRITON_TRY(TRITONBACKEND_ModelBackend(handle, &backend));
  TRITON_TRY(TRITONBACKEND_BackendState(backend, (void **)&loaded->runtime));
  TRITON_TRY(TRITONBACKEND_ModelVersion(handle, &version));
  TRITON_TRY(TRITONBACKEND_ModelRepository(handle, &(int){0}, &folder));
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%" PRIu64 "/%s", folder, version,
           name && *name ? name : "model.onnx");

  yyjson_val *first_gpu = yyjson_ptr_get(config, "/instance_group/0/gpus/0");
  tenon_model_options options = {
      .struct_size = sizeof options,
      .device = first_gpu ? tenon_cuda(yyjson_get_int(first_gpu)) : tenon_cpu()};
  const uint32_t rows = (uint32_t)yyjson_get_int(yyjson_obj_get(config, "max_batch_size"));
  loaded->batching = (tenon_batcher_options){.struct_size = sizeof loaded->batching,
                                             .workers = 1,
                                             .max_batch = rows ? rows : 1,
                                             .max_queue = UINT32_MAX};
  TENON_TRY(read_parameters(config, &options, &loaded->batching));
  TENON_TRY(tenon_model_load(loaded->runtime, path, &options, &loaded->model));
  TENON_TRY(complete_config(handle, loaded->model, config));
  return from_triton(TRITONBACKEND_ModelSetState(handle, loaded));
}

static void free_model(loaded_model *loaded) {
  if (loaded) tenon_model_destroy(loaded->model);
  free(loaded);
}

triton_error *TRITONBACKEND_ModelInitialize(triton_model *handle) {
  loaded_model *loaded = calloc(1, sizeof *loaded);
  triton_message *message = NULL;
  yyjson_doc *config = NULL;
  tenon_status status =
      loaded ? from_triton(TRITONBACKEND_ModelConfig(handle, TRITON_CONFIG_VERSION, &message))
             : OUT_OF_MEMORY();
  if (status == TENON_OK) status = read_message(message, &config);
  if (status == TENON_OK) status = load_model(handle, yyjson_doc_get_root(config), loaded);
  triton_error *error = to_triton(status);
  if (message) TRITONSERVER_MessageDelete(message);
  yyjson_doc_free(config);
  if (status != TENON_OK) free_model(loaded);
  return error;
}

triton_error *TRITONBACKEND_ModelFinalize(triton_model *handle) {
  void *loaded = NULL;
  triton_error *error = TRITONBACKEND_ModelState(handle, &loaded);
  free_model(loaded);
  return error;
}

// ---- An instance ----

static tenon_status start_worker(triton_instance *instance, worker *w) {
  triton_model *handle;
  int kind;
  int32_t gpu;
  TRITON_TRY(TRITONBACKEND_ModelInstanceModel(instance, &handle));
  TRITON_TRY(TRITONBACKEND_ModelState(handle, (void **)&w->loaded));
  TRITON_TRY(TRITONBACKEND_ModelInstanceKind(instance, &kind));
  TRITON_TRY(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
  tenon_batcher_options batching = w->loaded->batching;
  batching.device = kind == TRITON_GPU_INSTANCE ? tenon_cuda(gpu) : tenon_cpu();
  TENON_TRY(tenon_batcher_create(w->loaded->runtime, w->loaded->model, &batching, &w->batcher));
  return from_triton(TRITONBACKEND_ModelInstanceSetState(instance, w));
}

static void free_worker(worker *w) {
  if (w) tenon_batcher_destroy(w->batcher);
  free(w);
}

triton_error *TRITONBACKEND_ModelInstanceInitialize(triton_instance *instance) {
  worker *w = calloc(1, sizeof *w);
  const tenon_status status = w ? start_worker(instance, w) : OUT_OF_MEMORY();
  triton_error *error = to_triton(status);
  if (status != TENON_OK) free_worker(w);
  return error;
}

triton_error *TRITONBACKEND_ModelInstanceFinalize(triton_instance *instance) {
  void *w = NULL;
  triton_error *error = TRITONBACKEND_ModelInstanceState(instance, &w);
  free_worker(w);
  return error;
}

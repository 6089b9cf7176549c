// Turns each of a batch's requests into a job, runs them together, and answers each by itself.
#include "server/triton/backend.h"

typedef struct exchange {
  const loaded_model *loaded;
  triton_request *request;
  tenon_request *host;
  tenon_tensor *inputs;
  bool *is_wanted;
} exchange;

// Between host memory and a buffer of Triton's, which in an ensemble may be on a GPU.
static tenon_status move_bytes(const exchange *e, void *on_host, void *tritons, uint64_t bytes,
                               int memory, int64_t gpu, bool is_inbound) {
  if (memory != TRITON_IN_GPU_MEMORY || bytes == 0) {
    if (bytes) memcpy(is_inbound ? on_host : tritons, is_inbound ? tritons : on_host, bytes);
    return TENON_OK;
  }
  TENON_SCOPED tenon_tensor ours = {0}, theirs = {0};
  const tenon_request_options options = {.struct_size = sizeof options,
                                         .device = tenon_cuda((int32_t)gpu)};
  const tenon_external_memory here = {.struct_size = sizeof here, .data = on_host},
                              there = {.struct_size = sizeof there,
                                       .data = tritons,
                                       .device = options.device};
  tenon_request *request;
  TENON_TRY(tenon_tensor_wrap(&here, TENON_UINT8, TENON_DIMS((int64_t)bytes), &ours));
  TENON_TRY(tenon_tensor_wrap(&there, TENON_UINT8, TENON_DIMS((int64_t)bytes), &theirs));
  TENON_TRY(tenon_request_begin(e->loaded->runtime, &options, &request));
  tenon_status status =
      tenon_tensor_transfer(request, is_inbound ? &theirs : &ours, is_inbound ? &ours : &theirs);
  if (status == TENON_OK) status = tenon_request_wait(request);
  tenon_request_end(request);
  return status;
}

static tenon_status find_port(const tenon_model *model,
                              const tenon_model_port *(*port_at)(const tenon_model *, int),
                              const char *name, int *out) {
  for (*out = 0; port_at(model, *out); ++*out) {
    if (strcmp(port_at(model, *out)->name, name) == 0) return TENON_OK;
  }
  return TENON_FAIL(TENON_INVALID_ARGUMENT, "the ONNX file has nothing named '%s'", name);
}

static tenon_status read_input(const exchange *e, triton_input *input) {
  const char *name;
  const int64_t *shape;
  int type, port;
  uint32_t rank, buffers;
  uint64_t left;
  TRITON_TRY(TRITONBACKEND_InputProperties(input, &name, &type, &shape, &rank, &left, &buffers));
  TENON_TRY(find_port(e->loaded->model, tenon_model_input_at, name, &port));
  const tenon_dtype dtype = tenon_model_input_at(e->loaded->model, port)->dtype;
  tenon_tensor *x = &e->inputs[port];
  TENON_REQUIRE(type == TRITONSERVER_StringToDataType(wire_type_name(dtype)),
                "input '%s' must be %s", name, wire_type_name(dtype));
  TENON_TRY(tenon_tensor_empty(e->host, dtype, (int)rank, shape, x));
  TENON_REQUIRE(left == (uint64_t)tenon_tensor_count(x) * tenon_dtype_size(dtype),
                "input '%s' has %" PRIu64 " bytes, which do not fit its shape", name, left);
  char *to = x->data;
  for (uint32_t i = 0; i < buffers; i++) {
    const void *data;
    uint64_t bytes;
    int memory = TRITON_IN_CPU_MEMORY;
    int64_t gpu = 0;
    TRITON_TRY(TRITONBACKEND_InputBuffer(input, i, &data, &bytes, &memory, &gpu));
    TENON_REQUIRE(bytes <= left, "input '%s' has too many bytes", name);
    TENON_TRY(move_bytes(e, to, (void *)data, bytes, memory, gpu, true));
    to += bytes, left -= bytes;
  }
  return TENON_OK;
}

static tenon_status read_profile(triton_request *request, tenon_profile_level *level) {
  uint32_t count;
  TRITON_TRY(TRITONBACKEND_RequestParameterCount(request, &count));
  for (uint32_t i = 0; i < count; i++) {
    const char *key;
    const void *value;
    int type;
    TRITON_TRY(TRITONBACKEND_RequestParameter(request, i, &key, &type, &value));
    if (strcmp(key, "profile") != 0 || (type == TRITON_BOOL_PARAMETER && !*(const bool *)value))
      continue;
    const char *name = type == TRITON_STRING_PARAMETER ? value
                       : type == TRITON_BOOL_PARAMETER ? "kernels"
                                                       : "";
    *level = TENON_PROFILE_CUPTI;
    while (*level && strcmp(name, profile_level_names[*level]) != 0) --*level;
    TENON_REQUIRE(*level, "'profile' must be \"ops\", \"kernels\", true or false");
  }
  return TENON_OK;
}

static tenon_status read_request(const exchange *e, tenon_job_options *options) {
  uint32_t inputs, outputs;
  TRITON_TRY(TRITONBACKEND_RequestInputCount(e->request, &inputs));
  TRITON_TRY(TRITONBACKEND_RequestOutputCount(e->request, &outputs));
  for (uint32_t i = 0; i < inputs; i++) {
    triton_input *input;
    TRITON_TRY(TRITONBACKEND_RequestInputByIndex(e->request, i, &input));
    TENON_TRY(read_input(e, input));
  }
  for (uint32_t i = 0; i < outputs; i++) {
    const char *name;
    int port;
    TRITON_TRY(TRITONBACKEND_RequestOutputName(e->request, i, &name));
    TENON_TRY(find_port(e->loaded->model, tenon_model_output_at, name, &port));
    e->is_wanted[port] = true;
  }
  return read_profile(e->request, &options->profile);
}

static tenon_status make_job(const worker *w, triton_request *request, tenon_job **out) {
  const tenon_model_summary *summary = tenon_model_summarize(w->loaded->model);
  const tenon_request_options on_cpu = {.struct_size = sizeof on_cpu, .device = tenon_cpu()};
  exchange e = {w->loaded, request, NULL,
                calloc((size_t)summary->input_count + 1, sizeof *e.inputs),
                calloc((size_t)summary->output_count + 1, sizeof *e.is_wanted)};
  tenon_job_options options = {.struct_size = sizeof options, .wanted_outputs = e.is_wanted};
  tenon_status status = e.inputs && e.is_wanted
                            ? tenon_request_begin(w->loaded->runtime, &on_cpu, &e.host)
                            : OUT_OF_MEMORY();
  if (status == TENON_OK) status = read_request(&e, &options);
  if (status == TENON_OK)
    status = tenon_job_create(w->batcher, e.inputs, summary->input_count, &options, out);
  for (int i = 0; e.inputs && i < summary->input_count; i++) tenon_tensor_release(&e.inputs[i]);
  free(e.inputs);
  free(e.is_wanted);
  tenon_request_end(e.host);
  return status;
}

static tenon_status add_trace(triton_response *response, const tenon_trace *trace) {
  char *text = NULL;
  size_t size;
  FILE *file = open_memstream(&text, &size);
  if (!file) return OUT_OF_MEMORY();
  tenon_status status = tenon_trace_write(trace, TENON_TRACE_CHROME, file);
  if (fclose(file) != 0) status = OUT_OF_MEMORY();
  if (status == TENON_OK)
    status = from_triton(TRITONBACKEND_ResponseSetStringParameter(response, "trace", text));
  free(text);
  return status;
}

static tenon_status write_response(const loaded_model *loaded, tenon_job *job,
                                   triton_response *response) {
  TENON_TRY(tenon_job_wait(job));
  const tenon_model_port *port;
  for (int i = 0; (port = tenon_model_output_at(loaded->model, i)); i++) {
    const tenon_tensor *y = &tenon_job_get_result(job)->outputs[i];
    if (!y->storage) continue;
    const uint64_t bytes = (uint64_t)tenon_tensor_count(y) * tenon_dtype_size(y->dtype);
    triton_output *output;
    void *data;
    int memory = TRITON_IN_CPU_MEMORY;
    int64_t gpu = 0;
    TRITON_TRY(TRITONBACKEND_ResponseOutput(response, &output, port->name,
                                            TRITONSERVER_StringToDataType(wire_type_name(y->dtype)),
                                            y->shape, (uint32_t)y->rank));
    TRITON_TRY(TRITONBACKEND_OutputBuffer(output, &data, bytes, &memory, &gpu));
    TENON_TRY(move_bytes(&(exchange){.loaded = loaded}, y->data, data, bytes, memory, gpu, false));
  }
  tenon_trace *trace = tenon_job_take_trace(job);
  const tenon_status status = trace ? add_trace(response, trace) : TENON_OK;
  tenon_trace_destroy(trace);
  return status;
}

// The request has `job`, or else the failure `status` with its message. Nobody could be told of a
// failure to answer.
static void answer(triton_instance *instance, const worker *w, triton_request *request,
                   tenon_job *job, tenon_status status, uint64_t start) {
  triton_response *response = NULL;
  (void)from_triton(TRITONBACKEND_ResponseNew(&response, request));
  if (response && job) status = write_response(w->loaded, job, response);
  triton_error *error = to_triton(status);
  const tenon_job_result none = {0}, *result = job ? tenon_job_get_result(job) : &none;
  const uint64_t began = start + (uint64_t)result->queue_ns,
                 ended = began + (uint64_t)result->run_ns, now = (uint64_t)clock_now();
  (void)from_triton(TRITONBACKEND_ModelInstanceReportStatistics(instance, request, !error, start,
                                                                began, ended, now));
  if (result->leads_batch)
    (void)from_triton(TRITONBACKEND_ModelInstanceReportBatchStatistics(
        instance, w->loaded->batching.max_batch > 1 ? (uint64_t)result->batch_rows : 1, start,
        began, ended, now));
  if (response)
    (void)from_triton(TRITONBACKEND_ResponseSend(response, TRITON_FINAL_RESPONSE, error));
  if (error) TRITONSERVER_ErrorDelete(error);
  (void)from_triton(TRITONBACKEND_RequestRelease(request, TRITON_RELEASE_ALL));
}

triton_error *TRITONBACKEND_ModelInstanceExecute(triton_instance *instance,
                                                 triton_request **requests, uint32_t count) {
  const uint64_t start = (uint64_t)clock_now();
  worker *w;
  triton_error *error = TRITONBACKEND_ModelInstanceState(instance, (void **)&w);
  if (error) return error;
  tenon_job **jobs = (tenon_job **)calloc(2 * (size_t)count, sizeof *jobs);
  if (!jobs) return to_triton(OUT_OF_MEMORY());
  tenon_job **by_request = jobs + count;
  int made = 0;
  for (uint32_t i = 0; i < count; i++) {
    const tenon_status status = make_job(w, requests[i], &by_request[i]);
    if (status == TENON_OK) jobs[made++] = by_request[i];
    if (status != TENON_OK) answer(instance, w, requests[i], NULL, status, start);
  }
  tenon_jobs_run(jobs, made);
  for (uint32_t i = 0; i < count; i++) {
    if (by_request[i]) answer(instance, w, requests[i], by_request[i], TENON_OK, start);
    tenon_job_destroy(by_request[i]);
  }
  free((void *)jobs);
  return NULL;
}

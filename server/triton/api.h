// The part of Triton's backend API, version 1.19, that Tenon calls. No package has its header, and
// that is not valid C. The server resolves these names when it loads the backend.
#ifndef TENON_SERVER_TRITON_API_H_
#define TENON_SERVER_TRITON_API_H_

#include <tenon/tenon.h>

typedef struct triton_error triton_error;  // NULL is success.
typedef struct triton_message triton_message;
typedef struct triton_backend triton_backend;
typedef struct triton_model triton_model;
typedef struct triton_instance triton_instance;
typedef struct triton_request triton_request;
typedef struct triton_input triton_input;
typedef struct triton_response triton_response;
typedef struct triton_output triton_output;

enum { TRITON_API_MAJOR = 1, TRITON_API_MINOR = 19, TRITON_CONFIG_VERSION = 1 };
enum { TRITON_INTERNAL = 1, TRITON_INVALID_ARGUMENT = 3, TRITON_UNAVAILABLE = 4 };
enum { TRITON_IN_CPU_MEMORY = 0, TRITON_IN_GPU_MEMORY = 2 };
enum { TRITON_GPU_INSTANCE = 2 };
enum { TRITON_STRING_PARAMETER = 0, TRITON_BOOL_PARAMETER = 2 };
enum { TRITON_RELEASE_ALL = 1, TRITON_FINAL_RESPONSE = 1 };

triton_error *TRITONSERVER_ErrorNew(int code, const char *message);
const char *TRITONSERVER_ErrorMessage(triton_error *error);
void TRITONSERVER_ErrorDelete(triton_error *error);
int TRITONSERVER_StringToDataType(const char *name);
triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **out, const char *json,
                                                        size_t size);
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **json,
                                                  size_t *size);
triton_error *TRITONSERVER_MessageDelete(triton_message *message);

triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
triton_error *TRITONBACKEND_BackendConfig(triton_backend *backend, triton_message **borrowed);
triton_error *TRITONBACKEND_BackendState(triton_backend *backend, void **state);
triton_error *TRITONBACKEND_BackendSetState(triton_backend *backend, void *state);

triton_error *TRITONBACKEND_ModelBackend(triton_model *model, triton_backend **backend);
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version);
triton_error *TRITONBACKEND_ModelRepository(triton_model *model, int *kind, const char **folder);
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version,
                                        triton_message **owned);
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *is_wanted);
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version,
                                           triton_message *config);
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state);
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state);

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model);
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, int *kind);
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *device);
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state);
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state);
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance,
                                                          triton_request *request, bool succeeded,
                                                          uint64_t start, uint64_t compute_start,
                                                          uint64_t compute_end, uint64_t end);
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance,
                                                               uint64_t rows, uint64_t start,
                                                               uint64_t compute_start,
                                                               uint64_t compute_end, uint64_t end);

triton_error *TRITONBACKEND_RequestParameterCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestParameter(triton_request *request, uint32_t index,
                                             const char **key, int *type, const void **value);
triton_error *TRITONBACKEND_RequestInputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestInputByIndex(triton_request *request, uint32_t index,
                                                triton_input **input);
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index,
                                              const char **name);
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags);
triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, int *type,
                                            const int64_t **shape, uint32_t *rank, uint64_t *bytes,
                                            uint32_t *buffers);
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t index, const void **data,
                                        uint64_t *bytes, int *memory, int64_t *device);

triton_error *TRITONBACKEND_ResponseNew(triton_response **out, triton_request *request);
triton_error *TRITONBACKEND_ResponseSetStringParameter(triton_response *response, const char *name,
                                                       const char *value);
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **out,
                                           const char *name, int type, const int64_t *shape,
                                           uint32_t rank);
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes,
                                         int *memory, int64_t *device);
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags,
                                         triton_error *error);

// Takes over the error.
static inline tenon_status from_triton(triton_error *error) {
  if (!error) return TENON_OK;
  tenon_set_error_message("%s", TRITONSERVER_ErrorMessage(error));
  TRITONSERVER_ErrorDelete(error);
  return TENON_INVALID_STATE;
}

#define TRITON_TRY(call) TENON_TRY(from_triton(call))

static inline triton_error *to_triton(tenon_status status) {
  const int code =
      status == TENON_INVALID_ARGUMENT || status == TENON_UNSUPPORTED || status == TENON_BAD_FILE
          ? TRITON_INVALID_ARGUMENT
      : status == TENON_OUT_OF_MEMORY ? TRITON_UNAVAILABLE
                                      : TRITON_INTERNAL;
  return status == TENON_OK ? NULL : TRITONSERVER_ErrorNew(code, tenon_error_message());
}

#endif  // TENON_SERVER_TRITON_API_H_

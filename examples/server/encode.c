#include <string.h>

#include "examples/server/protocol.h"

// JSON has no NaN or infinity, and Jansson no integer from 2^63 on. Those give NULL.
static json_t *number_at(const wire_tensor *tensor, size_t index) {
  const void *data = tensor->data;
  switch (tensor->dtype) {
    case TENON_BOOL: return json_boolean(((const uint8_t *)data)[index]);
    case TENON_UINT8: return json_integer(((const uint8_t *)data)[index]);
    case TENON_UINT16: return json_integer(((const uint16_t *)data)[index]);
    case TENON_UINT32: return json_integer(((const uint32_t *)data)[index]);
    case TENON_UINT64:
      return ((const int64_t *)data)[index] < 0 ? NULL
                                                : json_integer(((const int64_t *)data)[index]);
    case TENON_INT8: return json_integer(((const int8_t *)data)[index]);
    case TENON_INT16: return json_integer(((const int16_t *)data)[index]);
    case TENON_INT32: return json_integer(((const int32_t *)data)[index]);
    case TENON_INT64: return json_integer(((const int64_t *)data)[index]);
    case TENON_FLOAT32: return json_real(((const float *)data)[index]);
    case TENON_FLOAT64: return json_real(((const double *)data)[index]);
    default: return NULL;
  }
}

static tenon_status fill_data(const wire_tensor *tensor, json_t *data) {
  if (tensor->dtype == WIRE_TEXT)
    return json_array_append_new(data, json_stringn(tensor->data, tensor->bytes)) ? OUT_OF_MEMORY()
                                                                                  : TENON_OK;
  const size_t count = tensor->bytes / tenon_dtype_size(tensor->dtype);
  TENON_REQUIRE(count <= MOST_JSON_VALUES,
                "output '%s' has more than %d elements; ask for it as binary", tensor->name,
                MOST_JSON_VALUES);
  for (size_t i = 0; i < count; i++) {
    TENON_REQUIRE(json_array_append_new(data, number_at(tensor, i)) == 0,
                  "JSON cannot hold element %zu of output '%s'; ask for it as binary", i,
                  tensor->name);
  }
  return TENON_OK;
}

static tenon_status describe(const wire_tensor *tensor, bool binary, json_t *list) {
  json_t *entry = json_pack("{ss ss s[]}", "name", tensor->name, "datatype",
                            wire_type_name(tensor->dtype), "shape");
  int failed = json_array_append_new(list, entry);
  for (int i = 0; i < tensor->rank && !failed; i++)
    failed = json_array_append_new(json_object_get(entry, "shape"), json_integer(tensor->shape[i]));
  const json_int_t size =
      (json_int_t)tensor->bytes + (tensor->dtype == WIRE_TEXT ? (json_int_t)sizeof(uint32_t) : 0);
  if (failed ||
      json_object_set_new(entry, binary ? "parameters" : "data",
                          binary ? json_pack("{sI}", "binary_data_size", size) : json_array())) {
    return OUT_OF_MEMORY();
  }
  return binary ? TENON_OK : fill_data(tensor, json_object_get(entry, "data"));
}

tenon_status encode_infer_reply(const infer_request *request, const wire_tensor *outputs, int count,
                                json_t *head, FILE *body, size_t *json_size) {
  const wire_tensor *appended[TENON_MAX_OUTPUTS];
  int appended_count = 0;
  if (json_object_set_new(head, "outputs", json_array()) != 0) return OUT_OF_MEMORY();
  for (int i = 0; i < (request->wanted_count ? request->wanted_count : count); i++) {
    const wanted_output wanted = request->wanted_count
                                     ? request->wanted[i]
                                     : (wanted_output){outputs[i].name, request->binary_by_default};
    const wire_tensor *output = outputs;
    while (output < outputs + count && strcmp(output->name, wanted.name) != 0) output++;
    TENON_REQUIRE(output < outputs + count, "the model has no output named '%.64s'", wanted.name);
    TENON_TRY(describe(output, wanted.binary, json_object_get(head, "outputs")));
    if (wanted.binary) appended[appended_count++] = output;
  }
  if (json_dumpf(head, body, JSON_COMPACT) != 0) return OUT_OF_MEMORY();
  *json_size = appended_count ? (size_t)ftell(body) : 0;
  for (int i = 0; i < appended_count; i++) {
    // A string goes behind its length.
    if (appended[i]->dtype == WIRE_TEXT)
      fwrite(&(uint32_t){(uint32_t)appended[i]->bytes}, sizeof(uint32_t), 1, body);
    if (appended[i]->bytes) fwrite(appended[i]->data, 1, appended[i]->bytes, body);
  }
  return TENON_OK;
}

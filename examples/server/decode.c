#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/server/protocol.h"

const char *wire_type_name(tenon_dtype dtype) {
  static const char *const names[] = {"BYTES",  "BOOL", "UINT8", "UINT16", "UINT32",
                                      "UINT64", "INT8", "INT16", "INT32",  "INT64",
                                      "FP16",   "BF16", "FP32",  "FP64"};
  return names[dtype];
}

static tenon_status check_complexity(const char *text, size_t size) {
  int depth = 0, containers = 0, values = 0;
  bool in_string = false;
  for (size_t i = 0; i < size; i++) {
    const char c = text[i];
    if (in_string) {
      i += c == '\\';
      in_string = c != '"';
      continue;
    }
    in_string = c == '"';
    depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    containers += c == '[' || c == '{';
    values += c == ',';
    TENON_REQUIRE(depth <= MOST_NESTING, "the JSON is nested more than %d deep", MOST_NESTING);
    TENON_REQUIRE(values <= MOST_JSON_VALUES && containers <= MOST_JSON_CONTAINERS,
                  "the JSON has more than %d values or %d arrays and objects; send binary tensors",
                  MOST_JSON_VALUES, MOST_JSON_CONTAINERS);
  }
  return TENON_OK;
}

// An absent or null member gives NULL.
static tenon_status get_optional(const json_t *object, const char *key, json_type type,
                                 json_t **out) {
  *out = json_object_get(object, key);
  if (json_is_null(*out)) *out = NULL;
  const bool fits =
      !*out || json_typeof(*out) == type || (type == JSON_TRUE && json_is_false(*out));
  static const char *const kinds[] = {[JSON_OBJECT] = "an object",
                                      [JSON_ARRAY] = "an array",
                                      [JSON_STRING] = "a string",
                                      [JSON_INTEGER] = "an integer",
                                      [JSON_TRUE] = "true or false"};
  TENON_REQUIRE(fits, "'%s' must be %s", key, kinds[type]);
  return TENON_OK;
}

static tenon_status get(const json_t *object, const char *key, json_type type, json_t **out) {
  TENON_TRY(get_optional(object, key, type, out));
  TENON_REQUIRE(*out, "'%s' is missing", key);
  return TENON_OK;
}

static tenon_status decode_type_and_shape(const json_t *input, wire_tensor *out) {
  json_t *datatype, *shape;
  TENON_TRY(get(input, "datatype", JSON_STRING, &datatype));
  TENON_TRY(get(input, "shape", JSON_ARRAY, &shape));
  for (tenon_dtype dtype = TENON_BOOL; dtype <= TENON_FLOAT64; dtype++) {
    if (strcmp(json_string_value(datatype), wire_type_name(dtype)) == 0) out->dtype = dtype;
  }
  TENON_REQUIRE(out->dtype != WIRE_TEXT, "datatype '%.32s' is not supported",
                json_string_value(datatype));
  TENON_REQUIRE(json_array_size(shape) <= TENON_MAX_RANK, "'shape' has more than %d sizes",
                TENON_MAX_RANK);
  out->rank = (int)json_array_size(shape);
  out->bytes = tenon_dtype_size(out->dtype);
  int64_t extent = 1;
  for (int i = 0; i < out->rank; i++) {
    const json_t *size = json_array_get(shape, i);
    out->shape[i] = json_is_integer(size) ? json_integer_value(size) : -1;
    TENON_REQUIRE(out->shape[i] >= 0, "'shape' must hold integers that are not negative");
    TENON_REQUIRE(out->shape[i] <= MOST_ELEMENTS / extent, "'shape' has more than %d elements",
                  MOST_ELEMENTS);
    extent *= out->shape[i] ? out->shape[i] : 1;
    out->bytes *= (size_t)out->shape[i];
  }
  return TENON_OK;
}

static bool store_number(const json_t *value, tenon_dtype dtype, char *to) {
  const size_t size = tenon_dtype_size(dtype);
  const double real = json_number_value(value);
  const int64_t integer = dtype == TENON_BOOL ? json_is_true(value) : json_integer_value(value);
  if (dtype == TENON_FLOAT64) return json_is_number(value) && memcpy(to, &real, size);
  if (dtype == TENON_FLOAT32)
    return json_is_number(value) && isfinite((float)real) &&
           memcpy(to, &(float){(float)real}, size);
  memcpy(to, &integer, size);  // Little-endian, as the protocol is.
  if (dtype == TENON_BOOL) return json_is_boolean(value);
  const int64_t beyond = integer >> (size == 8 ? 63 : 8 * size - (dtype >= TENON_INT8));
  return json_is_integer(value) && (beyond == 0 || (beyond == -1 && dtype >= TENON_INT8));
}

static size_t count_numbers(const json_t *data) {
  if (!json_is_array(data)) return 1;
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(data); i++)
    count += count_numbers(json_array_get(data, i));
  return count;
}

static tenon_status store_numbers(const json_t *data, const wire_tensor *tensor, size_t *stored) {
  for (size_t i = 0; i < json_array_size(data); i++)
    TENON_TRY(store_numbers(json_array_get(data, i), tensor, stored));
  if (json_is_array(data)) return TENON_OK;
  TENON_REQUIRE(store_number(data, tensor->dtype,
                             (char *)tensor->owned + *stored * tenon_dtype_size(tensor->dtype)),
                "element %zu is not a %s", *stored, wire_type_name(tensor->dtype));
  ++*stored;
  return TENON_OK;
}

static tenon_status decode_json_data(const json_t *input, wire_tensor *out) {
  json_t *data;
  TENON_TRY(get(input, "data", JSON_ARRAY, &data));
  TENON_REQUIRE(out->dtype != TENON_FLOAT16 && out->dtype != TENON_BFLOAT16,
                "%s must be sent as binary", wire_type_name(out->dtype));
  const size_t count = count_numbers(data), wanted = out->bytes / tenon_dtype_size(out->dtype);
  TENON_REQUIRE(count == wanted, "'data' has %zu elements, but 'shape' has %zu", count, wanted);
  if (!(out->data = out->owned = malloc(out->bytes + 1))) return OUT_OF_MEMORY();
  return store_numbers(data, out, &(size_t){0});
}

// The binary tensors that are still to be claimed.
typedef struct remainder_of_body {
  const char *start;
  size_t size;
} remainder_of_body;

static tenon_status decode_input(const json_t *input, remainder_of_body *rest, wire_tensor *out) {
  json_t *parameters, *binary_size;
  TENON_TRY(decode_type_and_shape(input, out));
  TENON_TRY(get_optional(input, "parameters", JSON_OBJECT, &parameters));
  TENON_TRY(get_optional(parameters, "binary_data_size", JSON_INTEGER, &binary_size));
  if (!binary_size) return decode_json_data(input, out);
  TENON_REQUIRE(!json_object_get(input, "data"), "it has both 'data' and 'binary_data_size'");
  TENON_REQUIRE(json_integer_value(binary_size) == (json_int_t)out->bytes,
                "'binary_data_size' is %lld, but its type and shape take %zu bytes",
                json_integer_value(binary_size), out->bytes);
  TENON_REQUIRE(out->bytes <= rest->size, "it takes %zu bytes, but the body has %zu left",
                out->bytes, rest->size);
  out->data = rest->start;
  rest->start += out->bytes;
  rest->size -= out->bytes;
  return TENON_OK;
}

static tenon_status decode_inputs(infer_request *out, remainder_of_body rest) {
  json_t *inputs, *name;
  TENON_TRY(get(out->json, "inputs", JSON_ARRAY, &inputs));
  TENON_REQUIRE(json_array_size(inputs) <= TENON_MAX_INPUTS, "there are more than %d inputs",
                TENON_MAX_INPUTS);
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    TENON_TRY(get(json_array_get(inputs, i), "name", JSON_STRING, &name));
    TENON_REQUIRE(!find_input(out, json_string_value(name)), "two inputs are named '%.64s'",
                  json_string_value(name));
    wire_tensor *input = &out->inputs[out->input_count++];
    input->name = json_string_value(name);
    const tenon_status status = decode_input(json_array_get(inputs, i), &rest, input);
    if (status != TENON_OK)
      return TENON_FAIL(status, "input '%.64s': %s", input->name, tenon_error_message());
  }
  TENON_REQUIRE(rest.size == 0, "the body has %zu bytes that belong to no input", rest.size);
  return TENON_OK;
}

static tenon_status decode_wanted(infer_request *out) {
  json_t *outputs, *name, *parameters, *binary;
  TENON_TRY(get_optional(out->json, "outputs", JSON_ARRAY, &outputs));
  TENON_REQUIRE(json_array_size(outputs) <= TENON_MAX_OUTPUTS, "there are more than %d outputs",
                TENON_MAX_OUTPUTS);
  for (size_t i = 0; i < json_array_size(outputs); i++) {
    TENON_TRY(get(json_array_get(outputs, i), "name", JSON_STRING, &name));
    TENON_TRY(get_optional(json_array_get(outputs, i), "parameters", JSON_OBJECT, &parameters));
    TENON_TRY(get_optional(parameters, "binary_data", JSON_TRUE, &binary));
    TENON_REQUIRE(json_object_size(parameters) == (binary != NULL),
                  "an output's only parameter is 'binary_data'");
    out->wanted[out->wanted_count++] = (wanted_output){
        json_string_value(name), binary ? json_is_true(binary) : out->binary_by_default};
  }
  return TENON_OK;
}

static tenon_status decode_parameters(infer_request *out) {
  json_t *id, *binary;
  TENON_TRY(get_optional(out->json, "id", JSON_STRING, &id));
  TENON_TRY(get_optional(out->json, "parameters", JSON_OBJECT, &out->parameters));
  TENON_TRY(get_optional(out->parameters, "binary_data_output", JSON_TRUE, &binary));
  out->binary_by_default = json_is_true(binary);
  const json_t *profile = json_object_get(out->parameters, "profile");
  const char *level = json_is_true(profile)     ? "kernels"
                      : json_is_string(profile) ? json_string_value(profile)
                                                : "";
  out->profile = TENON_PROFILE_CUPTI;
  while (out->profile && strcmp(level, profile_level_names[out->profile]) != 0) out->profile--;
  TENON_REQUIRE(out->profile || !profile || json_is_false(profile),
                "'profile' must be \"ops\", \"kernels\", \"cupti\", true or false");
  // What remains is for the model.
  json_object_del(out->parameters, "profile");
  json_object_del(out->parameters, "binary_data_output");
  return TENON_OK;
}

tenon_status decode_infer_request(const char *body, size_t size, size_t json_size,
                                  infer_request *out) {
  TENON_REQUIRE(size > 0, "the body is empty");
  TENON_REQUIRE(json_size <= size,
                "Inference-Header-Content-Length is more than the body's %zu bytes", size);
  TENON_TRY(check_complexity(body, json_size));
  json_error_t error;
  out->json = json_loadb(body, json_size, JSON_REJECT_DUPLICATES, &error);
  TENON_REQUIRE(out->json, "the body is not valid JSON: %s, at byte %d", error.text,
                error.position);
  TENON_REQUIRE(json_is_object(out->json), "the body must be a JSON object");
  TENON_TRY(decode_parameters(out));
  TENON_TRY(decode_wanted(out));
  return decode_inputs(out, (remainder_of_body){body + json_size, size - json_size});
}

void free_infer_request(infer_request *request) {
  for (int i = 0; i < request->input_count; i++) free(request->inputs[i].owned);
  json_decref(request->json);
}

const wire_tensor *find_input(const infer_request *request, const char *name) {
  for (int i = 0; i < request->input_count; i++) {
    if (strcmp(request->inputs[i].name, name) == 0) return &request->inputs[i];
  }
  return NULL;
}

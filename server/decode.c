#include <math.h>

#include "server/protocol.h"

const char *wire_type_name(tenon_dtype dtype) {
  static const char *const names[] = {"",       "BOOL", "UINT8", "UINT16", "UINT32",
                                      "UINT64", "INT8", "INT16", "INT32",  "INT64",
                                      "FP16",   "BF16", "FP32",  "FP64",   "BYTES"};
  return names[dtype];
}

static tenon_status charge_for_json(account *a, const char *text, size_t size) {
  size_t values = 0;
  int depth = 0;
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
    values += c == ',' || c == ':' || c == '[';
    TENON_REQUIRE(depth <= MOST_NESTING, "the JSON is nested more than %d deep", MOST_NESTING);
    TENON_REQUIRE(values <= 2 * MOST_JSON_VALUES,
                  "the JSON has more than %d values; send binary tensors", MOST_JSON_VALUES);
  }
  return charge(a, size + values * sizeof(yyjson_val));
}

static tenon_status find_port(const char *kind, yyjson_val *entry, const tenon_model_port *ports,
                              int count, int *out) {
  yyjson_val *name;
  TENON_TRY(get_required(entry, "name", JSON_STRING, &name));
  char names[512] = "none";
  for (*out = 0; *out < count; ++*out) {
    if (yyjson_equals_str(name, ports[*out].name)) return TENON_OK;
  }
  for (size_t i = 0, used = 0; i < (size_t)count && used < sizeof names; i++)
    used += (size_t)snprintf(names + used, sizeof names - used, "%s'%.100s'", i ? ", " : "",
                             ports[i].name);
  return TENON_FAIL(TENON_INVALID_ARGUMENT,
                    "the model has no %s named '%.100s'; it has %s named %s", kind,
                    yyjson_get_str(name), count == 1 ? "one" : "those", names);
}

// ---- Inputs ----

static tenon_status decode_type_and_shape(yyjson_val *input, tenon_tensor *like) {
  yyjson_val *datatype, *shape;
  TENON_TRY(get_required(input, "datatype", JSON_STRING, &datatype));
  TENON_TRY(get_required(input, "shape", JSON_ARRAY, &shape));
  for (tenon_dtype dtype = TENON_BOOL; dtype <= TENON_FLOAT64; dtype++) {
    if (yyjson_equals_str(datatype, wire_type_name(dtype))) like->dtype = dtype;
  }
  TENON_REQUIRE(like->dtype, "datatype '%.32s' is not supported", yyjson_get_str(datatype));
  return read_shape(shape, like);
}

static tenon_status check_port(const tenon_model_port *port, const tenon_tensor *x) {
  TENON_REQUIRE(!port->dtype || x->dtype == port->dtype, "it is %s, but must be %s",
                wire_type_name(x->dtype), wire_type_name(port->dtype));
  bool fits = port->rank < 0 || x->rank == port->rank;
  for (int i = 0; fits && i < port->rank; i++)
    fits = port->shape[i] < 0 || x->shape[i] == port->shape[i];
  TENON_REQUIRE(fits, "it has shape %s, but must have %s",
                tenon_format_shape(x->rank, x->shape).text,
                strchrnul(tenon_format_port(port).text, '['));
  return TENON_OK;
}

static bool store_number(yyjson_val *value, tenon_dtype dtype, char *to) {
  const size_t size = tenon_dtype_size(dtype);
  const double real = yyjson_get_num(value);
  if (dtype == TENON_FLOAT64) return yyjson_is_num(value) && memcpy(to, &real, size);
  if (dtype == TENON_FLOAT32)
    return yyjson_is_num(value) && (isfinite((float)real) || !isfinite(real)) &&
           memcpy(to, &(float){(float)real}, size);
  const uint64_t bits = dtype == TENON_BOOL ? yyjson_is_true(value) : yyjson_get_uint(value);
  memcpy(to, &bits, size);  // Little-endian, as the protocol is.
  if (dtype == TENON_BOOL) return yyjson_is_bool(value);
  const bool is_signed = dtype >= TENON_INT8, is_negative = real < 0;
  return yyjson_is_int(value) && (is_signed || !is_negative) &&
         (is_negative ? ~bits : bits) <= UINT64_MAX >> (64 - 8 * size + is_signed);
}

// Counts the elements, however they are nested, and stores them unless `to` is NULL.
static tenon_status store_numbers(yyjson_val *data, tenon_dtype dtype, char *to, size_t *count) {
  yyjson_arr_iter items = yyjson_arr_iter_with(data);
  for (yyjson_val *item; (item = yyjson_arr_iter_next(&items));)
    TENON_TRY(store_numbers(item, dtype, to, count));
  if (yyjson_is_arr(data)) return TENON_OK;
  TENON_REQUIRE(!to || store_number(data, dtype, to + *count * tenon_dtype_size(dtype)),
                "element %zu is not a %s", *count, wire_type_name(dtype));
  ++*count;
  return TENON_OK;
}

static tenon_status allocate(account *a, const tenon_tensor *like, size_t bytes,
                             tenon_tensor *out) {
  TENON_TRY(charge(a, bytes));
  void *data = malloc(bytes + 1);
  if (!data) return OUT_OF_MEMORY();
  const tenon_external_memory memory = {
      .struct_size = sizeof memory, .data = data, .deleter = free, .context = data};
  const tenon_status status = tenon_tensor_wrap(&memory, like->dtype, like->rank, like->shape, out);
  if (status != TENON_OK) free(data);
  return status;
}

static tenon_status decode_json_data(account *a, yyjson_val *input, const tenon_tensor *like,
                                     size_t elements, tenon_tensor *out) {
  yyjson_val *data;
  size_t count = 0;
  TENON_TRY(get_required(input, "data", JSON_ARRAY, &data));
  TENON_TRY(store_numbers(data, like->dtype, NULL, &count));
  TENON_REQUIRE(like->dtype != TENON_FLOAT16 && like->dtype != TENON_BFLOAT16,
                "%s must be sent as binary", wire_type_name(like->dtype));
  TENON_REQUIRE(count == elements, "'data' has %zu elements, but 'shape' has %zu", count, elements);
  TENON_TRY(allocate(a, like, count * tenon_dtype_size(like->dtype), out));
  return store_numbers(data, like->dtype, out->data, &(size_t){0});
}

// The binary tensors that are still to be claimed.
typedef struct remainder_of_body {
  const char *start;
  size_t size;
} remainder_of_body;

static tenon_status decode_input(infer_request *r, yyjson_val *input, int port,
                                 remainder_of_body *rest) {
  yyjson_val *parameters, *binary_size;
  tenon_tensor like = {0}, *out = &r->inputs[port];
  TENON_REQUIRE(!out->storage, "two inputs have this name");
  TENON_TRY(decode_type_and_shape(input, &like));
  TENON_TRY(check_port(&r->signature->inputs[port], &like));
  TENON_TRY(get_optional(input, "parameters", JSON_OBJECT, &parameters));
  TENON_TRY(get_optional(parameters, "binary_data_size", JSON_COUNT, &binary_size));
  size_t elements = 1;
  for (int i = 0; i < like.rank; i++) elements *= (size_t)like.shape[i];
  if (!binary_size) return decode_json_data(r->account, input, &like, elements, out);

  const size_t item_size = tenon_dtype_size(like.dtype), bytes = elements * item_size;
  const char *data = rest->start;
  TENON_REQUIRE(!yyjson_obj_get(input, "data"), "it has both 'data' and 'binary_data_size'");
  TENON_REQUIRE(yyjson_get_uint(binary_size) == bytes,
                "'binary_data_size' is %" PRIu64 ", but its type and shape take %zu bytes",
                yyjson_get_uint(binary_size), bytes);
  TENON_REQUIRE(bytes <= rest->size, "it takes %zu bytes, but the body has %zu left", bytes,
                rest->size);
  *rest = (remainder_of_body){data + bytes, rest->size - bytes};
  if ((uintptr_t)data % item_size == 0)
    return tenon_tensor_wrap(&(tenon_external_memory){.struct_size = sizeof(tenon_external_memory),
                                                      .data = (void *)data},
                             like.dtype, like.rank, like.shape, out);
  TENON_TRY(allocate(r->account, &like, bytes, out));
  memcpy(out->data, data, bytes);
  return TENON_OK;
}

static tenon_status decode_inputs(infer_request *r, yyjson_val *root, remainder_of_body rest) {
  const tenon_model_port *ports = r->signature->inputs;
  yyjson_val *inputs;
  TENON_TRY(get_required(root, "inputs", JSON_ARRAY, &inputs));
  yyjson_arr_iter items = yyjson_arr_iter_with(inputs);
  for (yyjson_val *input; (input = yyjson_arr_iter_next(&items));) {
    int port;
    TENON_TRY(find_port("input", input, ports, r->signature->input_count, &port));
    const tenon_status status = decode_input(r, input, port, &rest);
    if (status != TENON_OK)
      return TENON_FAIL(status, "input '%.100s': %s", ports[port].name, tenon_error_message());
  }
  for (int i = 0; i < r->signature->input_count; i++)
    TENON_REQUIRE(r->inputs[i].storage || ports[i].is_optional, "input '%.100s' is missing",
                  ports[i].name);
  TENON_REQUIRE(rest.size == 0, "the body has %zu bytes that belong to no input", rest.size);
  return TENON_OK;
}

// ---- Outputs and parameters. Those that are not known are ignored, as the protocol says. ----

static tenon_status decode_wanted(infer_request *r, yyjson_val *output, wanted_output wanted) {
  yyjson_val *parameters, *binary, *classes;
  TENON_TRY(
      find_port("output", output, r->signature->outputs, r->signature->output_count, &wanted.port));
  TENON_REQUIRE(!r->is_wanted[wanted.port], "output '%.100s' is named twice",
                r->signature->outputs[wanted.port].name);
  TENON_TRY(get_optional(output, "parameters", JSON_OBJECT, &parameters));
  TENON_TRY(get_optional(parameters, "binary_data", JSON_FLAG, &binary));
  TENON_TRY(get_optional(parameters, "classification", JSON_COUNT, &classes));
  TENON_REQUIRE(!yyjson_obj_get(parameters, "shared_memory_region"),
                "shared memory is not supported");
  if (binary) wanted.is_binary = yyjson_is_true(binary);
  wanted.classes = yyjson_get_uint(classes) < INT32_MAX ? yyjson_get_sint(classes) : INT32_MAX;
  r->is_wanted[wanted.port] = true;
  r->wanted[r->wanted_count++] = wanted;
  return TENON_OK;
}

static tenon_status decode_outputs(infer_request *r, yyjson_val *root) {
  yyjson_val *outputs, *binary;
  TENON_TRY(get_optional(root, "outputs", JSON_ARRAY, &outputs));
  TENON_TRY(get_optional(r->parameters, "binary_data_output", JSON_FLAG, &binary));
  yyjson_arr_iter items = yyjson_arr_iter_with(outputs);
  for (yyjson_val *output; (output = yyjson_arr_iter_next(&items));)
    TENON_TRY(decode_wanted(r, output, (wanted_output){.is_binary = yyjson_is_true(binary)}));
  for (int i = 0; yyjson_arr_size(outputs) == 0 && i < r->signature->output_count; i++) {
    r->is_wanted[i] = true;
    r->wanted[r->wanted_count++] = (wanted_output){.port = i, .is_binary = yyjson_is_true(binary)};
  }
  return TENON_OK;
}

bool is_protocol_parameter(const char *name) {
  return strcmp(name, "profile") == 0 || strcmp(name, "binary_data_output") == 0 ||
         strcmp(name, "priority") == 0 || strcmp(name, "timeout") == 0;
}

static tenon_status decode_parameters(infer_request *r, yyjson_val *root) {
  yyjson_val *priority, *timeout;
  TENON_TRY(get_optional(root, "id", JSON_STRING, &r->id));
  TENON_TRY(get_optional(root, "parameters", JSON_OBJECT, &r->parameters));
  TENON_TRY(get_optional(r->parameters, "priority", JSON_COUNT, &priority));
  TENON_TRY(get_optional(r->parameters, "timeout", JSON_COUNT, &timeout));
  r->timeout_us = yyjson_get_uint(timeout);
  // As in Triton, 1 is the highest, and 0 means that there is none.
  const uint64_t level = yyjson_get_uint(priority);
  r->priority = level && level < INT32_MAX ? INT32_MAX - (int32_t)level : 0;

  yyjson_val *profile = yyjson_obj_get(r->parameters, "profile");
  r->profile = yyjson_is_true(profile) ? TENON_PROFILE_KERNELS : TENON_PROFILE_CUPTI;
  while (r->profile && !yyjson_is_true(profile) &&
         !yyjson_equals_str(profile, profile_level_names[r->profile]))
    r->profile--;
  TENON_REQUIRE(r->profile || !profile || yyjson_is_false(profile),
                "'profile' must be \"ops\", \"kernels\", \"cupti\", true or false");
  return TENON_OK;
}

tenon_status decode_infer_request(const char *body, size_t size, size_t json_size,
                                  infer_request *out) {
  TENON_REQUIRE(size > 0, "the body is empty");
  TENON_REQUIRE(json_size <= size,
                "Inference-Header-Content-Length is more than the body's %zu bytes", size);
  TENON_TRY(charge_for_json(out->account, body, json_size));
  const tenon_status status = parse_object(body, json_size, &out->json);
  if (status != TENON_OK) return TENON_FAIL(status, "the body: %s", tenon_error_message());
  const size_t inputs = (size_t)out->signature->input_count + 1,
               outputs = (size_t)out->signature->output_count + 1;
  if (!(out->inputs = calloc(inputs, sizeof *out->inputs)) ||
      !(out->is_wanted = calloc(outputs, sizeof *out->is_wanted)) ||
      !(out->wanted = calloc(outputs, sizeof *out->wanted)))
    return OUT_OF_MEMORY();
  yyjson_val *root = yyjson_doc_get_root(out->json);
  TENON_TRY(decode_parameters(out, root));
  TENON_TRY(decode_outputs(out, root));
  return decode_inputs(out, root, (remainder_of_body){body + json_size, size - json_size});
}

void free_infer_request(infer_request *request) {
  for (int i = 0; request->inputs && i < request->signature->input_count; i++)
    tenon_tensor_release(&request->inputs[i]);
  free(request->inputs);
  free(request->is_wanted);
  free(request->wanted);
  yyjson_doc_free(request->json);
}

#include "examples/server/models.h"

#include <stdlib.h>
#include <string.h>

#include "examples/digits/model.h"
#include "examples/resnet/model.h"

enum { MOST_IMAGES = 32 };

void free_infer_result(infer_result *result) {
  for (int i = 0; i < result->count; i++) free(result->outputs[i].owned);
  for (size_t i = 0; i < sizeof result->held / sizeof *result->held; i++)
    tenon_tensor_release(&result->held[i]);
}

void destroy_served_model(served_model *model) {
  if (model->destroy) model->destroy(model->state);
  json_decref(model->metadata);
}

static tenon_status add_metadata(served_model *model, json_t *inputs, json_t *outputs) {
  model->metadata = json_pack("{ss s[s] ss so so}", "name", model->name, "versions", "1",
                              "platform", "tenon", "inputs", inputs, "outputs", outputs);
  return model->metadata ? TENON_OK : OUT_OF_MEMORY();
}

static tenon_status only_input(const infer_request *asked, const char *name, tenon_dtype dtype,
                               const wire_tensor **out) {
  *out = find_input(asked, name);
  TENON_REQUIRE(*out && asked->input_count == 1, "the model takes one input, named '%s'", name);
  TENON_REQUIRE((*out)->dtype == dtype, "input '%s' is %s, but must be %s", name,
                wire_type_name((*out)->dtype), wire_type_name(dtype));
  return TENON_OK;
}

static tenon_status upload(tenon_request *request, const wire_tensor *input, tenon_tensor *out) {
  return tenon_tensor_from_values(request, input->data, input->dtype, input->rank, input->shape,
                                  out);
}

// The values arrive with the request's next wait.
static tenon_status add_output(tenon_request *request, const char *name, tenon_tensor *tensor,
                               infer_result *result) {
  TENON_TRY(tenon_to_host(request, tensor, tensor));
  wire_tensor *output = &result->outputs[result->count++];
  *output =
      (wire_tensor){name, tensor->dtype, tensor->rank, .data = tensor->data,
                    .bytes = (size_t)tenon_tensor_count(tensor) * tenon_dtype_size(tensor->dtype)};
  memcpy(output->shape, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
  return TENON_OK;
}

// ---- digits ----

static tenon_status infer_digits(const served_model *model, tenon_request *request,
                                 const infer_request *asked, infer_result *result) {
  const wire_tensor *image;
  TENON_TRY(only_input(asked, "image", TENON_UINT8, &image));
  TENON_REQUIRE(image->rank == 2 && image->shape[0] == LINE_HEIGHT,
                "input 'image' has shape %s, but must have [%d, width]",
                tenon_format_shape(image->rank, image->shape).text, LINE_HEIGHT);
  reading *found = malloc(sizeof *found);
  if (!found) return OUT_OF_MEMORY();
  result->outputs[result->count++] =
      (wire_tensor){"text", WIRE_TEXT, 1, {1}, found->text, 0, found};
  result->outputs[result->count++] =
      (wire_tensor){"confidence", TENON_FLOAT64, 1, {1}, &found->confidence, sizeof(double), NULL};
  TENON_TRY(read_digits(request, model->state, (digit_line){image->data, image->shape[1]}, found));
  result->outputs[0].bytes = strlen(found->text);
  return TENON_OK;
}

static void destroy_digits(void *model) { destroy_digit_model(model); }

tenon_status serve_digits(tenon_request *request, const char *path, served_model *out) {
  digit_model *model;
  TENON_TRY(load_digit_model(tenon_request_runtime(request), path, &model));
  *out = (served_model){"digits", NULL, model, infer_digits, destroy_digits};
  return add_metadata(
      out,
      json_pack("[{ss ss s[ii]}]", "name", "image", "datatype", "UINT8", "shape", LINE_HEIGHT, -1),
      json_pack("[{ss ss s[i]} {ss ss s[i]}]", "name", "text", "datatype", "BYTES", "shape", 1,
                "name", "confidence", "datatype", "FP64", "shape", 1));
}

// ---- resnet18 ----

static tenon_status infer_resnet(const served_model *model, tenon_request *request,
                                 const infer_request *asked, infer_result *result) {
  const wire_tensor *input;
  tenon_tensor *images = &result->held[0], *logits = &result->held[TENON_MAX_INPUTS];
  TENON_TRY(only_input(asked, "images", TENON_FLOAT32, &input));
  TENON_REQUIRE(input->shape[0] <= MOST_IMAGES, "a request may have %d images", MOST_IMAGES);
  TENON_TRY(upload(request, input, images));
  TENON_TRY(run_resnet(request, model->state, images, logits));
  TENON_TRY(add_output(request, "logits", logits, result));
  return tenon_request_wait(request);
}

static void destroy_resnet18(void *model) { destroy_resnet(model); }

tenon_status serve_resnet(tenon_request *request, const char *folder, served_model *out) {
  resnet *model;
  TENON_TRY(load_resnet(request, folder, TENON_PRECISION_FP32, &model));
  *out = (served_model){"resnet18", NULL, model, infer_resnet, destroy_resnet18};
  return add_metadata(out,
                      json_pack("[{ss ss s[iiii]}]", "name", "images", "datatype", "FP32", "shape",
                                -1, 3, RESNET_SIDE, RESNET_SIDE),
                      json_pack("[{ss ss s[ii]}]", "name", "logits", "datatype", "FP32", "shape",
                                -1, RESNET_CLASSES));
}

// ---- An op. The request's parameters are its attributes. ----

static tenon_status parse_attributes(const tenon_op *op, json_t *parameters,
                                     tenon_any_options *out) {
  tenon_named_value values[TENON_MAX_ATTRIBUTES];
  int count = 0;
  const char *name;
  json_t *value;
  TENON_REQUIRE(json_object_size(parameters) <= TENON_MAX_ATTRIBUTES,
                "there are too many parameters");
  json_object_foreach(parameters, name, value) {
    TENON_REQUIRE(json_is_number(value) || json_is_boolean(value) || json_is_string(value),
                  "parameter '%.64s' must be a number, a string, true or false", name);
    values[count++] =
        json_is_integer(value)
            ? (tenon_named_value){name, TENON_ATTR_INT, {.integer = json_integer_value(value)}}
        : json_is_real(value)
            ? (tenon_named_value){name, TENON_ATTR_FLOAT, {.real = json_real_value(value)}}
        : json_is_string(value)
            ? (tenon_named_value){name, TENON_ATTR_CHOICE, {.choice = json_string_value(value)}}
            : (tenon_named_value){name, TENON_ATTR_BOOL, {.flag = json_is_true(value)}};
  }
  return tenon_op_parse_options(op, values, count, out);
}

static tenon_status infer_op(const served_model *model, tenon_request *request,
                             const infer_request *asked, infer_result *result) {
  const tenon_op *op = model->state;
  const tenon_tensor *inputs[TENON_MAX_INPUTS] = {0};
  tenon_tensor *outputs[TENON_MAX_OUTPUTS];
  tenon_any_options options;
  int count = 0, unclaimed = asked->input_count;
  TENON_TRY(parse_attributes(op, asked->parameters, &options));
  for (; count < TENON_MAX_INPUTS && op->inputs[count].name; count++) {
    const wire_tensor *input = find_input(asked, op->inputs[count].name);
    if (!input) continue;
    TENON_TRY(upload(request, input, &result->held[count]));
    inputs[count] = &result->held[count];
    unclaimed--;
  }
  TENON_REQUIRE(unclaimed == 0, "%d of the inputs have names that the model lacks", unclaimed);
  for (int i = 0; i < TENON_MAX_OUTPUTS; i++) outputs[i] = &result->held[TENON_MAX_INPUTS + i];
  TENON_TRY(tenon_op_call(request, op, inputs, count, &options, outputs, TENON_MAX_OUTPUTS));
  for (int i = 0; i < TENON_MAX_OUTPUTS; i++) {
    if (outputs[i]->storage)
      TENON_TRY(add_output(request, op->outputs[i].name, outputs[i], result));
  }
  return tenon_request_wait(request);
}

// An op checks types and shapes call by call, so its schema has none to give.
static json_t *describe_arguments(const tenon_argument *arguments, int capacity) {
  json_t *list = json_array();
  for (int i = 0; i < capacity && arguments[i].name; i++) {
    json_array_append_new(
        list, json_pack("{ss ss s[i]}", "name", arguments[i].name, "datatype", "", "shape", -1));
  }
  return list;
}

tenon_status serve_op(const tenon_op *op, served_model *out) {
  *out = (served_model){op->name, NULL, (void *)op, infer_op, NULL};
  return add_metadata(out, describe_arguments(op->inputs, TENON_MAX_INPUTS),
                      describe_arguments(op->outputs, TENON_MAX_OUTPUTS));
}

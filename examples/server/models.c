#include "examples/server/models.h"

#include <string.h>

#include "examples/digits/model.h"
#include "examples/resnet/model.h"

enum { MOST_IMAGES = 32 };

static tenon_status infer_digits(void *model, tenon_request *request, const tenon_tensor *inputs,
                                 tenon_tensor *outputs) {
  reading found;
  TENON_TRY(read_digits(request, model, (digit_line){inputs->data, inputs->shape[1]}, &found));
  TENON_TRY(tenon_tensor_from_values(request, found.text, TENON_UINT8,
                                     TENON_DIMS((int64_t)strlen(found.text)), &outputs[0]));
  return tenon_tensor_from_values(request, &found.confidence, TENON_FLOAT64, TENON_DIMS(1),
                                  &outputs[1]);
}

static void destroy_digits(void *model) { destroy_digit_model(model); }

tenon_status serve_digits(server *s, const char *path) {
  static const tenon_model_port inputs[] = {{.name = "image",
                                             .dtype = TENON_UINT8,
                                             .rank = 2,
                                             .shape = {LINE_HEIGHT, -1},
                                             .symbols = {"", "width"}},
                                            {0}};
  static const tenon_model_port outputs[] = {
      {.name = "text", .dtype = WIRE_TEXT, .rank = 1, .shape = {1}},
      {.name = "confidence", .dtype = TENON_FLOAT64, .rank = 1, .shape = {1}},
      {0}};
  digit_model *model;
  TENON_TRY(load_digit_model(server_runtime(s), path, &model));
  return add_custom_model(
      s, &(custom_model){"digits", inputs, outputs, infer_digits, destroy_digits, model});
}

static tenon_status infer_resnet(void *model, tenon_request *request, const tenon_tensor *images,
                                 tenon_tensor *logits) {
  TENON_REQUIRE(images->shape[0] <= MOST_IMAGES, "a request may have %d images", MOST_IMAGES);
  return run_resnet(request, model, images, logits);
}

static void destroy_resnet18(void *model) { destroy_resnet(model); }

tenon_status serve_resnet(server *s, const char *folder) {
  static const tenon_model_port inputs[] = {{.name = "images",
                                             .dtype = TENON_FLOAT32,
                                             .rank = 4,
                                             .shape = {-1, 3, RESNET_SIDE, RESNET_SIDE},
                                             .symbols = {"N"}},
                                            {0}};
  static const tenon_model_port outputs[] = {
      {.name = "logits", .dtype = TENON_FLOAT32, .rank = 2, .shape = {-1, RESNET_CLASSES}}, {0}};
  tenon_request *request;
  resnet *model;
  TENON_TRY(tenon_request_begin(server_runtime(s), NULL, &request));
  const tenon_status status = load_resnet(request, folder, TENON_PRECISION_FP32, &model);
  tenon_request_end(request);
  TENON_TRY(status);
  return add_custom_model(
      s, &(custom_model){"resnet18", inputs, outputs, infer_resnet, destroy_resnet18, model});
}

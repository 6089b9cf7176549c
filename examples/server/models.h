// What the server serves: the digit reader, ResNet-18, and each op of a plugin.
#ifndef EXAMPLES_SERVER_MODELS_H_
#define EXAMPLES_SERVER_MODELS_H_

#include "examples/server/protocol.h"

// Zeroed before a model fills it in.
typedef struct infer_result {
  int count;
  wire_tensor outputs[TENON_MAX_OUTPUTS];
  tenon_tensor
      held[TENON_MAX_INPUTS + TENON_MAX_OUTPUTS];  // The model's inputs, and then its outputs.
} infer_result;

void free_infer_result(infer_result *result);

typedef struct served_model served_model;
struct served_model {
  const char *name;
  json_t *metadata;
  void *state;
  // Returns once the results are on the host.
  tenon_status (*infer)(const served_model *model, tenon_request *request,
                        const infer_request *asked, infer_result *result);
  void (*destroy)(void *state);  // Optional.
};

tenon_status serve_digits(tenon_request *request, const char *path, served_model *out);
tenon_status serve_resnet(tenon_request *request, const char *folder, served_model *out);
tenon_status serve_op(const tenon_op *op, served_model *out);
void destroy_served_model(served_model *model);

#endif  // EXAMPLES_SERVER_MODELS_H_

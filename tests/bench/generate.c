// Greedy generation through the C API, with the cache staying on the device. The model takes ids, a
// mask and its past, and returns logits and its present. It prints the seconds of each round, and
// the tokens.
//
//   generate MODEL.onnx COUNT ROUNDS PROMPT_ID...
#include "tests/bench/measure.h"

enum { MOST_PORTS = 128, MOST_TOKENS = 1024, FIRST_PAST = 2 };

static tenon_runtime *runtime;
static tenon_model *model;

// Makes the next inputs from the outputs, and returns the token.
static int64_t step(tenon_request *request, tenon_tensor *inputs, int input_count) {
  tenon_tensor outputs[MOST_PORTS] = {0};
  TENON_SCOPED tenon_tensor token = {0};
  check(tenon_model_run(request, model, inputs, input_count, outputs, input_count - 1));
  for (int i = 0; i < input_count; i++) tenon_tensor_release(&inputs[i]);
  for (int i = FIRST_PAST; i < input_count; i++) inputs[i] = outputs[i - 1];
  check(tenon_tensor_slice(outputs, 1, outputs->shape[1] - 1, outputs->shape[1], 1, outputs));
  check(tenon_argmax(request, outputs, -1, inputs));
  tenon_tensor_release(outputs);
  check(tenon_to_host(request, inputs, &token));
  check(tenon_request_wait(request));
  return *(const int64_t *)token.data;
}

static void generate(int64_t *tokens, int known, int total) {
  const int input_count = tenon_model_summarize(model)->input_count;
  tenon_request *request;
  tenon_tensor inputs[MOST_PORTS] = {0}, ones = {0};
  int64_t mask[MOST_TOKENS];
  for (int i = 0; i < total; i++) mask[i] = 1;
  check(tenon_request_begin(runtime, NULL, &request));
  check(tenon_tensor_from_values(request, mask, TENON_INT64, TENON_DIMS(1, total), &ones));
  check(tenon_tensor_from_values(request, tokens, TENON_INT64, TENON_DIMS(1, known), inputs));
  for (int i = FIRST_PAST; i < input_count; i++) {
    const tenon_model_port *port = tenon_model_input_at(model, i);
    check(tenon_tensor_empty(request, port->dtype, TENON_DIMS(1, port->shape[1], 0, port->shape[3]),
                             &inputs[i]));
  }
  for (; known < total; known++) {
    check(tenon_tensor_slice(&ones, 1, 0, known, 1, &inputs[1]));
    tokens[known] = step(request, inputs, input_count);
  }
  for (int i = 0; i < input_count; i++) tenon_tensor_release(&inputs[i]);
  tenon_tensor_release(&ones);
  tenon_request_end(request);
}

int main(int argc, char **argv) {
  const int known = argc - 4, total = known > 0 ? known + (int)strtol(argv[2], NULL, 10) : 0;
  if (known < 1 || total <= known || total > MOST_TOKENS) return 2;
  int64_t tokens[MOST_TOKENS] = {0};
  for (int i = 0; i < known; i++) tokens[i] = strtoll(argv[4 + i], NULL, 10);
  check(tenon_runtime_create(NULL, &runtime));
  check(tenon_model_load(runtime, argv[1], NULL, &model));
  if (tenon_model_summarize(model)->input_count > MOST_PORTS) return 2;
  for (long round = strtol(argv[3], NULL, 10); round > 0; round--) {
    const double start = seconds_now();
    generate(tokens, known, total);
    printf("%f ", seconds_now() - start);
  }
  for (int i = known; i < total; i++)
    printf("%s%lld", i == known ? "\n" : " ", (long long)tokens[i]);
  puts("");
  tenon_model_destroy(model);
  tenon_runtime_destroy(runtime);
  return 0;
}

// Decodes any bytes as an infer request, whose JSON ends at the first newline, and echoes its
// inputs.
#include <stdlib.h>
#include <string.h>

#include "examples/server/protocol.h"

static void echo(const infer_request *request) {
  wire_tensor outputs[TENON_MAX_OUTPUTS];
  const int count =
      request->input_count < TENON_MAX_OUTPUTS ? request->input_count : TENON_MAX_OUTPUTS;
  for (int i = 0; i < count; i++) {
    outputs[i] = request->inputs[i];
    if (!(outputs[i].data = outputs[i].owned = malloc(outputs[i].bytes + 1))) abort();
    memcpy(outputs[i].owned, request->inputs[i].data, outputs[i].bytes);
  }
  char *reply;
  size_t size, json_size;
  FILE *body = open_memstream(&reply, &size);
  json_t *head = json_object();
  const tenon_status status = encode_infer_reply(request, outputs, count, head, body, &json_size);
  fclose(body);
  json_decref(head);
  if (status == TENON_OK) {
    json_t *parsed = json_loadb(reply, json_size ? json_size : size, 0, NULL);
    if (!parsed) abort();
    json_decref(parsed);
  }
  free(reply);
  for (int i = 0; i < count; i++) free(outputs[i].owned);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint8_t *newline = memchr(data, '\n', size);
  infer_request request = {0};
  const tenon_status status = decode_infer_request(
      (const char *)data, size, newline ? (size_t)(newline - data) + 1 : size, &request);
  if (status == TENON_OK) echo(&request);
  if (status != TENON_OK && status != TENON_INVALID_ARGUMENT) abort();
  free_infer_request(&request);
  return 0;
}

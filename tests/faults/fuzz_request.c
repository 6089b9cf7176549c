// Decodes any bytes as an infer request, whose JSON ends at the first newline, and echoes its
// inputs.
#include "server/protocol.h"

static void echo(const infer_request *request) {
  char *reply;
  size_t size, json_size;
  FILE *body = open_memstream(&reply, &size);
  fputc('{', body);
  const tenon_status status = encode_outputs(request, request->inputs, body, &json_size);
  fclose(body);
  yyjson_doc *parsed = NULL;
  if (status == TENON_OK && parse_object(reply, json_size ? json_size : size, &parsed) != TENON_OK)
    abort();
  yyjson_doc_free(parsed);
  free(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const tenon_model_port ports[] = {{.name = "a", .rank = -1, .is_optional = true},
                                           {.name = "b", .rank = -1, .is_optional = true}};
  const uint8_t *newline = memchr(data, '\n', size);
  infer_request request = {.signature = &(signature){2, 2, ports, ports, NULL},
                           .account = &(account){&(buffer_budget){.limit = 1 << 30}, 0}};
  const tenon_status status = decode_infer_request(
      (const char *)data, size, newline ? (size_t)(newline - data) + 1 : size, &request);
  if (status == TENON_OK) echo(&request);
  if (status != TENON_OK && status != TENON_INVALID_ARGUMENT) abort();
  free_infer_request(&request);
  return 0;
}

// The Open Inference Protocol's infer messages, in JSON and with the binary tensor and
// classification extensions. Nothing here knows of HTTP or of a device.
#ifndef TENON_SERVER_PROTOCOL_H_
#define TENON_SERVER_PROTOCOL_H_

#include "server/json.h"
#include "server/server.h"

enum {
  MOST_BODY_BYTES = 32 << 20,
  // Parsed JSON is many times its text, so these are checked before it is parsed.
  MOST_NESTING = 16,
  MOST_JSON_VALUES = 1 << 20,
  MOST_ELEMENTS = 1 << 25,  // In one tensor, counting a size of 0 as 1.
};

// By tenon_profile_level.
static const char *const profile_level_names[] = {"", "ops", "kernels", "cupti"};

// What a model takes and gives. A port's dtype is 0 if any will do.
typedef struct signature {
  int input_count, output_count;
  const tenon_model_port *inputs, *outputs;
  yyjson_val *labels;  // An array of strings, or NULL.
} signature;

typedef struct wanted_output {
  int port;
  bool is_binary;
  int64_t classes;  // How many of the highest scores to send as text, or 0 for the tensor.
} wanted_output;

// It points into the body that it was decoded from.
typedef struct infer_request {
  const signature *signature;
  account *account;
  yyjson_doc *json;
  yyjson_val *id, *parameters;  // Or NULL.
  tenon_profile_level profile;
  int32_t priority;
  uint64_t timeout_us;
  tenon_tensor *inputs;  // By port, on the host, and unset if it is absent.
  bool *is_wanted;       // By port.
  wanted_output *wanted;
  int wanted_count;
} infer_request;

// The body's first `json_size` bytes are JSON, and the rest is binary tensors. `out` starts with
// only its signature and account, and needs free_infer_request whether or not this succeeds.
tenon_status decode_infer_request(const char *body, size_t size, size_t json_size,
                                  infer_request *out);
void free_infer_request(infer_request *request);

// Whether the server itself reads the request's parameter of this name.
bool is_protocol_parameter(const char *name);

// Writes the reply's last member, "outputs", its closing brace, and the binary tensors. The outputs
// are by port, on the host and contiguous. `*json_size` becomes 0 if all of it is JSON.
tenon_status encode_outputs(const infer_request *request, const tenon_tensor *outputs, FILE *body,
                            size_t *json_size);

// Writes the best `classes` of each row of `scores` as "score:index" or "score:index:label", each
// behind its length in four bytes. Sets the rank and the shape of `like` to those of that list.
tenon_status classify(const tenon_tensor *scores, int64_t classes, yyjson_val *labels,
                      FILE *strings, tenon_tensor *like);

// Such as "FP32", or "" for 0.
const char *wire_type_name(tenon_dtype dtype);

#endif  // TENON_SERVER_PROTOCOL_H_

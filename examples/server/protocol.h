// The Open Inference Protocol's infer messages, in JSON and with the binary tensor extension.
// Nothing here knows of HTTP or of a device.
#ifndef EXAMPLES_SERVER_PROTOCOL_H_
#define EXAMPLES_SERVER_PROTOCOL_H_

#include <jansson.h>
#include <tenon/tenon.h>

enum {
  MOST_BODY_BYTES = 32 << 20,
  // Parsed JSON can be a hundred times its text, so these are checked before it is parsed.
  MOST_NESTING = 16,
  MOST_JSON_VALUES = 1 << 20,
  MOST_JSON_CONTAINERS = 1 << 16,
  MOST_ELEMENTS = 1 << 25,  // In one tensor, counting a size of 0 as 1.
};

// The protocol's one type that is not Tenon's. The server only sends it: one string.
#define WIRE_TEXT ((tenon_dtype)0)

// By tenon_profile_level.
static const char *const profile_level_names[] = {"", "ops", "kernels", "cupti"};

typedef struct wire_tensor {
  const char *name;
  tenon_dtype dtype;
  int rank;
  int64_t shape[TENON_MAX_RANK];
  const void *data;  // Row-major. An input's may be unaligned.
  size_t bytes;
  void *owned;  // Freed with the request or the result.
} wire_tensor;

typedef struct wanted_output {
  const char *name;
  bool binary;
} wanted_output;

// It points into the body that it was decoded from.
typedef struct infer_request {
  json_t *json;
  json_t *parameters;  // Or NULL.
  tenon_profile_level profile;
  bool binary_by_default;
  int input_count, wanted_count;  // With none wanted, all are.
  wire_tensor inputs[TENON_MAX_INPUTS];
  wanted_output wanted[TENON_MAX_OUTPUTS];
} infer_request;

// The body's first `json_size` bytes are JSON, and the rest is binary tensors. `out` starts zeroed,
// and needs free_infer_request whether or not this succeeds.
tenon_status decode_infer_request(const char *body, size_t size, size_t json_size,
                                  infer_request *out);
void free_infer_request(infer_request *request);

// Returns NULL if there is none.
const wire_tensor *find_input(const infer_request *request, const char *name);

// Writes the reply: `head`, to which it adds the wanted outputs, and then the binary ones.
// `*json_size` becomes 0 if all of it is JSON.
tenon_status encode_infer_reply(const infer_request *request, const wire_tensor *outputs, int count,
                                json_t *head, FILE *body, size_t *json_size);

// Such as "FP32".
const char *wire_type_name(tenon_dtype dtype);

#define OUT_OF_MEMORY() TENON_FAIL(TENON_OUT_OF_MEMORY, "the server is out of memory")

#endif  // EXAMPLES_SERVER_PROTOCOL_H_

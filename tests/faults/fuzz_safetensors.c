// Loads any bytes as weights, and reads all that it is given.
#include <stdlib.h>
#include <string.h>

#include "alloc/allocator.h"
#include "profiler/profiler.h"
#include "runtime/request/runtime.h"
#include "tenon/weights.h"

static tenon_request *shared_request(void) {
  static const tenon_op *const no_ops[] = {NULL};
  static const tn_wiring wiring = {
      .allocator = &tn_caching_allocator, .profiler = &tn_request_profiler, .ops = no_ops};
  static const tenon_runtime_options options = {.struct_size = sizeof options, .cpu_only = true};
  static tenon_runtime *runtime;
  static tenon_request *request;
  if (!request && (tn_runtime_create(&wiring, &options, &runtime) ||
                   tenon_request_begin(runtime, NULL, &request)))
    abort();
  return request;
}

static void load(const uint8_t *data, size_t size) {
  tenon_weights *weights;
  if (tenon_weights_parse(shared_request(), data, size, &weights) != TENON_OK) {
    if (!*tenon_error_message()) abort();
    return;
  }
  const char *name;
  const tenon_tensor *tensor;
  for (int i = 0; (name = tenon_weights_name_at(weights, i)); i++) {
    const tenon_status status = tenon_weights_find(weights, name, &tensor);
    if (status == TENON_UNSUPPORTED) continue;  // Its type or rank is one that Tenon lacks.
    if (status != TENON_OK) abort();
    const size_t bytes = (size_t)tenon_tensor_count(tensor) * tenon_dtype_size(tensor->dtype);
    if (bytes && !memmem(data, size, tensor->data, bytes)) abort();
  }
  tenon_weights_metadata(weights, "format");
  tenon_weights_destroy(weights);
}

// Each input is also tried as a header that ends at its first newline, with the right length in
// front. Otherwise almost every change to a header would only make that length wrong.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  load(data, size);
  const uint8_t *newline = memchr(data, '\n', size);
  const uint64_t length = newline ? (uint64_t)(newline - data) + 1 : size;
  uint8_t *framed = malloc(sizeof length + size);
  if (!framed) abort();
  memcpy(framed, &length, sizeof length);
  memcpy(framed + sizeof length, data, size);
  load(framed, sizeof length + size);
  free(framed);
  return 0;
}

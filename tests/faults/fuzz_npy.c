// The `tenon` program's reader of .npy files.
#include "cli/cli.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const tenon_runtime_options options = {.struct_size = sizeof options, .cpu_only = true};
  static tenon_runtime *runtime;
  tenon_request *request;
  if (!runtime && tenon_runtime_create(&options, &runtime) != TENON_OK) abort();
  if (tenon_request_begin(runtime, NULL, &request) != TENON_OK) abort();
  TENON_SCOPED tenon_tensor array = {0}, wide = {0};
  if (parse_npy(request, (const char *)data, size, &array) == TENON_OK) {
    if ((size_t)tenon_tensor_count(&array) > size) abort();
    if (tenon_cast(request, &array, TENON_FLOAT64, &wide) && tenon_tensor_count(&array)) abort();
  }
  tenon_request_end(request);
  return 0;
}

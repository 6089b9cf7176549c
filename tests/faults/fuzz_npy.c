// The `tenon` program's reader of .npy files.
#include <sys/mman.h>
#include <unistd.h>

#include "cli/cli.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static const tenon_runtime_options options = {.struct_size = sizeof options, .cpu_only = true};
  static tenon_runtime *runtime;
  tenon_request *request;
  if (!runtime && tenon_runtime_create(&options, &runtime) != TENON_OK) abort();
  const int file = memfd_create("npy", 0);
  if (write(file, data, size) != (ssize_t)size || tenon_request_begin(runtime, NULL, &request))
    abort();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  TENON_SCOPED tenon_tensor array = {0}, wide = {0};
  tenon_file *opened;
  if (tenon_file_open(path, &opened) != TENON_OK) abort();
  if (read_npy_array(request, opened, &array) == TENON_OK) {
    if ((size_t)tenon_tensor_count(&array) > size) abort();
    if (tenon_cast(request, &array, TENON_FLOAT64, &wide) && tenon_tensor_count(&array)) abort();
  }
  tenon_request_end(request);
  tenon_file_close(opened);
  close(file);
  return 0;
}

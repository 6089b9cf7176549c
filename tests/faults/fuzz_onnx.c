// The reader, and the nodes as it lowers them.
#include "tests/faults/fuzz_models.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TENON_SCOPED tenon_tensor output = {0};
  load_and_run(data, size, "all", NULL, &output);
  return 0;
}

// The passes, which must leave a result's type and rank as they are.
#include "tests/faults/fuzz_models.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const char *precision = (const char *[]){"fp32", "fp32", "fp16", "bf16"}[size / 2 % 4];
  TENON_SCOPED tenon_tensor with = {0}, without = {0};
  load_and_run(data, size, NULL, precision, &with);
  if (with.storage) load_and_run(data, size, "all", NULL, &without);
  if (without.storage && (with.dtype != without.dtype || with.rank != without.rank)) abort();
  return 0;
}

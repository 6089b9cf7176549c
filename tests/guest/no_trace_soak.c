#include "tests/guest/trace_soak.h"

#if !TN_HAS_CUDA
const char *trace_soak_run(int traces) {
  (void)traces;
  return "built without the CUDA Toolkit";
}
#endif

// Lets GPU tests link in a CPU-only build, where they are all skipped.
#include <stdlib.h>

#if !TN_HAS_CUDA
#define NEEDS_CUDA(function) \
  void function(void) { abort(); }

NEEDS_CUDA(gpu_create_stream)
NEEDS_CUDA(gpu_destroy_stream)
NEEDS_CUDA(gpu_wait)
NEEDS_CUDA(gpu_per_thread_stream)
NEEDS_CUDA(gpu_stall)
NEEDS_CUDA(gpu_fill)
NEEDS_CUDA(gpu_copy)
NEEDS_CUDA(gpu_occupy)
NEEDS_CUDA(gpu_vacate)
#endif

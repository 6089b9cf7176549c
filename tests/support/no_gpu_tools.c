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
NEEDS_CUDA(gpu_take_all_memory)
NEEDS_CUDA(gpu_give_back_memory)
NEEDS_CUDA(gpu_try_wait)
NEEDS_CUDA(gpu_try_wait_for_device)
NEEDS_CUDA(gpu_try_copy_bytes)
NEEDS_CUDA(gpu_try_begin_capture)
NEEDS_CUDA(gpu_try_end_capture)
NEEDS_CUDA(gpu_try_add_one)
NEEDS_CUDA(gpu_spoil_cublas)
#endif

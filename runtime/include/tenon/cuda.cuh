// Launching kernels from an op, and reporting bad values from inside them. For .cu files.
#ifndef TENON_CUDA_CUH_
#define TENON_CUDA_CUH_

#include <cuda_runtime.h>

#include "tenon/kernel.h"

struct tenon_launch_shape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
  cudaLaunchAttribute *attributes = nullptr;
  unsigned attribute_count = 0;
};

// Part of tenon_launch. Asking for the attributes loads the kernel, so that loading is not timed.
inline void tenon_announce_launch(const tenon_call *call, const void *kernel,
                                  const tenon_launch_shape &shape) {
  const char *name = "kernel";
  cudaFuncAttributes attributes;
  cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
#if CUDART_VERSION >= 12030
  if (error == cudaSuccess) error = cudaFuncGetName(&name, kernel);
#endif
  if (error != cudaSuccess) (void)cudaGetLastError();
  const unsigned grid[] = {shape.grid.x, shape.grid.y, shape.grid.z};
  const unsigned block[] = {shape.block.x, shape.block.y, shape.block.z};
  tenon_call_begin_launch(call, error == cudaSuccess ? name : "kernel", grid, block);
}

// Launches on the call's stream. Unlike <<<>>>, it returns this launch's own status and never an
// error that the host program left behind.
template <typename... Parameters, typename... Arguments>
TENON_MUST_USE tenon_status tenon_launch(const tenon_call *call, void (*kernel)(Parameters...),
                                         tenon_launch_shape shape, Arguments... arguments) {
  const cudaLaunchConfig_t config = {shape.grid,         shape.block,
                                     shape.shared_bytes, static_cast<cudaStream_t>(call->stream),
                                     shape.attributes,   shape.attribute_count};
  const bool is_timed = tenon_call_times_launches(call);
  if (is_timed) tenon_announce_launch(call, reinterpret_cast<const void *>(kernel), shape);
  const tenon_status status =
      tenon_cuda_status(cudaLaunchKernelEx(&config, kernel, arguments...), "kernel launch");
  return is_timed ? tenon_call_end_launch(call, status) : status;
}

// Blocks enough for `items` at `items_per_block`, at least one and at most what CUDA allows. A
// kernel that strides by its grid is therefore right for any number of items.
inline unsigned tenon_grid_size(int64_t items, int64_t items_per_block) {
  const int64_t blocks = (items + items_per_block - 1) / items_per_block;
  return static_cast<unsigned>(blocks < 1 ? 1 : blocks > INT32_MAX ? INT32_MAX : blocks);
}

// Makes the request's next wait fail with this message. Of several reports, the first is kept.
__device__ inline void tenon_report_fault(const tenon_fault_reporter &reporter, long long first = 0,
                                          long long second = 0, long long third = 0) {
  tenon_fault *fault = reporter.fault;
  if (atomicExch(&fault->ticket, reporter.ticket) == reporter.ticket) return;
  fault->op_name = reporter.op_name;
  fault->format = reporter.format;
  fault->values[0] = first;
  fault->values[1] = second;
  fault->values[2] = third;
}

#endif  // TENON_CUDA_CUH_

// Holds a stream back while the host queues work on it, so that the work then runs without gaps.
// The wait is bounded, because the host's next call may itself wait for the device.
#include <cuda_runtime.h>

#include "tenon/kernel.h"

namespace {

__device__ int64_t now() {
  int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void __launch_bounds__(1)
    tenon_trace_hold(const volatile unsigned *counter, unsigned goal, int64_t timeout) {
  if (!counter) return;
  const int64_t start = now();
  while (static_cast<int>(*counter - goal) < 0 && now() - start < timeout) continue;
}

}  // namespace

extern "C" tenon_status tn_cuda_hold_stream(void *stream, const unsigned *counter, unsigned goal,
                                            int64_t timeout) {
  const cudaLaunchConfig_t config = {1, 1, 0, static_cast<cudaStream_t>(stream), nullptr, 0};
  return tenon_cuda_status(cudaLaunchKernelEx(&config, tenon_trace_hold, counter, goal, timeout),
                           "kernel launch");
}

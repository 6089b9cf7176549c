// Whether the GPU runs the code that was built for Hopper alone. One that runs the portable PTX
// instead gets this kernel without its shared memory.
#include "ops/common/kernel_support.cuh"

namespace {

__global__ void __launch_bounds__(TN_WARP) never_launched([[maybe_unused]] unsigned *out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ volatile unsigned marker[TN_WARP];
  *out = marker[threadIdx.x] = threadIdx.x;
#endif
}

}  // namespace

bool tn_has_warpgroup_mma(const tenon_call *call) {
  static std::atomic<bool> confirmed;
  if (call->device->compute_capability != 90) return false;
  cudaFuncAttributes kernel = {};
  if (!confirmed && tenon_cuda_status(cudaFuncGetAttributes(&kernel, never_launched),
                                      "cudaFuncGetAttributes") == TENON_OK) {
    confirmed = kernel.sharedSizeBytes > 0;
  }
  return confirmed;
}

// Chains of short kernels. From Hopper on, each can be loaded and started while the one before
// still runs, which hides a microsecond or two for each.
//
// A kernel that tn_launch_next starts must call tn_await_previous before it returns, writes, or
// reads anything that the chain writes.
#ifndef TENON_OPS_COMMON_CHAIN_CUH_
#define TENON_OPS_COMMON_CHAIN_CUH_

#include "ops/common/kernel_support.cuh"

__device__ inline void tn_let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void tn_await_previous() {
  tn_let_next_start();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Code built for older GPUs has no such wait, and graphs cannot capture it before CUDA 12.3.
constexpr bool tn_can_chain() { return tn_newest_architecture() >= 900 && CUDART_VERSION >= 12030; }

// After anything but a kernel of the chain, it starts no earlier than usual.
template <typename... Parameters, typename... Arguments>
tenon_status tn_launch_next(const tenon_call *call, void (*kernel)(Parameters...),
                            tenon_launch_shape shape, Arguments... arguments) {
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  shape.attributes = &early;
  shape.attribute_count = tn_can_chain() && call->device->compute_capability >= 90;
  return tenon_launch(call, kernel, shape, arguments...);
}

#endif  // TENON_OPS_COMMON_CHAIN_CUH_

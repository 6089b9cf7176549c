// Programmatic dependent launch. From Hopper on, a kernel can be loaded and started while the one
// before it, its primary, still runs. That hides a microsecond or two for each.
//
// A kernel that tn_launch_dependent starts must call tn_await_primary before it returns, writes, or
// reads anything that the kernels before it write.
#ifndef TENON_OPS_COMMON_DEPENDENT_LAUNCH_CUH_
#define TENON_OPS_COMMON_DEPENDENT_LAUNCH_CUH_

#include "ops/common/kernel_support.cuh"

__device__ inline void tn_trigger_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void tn_await_primary() {
  tn_trigger_dependents();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The same, but lets the next kernel start only once the wait is over. In a model's long chain of
// kernels, many would otherwise be waiting at once, in room that other streams could use.
__device__ inline void tn_await_primary_in_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  tn_trigger_dependents();
}

// Code built for older GPUs has no such wait, and graphs cannot capture it before CUDA 12.3.
constexpr bool tn_has_dependent_launch() {
  return tn_newest_architecture() >= 900 && CUDART_VERSION >= 12030;
}

// After anything but a kernel that triggers its dependents, it starts no earlier than usual. The
// shape may have one attribute of its own.
template <typename... Parameters, typename... Arguments>
tenon_status tn_launch_dependent(const tenon_call *call, void (*kernel)(Parameters...),
                                 tenon_launch_shape shape, Arguments... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  if (shape.attribute_count) attributes[0] = *shape.attributes;
  cudaLaunchAttribute &early = attributes[shape.attribute_count];
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  shape.attributes = attributes;
  shape.attribute_count += tn_has_dependent_launch() && call->device->compute_capability >= 90;
  return tenon_launch(call, kernel, shape, arguments...);
}

#endif  // TENON_OPS_COMMON_DEPENDENT_LAUNCH_CUH_

// CUDA's errors as Tenon's statuses, and the memory of a sticky one.
#include <stdatomic.h>

#include "runtime/device/cuda/libcuda.h"

// Per process, as the context that it ruins is.
static atomic_int sticky_error;

// Sticky too, but not named in the headers of every toolkit.
enum { CONTAINED = 226, TENSOR_MEMORY_LEAK = 721, MPS_CLIENT_TERMINATED = 810 };

static bool is_sticky(int error) {
  switch (error) {
    case CONTAINED:
    case TENSOR_MEMORY_LEAK:
    case MPS_CLIENT_TERMINATED:
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorExternalDevice: return true;
    default: return false;
  }
}

static tenon_status status_of(cudaError_t error) {
  if (is_sticky((int)error)) return TENON_DEVICE_LOST;
  switch (error) {
    case cudaErrorMemoryAllocation: return TENON_OUT_OF_MEMORY;
    case cudaErrorNoDevice:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorCudartUnloading: return TENON_UNAVAILABLE;
    case cudaErrorNoKernelImageForDevice: return TENON_UNSUPPORTED;
    default: return TENON_DEVICE_ERROR;
  }
}

tenon_status tenon_cuda_status(int error, const char *what) {
  if (error == cudaSuccess) return TENON_OK;
  // A host that shares this cudart must not find Tenon's error in its own cudaGetLastError.
  (void)cudaGetLastError();
  if (is_sticky(error)) atomic_store(&sticky_error, error);
  return TENON_FAIL(status_of(error), "%s: %s (CUDA error %d)", what ? what : "CUDA",
                    cudaGetErrorString(error), error);
}

tenon_status tn_cuda_health(void) {
  const int error = atomic_load_explicit(&sticky_error, memory_order_relaxed);
  if (error == cudaSuccess) return TENON_OK;
  return TENON_FAIL(TENON_DEVICE_LOST, "the GPU is lost to this process: %s (CUDA error %d)",
                    cudaGetErrorString(error), error);
}

// Finding CUDA devices, and making one current without leaving a trace on the caller's thread.
#include <stdatomic.h>

#include "runtime/device/cuda/libcuda.h"

struct tn_libcuda_functions tn_libcuda;

// Kept for the life of the process, as cudart keeps them: tensors outlive runtimes.
static _Atomic(CUcontext) primary_contexts[TN_MOST_DEVICES];

static tenon_status count_devices(int *count) {
  static const char *const names[] = {TN_LIBCUDA_FUNCTIONS(TN_FUNCTION_NAME) NULL};
  static tn_library library = {.file = TN_LIBCUDA_FILE, .names = names, .table = &tn_libcuda};
  TENON_TRY(tn_in_context("no NVIDIA driver", tn_load_library(&library)));
  TENON_TRY(TN_CUDART(cudaGetDeviceCount, count));
  if (*count > TN_MOST_DEVICES) *count = TN_MOST_DEVICES;
  return TENON_OK;
}

static tenon_status describe(int index, tenon_device_info *info) {
  CUdevice device;
  int major, minor, l2_bytes;
  TENON_TRY(TN_LIBCUDA(cuDeviceGet, &device, index));
  TENON_TRY(TN_LIBCUDA(cuDeviceGetName, info->name, sizeof info->name, device));
  TENON_TRY(TN_LIBCUDA(cuDeviceTotalMem, &info->total_memory, device));
  const struct {
    int *value;
    CUdevice_attribute attribute;
  } wanted[] = {
      {&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {&l2_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
      {&info->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {&info->float64_ratio, CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO},
  };
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    TENON_TRY(TN_LIBCUDA(cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute, device));
  }
  info->compute_capability = major * 10 + minor;
  info->l2_cache_bytes = (size_t)l2_bytes;
  return TENON_OK;
}

static tenon_status primary_context(int index, CUcontext *out) {
  *out = atomic_load(&primary_contexts[index]);
  if (*out) return TENON_OK;
  CUdevice device;
  TENON_TRY(TN_LIBCUDA(cuDeviceGet, &device, index));
  TENON_TRY(TN_LIBCUDA(cuDevicePrimaryCtxRetain, out, device));
  atomic_store(&primary_contexts[index], *out);
  return TENON_OK;
}

// Switches contexts, not devices: going back with cudaSetDevice would create a context on a device
// that the thread never used. It pushes without asking which is current. As torch.profiler starts,
// it turns the tracing of cuCtxGetCurrent on and off, and it fails beside threads that keep calling
// that.
static tenon_status enter(int index, tn_thread_state *previous) {
  CUcontext wanted;
  TENON_TRY(primary_context(index, &wanted));
  TENON_TRY(TN_LIBCUDA(cuCtxPushCurrent, wanted));
  // In any stricter mode, allocating or polling here would break a capture on another stream.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  (void)tn_libcuda.cuThreadExchangeStreamCaptureMode(&mode);
  previous->capture_mode = (int)mode;
  return TENON_OK;
}

// Both calls put back a value that the driver gave, and fail only once it has shut down.
static void leave(const tn_thread_state *previous) {
  CUstreamCaptureMode mode = (CUstreamCaptureMode)previous->capture_mode;
  (void)tn_libcuda.cuThreadExchangeStreamCaptureMode(&mode);
  (void)tn_libcuda.cuCtxPopCurrent(&(CUcontext){NULL});
}

static tenon_status wait_for_devices(void) {
  for (int index = 0; index < TN_MOST_DEVICES; index++) {
    if (!atomic_load(&primary_contexts[index])) continue;
    tn_thread_state previous;
    TENON_TRY(enter(index, &previous));
    const cudaError_t error = cudaDeviceSynchronize();
    leave(&previous);
    TENON_TRY(tenon_cuda_status((int)error, "cudaDeviceSynchronize"));
  }
  return TENON_OK;
}

const tn_driver tn_cuda_driver = {
    .count_devices = count_devices,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .health = tn_cuda_health,
    .memory = &tn_cuda_memory_driver,
    .blas = &tn_cublas_driver,
    .pages = &tn_cuda_page_driver,
    .streams = &tn_cuda_stream_driver,
    .events = &tn_cuda_event_driver,
    .graphs = &tn_cuda_graph_driver,
    .wait_for_devices = wait_for_devices,
};

// The parts of the CUDA table, and the driver API functions that they share.
#ifndef TENON_RUNTIME_DEVICE_CUDA_LIBCUDA_H_
#define TENON_RUNTIME_DEVICE_CUDA_LIBCUDA_H_

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "runtime/base/library.h"
#include "runtime/device/driver.h"

enum { TN_MOST_DEVICES = 64 };

#define TN_LIBCUDA_FILE "libcuda.so.1"

#define TN_LIBCUDA_FUNCTIONS(X)    \
  X(cuCtxPopCurrent)               \
  X(cuCtxPushCurrent)              \
  X(cuDeviceGet)                   \
  X(cuDeviceGetAttribute)          \
  X(cuDeviceGetName)               \
  X(cuDevicePrimaryCtxRetain)      \
  X(cuDeviceTotalMem)              \
  X(cuMemAddressFree)              \
  X(cuMemAddressReserve)           \
  X(cuMemCreate)                   \
  X(cuMemGetAllocationGranularity) \
  X(cuMemMap)                      \
  X(cuMemRelease)                  \
  X(cuMemSetAccess)                \
  X(cuMemUnmap)                    \
  X(cuThreadExchangeStreamCaptureMode)

// Filled in by the time that a device has been counted.
extern struct tn_libcuda_functions {
  TN_LIBCUDA_FUNCTIONS(TN_FUNCTION_POINTER)
} tn_libcuda;

// Each yields the call's status. The two APIs number their errors alike.
#define TN_CUDART(function, ...) tenon_cuda_status((int)function(__VA_ARGS__), #function)
#define TN_LIBCUDA(function, ...) \
  tenon_cuda_status((int)tn_libcuda.function(__VA_ARGS__), #function)

tenon_status tn_cuda_health(void);

// Parts of the tables that have files of their own.
tenon_status tn_cuda_take_capture_stream(int device, tn_capture_stream **out);
void tn_cuda_return_capture_stream(tn_capture_stream *stream);
// Free `*nodes` with tn_free.
tenon_status tn_cuda_get_nodes(void *graph, CUgraphNode **nodes, size_t *count);
tenon_status tn_cuda_list_work(void *graph, tn_array *work);
tenon_status tn_cuda_launch_work(const tn_work *work, void *stream);
tenon_status tn_cuda_hold_stream(void *stream, const unsigned *counter, unsigned goal,
                                 int64_t timeout);
bool tn_has_cudnn(void);
// Makes `*handle` if that is NULL.
tenon_status tn_cudnn_convolve(void **handle, void *stream, void *workspace, size_t workspace_bytes,
                               const tenon_convolution *convolution);

extern const tn_memory_driver tn_cuda_memory_driver;
extern const tn_page_driver tn_cuda_page_driver;
extern const tn_stream_driver tn_cuda_stream_driver;
extern const tn_event_driver tn_cuda_event_driver;
extern const tn_graph_driver tn_cuda_graph_driver;
extern const tn_blas_driver tn_cublas_driver;

#endif  // TENON_RUNTIME_DEVICE_CUDA_LIBCUDA_H_

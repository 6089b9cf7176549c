// cuDNN, which is optional both at the build and at run time. It is loaded on first use.
#include "runtime/device/cuda/libcuda.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/build_paths.h"

// clang-format off
#define CUDNN_FUNCTIONS(X) \
  X(cudnnConvolutionForward) \
  X(cudnnCreate) \
  X(cudnnCreateConvolutionDescriptor) \
  X(cudnnCreateFilterDescriptor) \
  X(cudnnCreateTensorDescriptor) \
  X(cudnnDestroyConvolutionDescriptor) \
  X(cudnnDestroyFilterDescriptor) \
  X(cudnnDestroyTensorDescriptor) \
  X(cudnnGetErrorString) \
  X(cudnnSetConvolution2dDescriptor) \
  X(cudnnSetConvolutionGroupCount) \
  X(cudnnSetConvolutionMathType) \
  X(cudnnSetFilter4dDescriptor) \
  X(cudnnSetStream) \
  X(cudnnSetTensor4dDescriptor)
// clang-format on

#define CUDNN(function, ...) check(cudnn.function(__VA_ARGS__), #function)

static struct {
  CUDNN_FUNCTIONS(TN_FUNCTION_POINTER)
} cudnn;

static bool is_usable;

// cuDNN loads its parts from its own folder, and ends the process if one is missing.
static bool is_whole(void) {
  static const char *const parts[] = {
      "graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"};
  Dl_info found;
  const char *name =
      dladdr((void *)cudnn.cudnnCreate, &found) ? strrchr(found.dli_fname, '/') : NULL;
  bool has_all = name;
  for (size_t i = 0; has_all && i < sizeof parts / sizeof *parts; i++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/libcudnn_%s.so.9", (int)(name - found.dli_fname),
             found.dli_fname, parts[i]);
    has_all = access(path, R_OK) == 0;
  }
  return has_all;
}

static void load(void) {
  static const char *const names[] = {CUDNN_FUNCTIONS(TN_FUNCTION_NAME) NULL};
  static tn_library library = {
      .file = "libcudnn.so.9", .folder = &tn_build_paths.cuda, .names = names, .table = &cudnn};
  is_usable = tn_load_library(&library) == TENON_OK && is_whole();
}

bool tn_has_cudnn(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return is_usable;
}

// Statuses come in families of a thousand. A failure before any launch leaves other methods to try.
static tenon_status check(cudnnStatus_t result, const char *what) {
  if (result == CUDNN_STATUS_SUCCESS) return TENON_OK;
  if (tn_cuda_memory_driver.available(&(size_t){0}) == TENON_DEVICE_LOST) return tn_cuda_health();
  return TENON_FAIL(
      result >= CUDNN_STATUS_EXECUTION_FAILED ? TENON_DEVICE_ERROR : TENON_UNSUPPORTED, "%s: %s",
      what, cudnn.cudnnGetErrorString(result));
}

typedef struct descriptors {
  cudnnTensorDescriptor_t x, y;
  cudnnFilterDescriptor_t weight;
  cudnnConvolutionDescriptor_t window;
} descriptors;

#define FOUR_SIZES(tensor) \
  (int)(tensor)->shape[0], (int)(tensor)->shape[1], (int)(tensor)->shape[2], (int)(tensor)->shape[3]
#define PAIR(items) (int)(items)[0], (int)(items)[1]

static tenon_status describe(const tenon_convolution *c, descriptors *d) {
  const cudnnDataType_t type = c->x->dtype == TENON_FLOAT16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  TENON_TRY(CUDNN(cudnnCreateTensorDescriptor, &d->x));
  TENON_TRY(CUDNN(cudnnCreateTensorDescriptor, &d->y));
  TENON_TRY(CUDNN(cudnnCreateFilterDescriptor, &d->weight));
  TENON_TRY(CUDNN(cudnnCreateConvolutionDescriptor, &d->window));
  TENON_TRY(CUDNN(cudnnSetTensor4dDescriptor, d->x, CUDNN_TENSOR_NHWC, type, FOUR_SIZES(c->x)));
  TENON_TRY(CUDNN(cudnnSetTensor4dDescriptor, d->y, CUDNN_TENSOR_NHWC, type, FOUR_SIZES(c->y)));
  TENON_TRY(
      CUDNN(cudnnSetFilter4dDescriptor, d->weight, type, CUDNN_TENSOR_NHWC, FOUR_SIZES(c->weight)));
  TENON_TRY(CUDNN(cudnnSetConvolution2dDescriptor, d->window, PAIR(c->padding), PAIR(c->stride),
                  PAIR(c->dilation), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  TENON_TRY(CUDNN(cudnnSetConvolutionGroupCount, d->window, (int)c->groups));
  return CUDNN(cudnnSetConvolutionMathType, d->window, CUDNN_TENSOR_OP_MATH);
}

// Always an implicit GEMM, which gives the same bits each time. Winograd and FFT are less accurate.
static tenon_status convolve(cudnnHandle_t handle, void *workspace, size_t workspace_bytes,
                             const tenon_convolution *c, const descriptors *d) {
  const cudnnConvolutionFwdAlgo_t method = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  const float one = 1, zero = 0;
  return CUDNN(cudnnConvolutionForward, handle, &one, d->x, c->x->data, d->weight, c->weight->data,
               d->window, method, workspace, workspace_bytes, &zero, d->y, c->y->data);
}

tenon_status tn_cudnn_convolve(void **handle, void *stream, void *workspace, size_t workspace_bytes,
                               const tenon_convolution *convolution) {
  cudnnHandle_t made = *handle;
  if (!made) TENON_TRY(CUDNN(cudnnCreate, &made));
  *handle = made;
  TENON_TRY(CUDNN(cudnnSetStream, made, stream));
  descriptors d = {0};
  tenon_status status = describe(convolution, &d);
  if (status == TENON_OK) status = convolve(made, workspace, workspace_bytes, convolution, &d);
  if (d.x) cudnn.cudnnDestroyTensorDescriptor(d.x);
  if (d.y) cudnn.cudnnDestroyTensorDescriptor(d.y);
  if (d.weight) cudnn.cudnnDestroyFilterDescriptor(d.weight);
  if (d.window) cudnn.cudnnDestroyConvolutionDescriptor(d.window);
  return status;
}

#else

bool tn_has_cudnn(void) { return false; }

tenon_status tn_cudnn_convolve(void **handle, void *stream, void *workspace, size_t workspace_bytes,
                               const tenon_convolution *convolution) {
  (void)handle, (void)stream, (void)workspace, (void)workspace_bytes, (void)convolution;
  return TENON_FAIL(TENON_UNSUPPORTED, "Tenon was built without cuDNN");
}

#endif

// cuBLAS, loaded on first use. A context is a handle with a workspace of its own.
#include <cublas_v2.h>
#include <pthread.h>

#include "runtime/base/build_paths.h"
#include "runtime/base/host_memory.h"
#include "runtime/device/cuda/libcuda.h"

#define CUBLAS_FUNCTIONS(X)        \
  X(cublasCreate)                  \
  X(cublasGemmEx_64)               \
  X(cublasGemmStridedBatchedEx_64) \
  X(cublasGetStatusString)         \
  X(cublasSetAtomicsMode)          \
  X(cublasSetMathMode)             \
  X(cublasSetPointerMode)          \
  X(cublasSetSmCountTarget)        \
  X(cublasSetStream)               \
  X(cublasSetWorkspace)

#define CUBLAS_FILE "libcublas.so." TN_EXPANDED_STRING_OF(CUBLAS_VER_MAJOR)
#define CUBLAS(function, ...) check(cublas.function(__VA_ARGS__), #function)

// The sizes that NVIDIA advises from Hopper on, and before it.
enum { LARGE_WORKSPACE = 32 << 20, SMALL_WORKSPACE = 4 << 20 };
enum { HANDLE_BYTES = 64 << 20 };  // What cublasCreate takes for itself.

typedef struct context {
  cublasHandle_t handle;
  void *cudnn;  // Made on first need. It borrows the workspace.
  void *stream;
  void *workspace;
  size_t workspace_bytes;
  int device;
  bool was_lent;
  struct context *next;
} context;

static struct {
  CUBLAS_FUNCTIONS(TN_FUNCTION_POINTER)
} cublas;

// cublasDestroy waits for the whole device, which would break the host's captures. So a handle is
// never destroyed, but waits here, without a workspace, for the next runtime.
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;
static context *spares;

static tenon_status load(void) {
  static const char *const names[] = {CUBLAS_FUNCTIONS(TN_FUNCTION_NAME) NULL};
  static tn_library library = {
      .file = CUBLAS_FILE, .folder = &tn_build_paths.cuda, .names = names, .table = &cublas};
  return tn_in_context("the GPU needs cuBLAS", tn_load_library(&library));
}

static tenon_status check(cublasStatus_t result, const char *what) {
  if (result == CUBLAS_STATUS_SUCCESS) return TENON_OK;
  // cuBLAS has no status for a ruined context, but any CUDA call reports one.
  size_t free_bytes;
  const tenon_status asked = tn_cuda_memory_driver.available(&free_bytes);
  if (asked == TENON_DEVICE_LOST) return tn_cuda_health();
  // Nor does it always say so when it lacks memory for a handle or a kernel.
  const bool is_full =
      result == CUBLAS_STATUS_ALLOC_FAILED ||
      (asked == TENON_OK && free_bytes < HANDLE_BYTES && result != CUBLAS_STATUS_INVALID_VALUE);
  return TENON_FAIL(is_full ? TENON_OUT_OF_MEMORY : TENON_DEVICE_ERROR, "%s: %s (cuBLAS status %d)",
                    what, cublas.cublasGetStatusString(result), result);
}

static tenon_status destroy(void *opaque) {
  context *self = opaque;
  if (self->workspace && cudaFree(self->workspace) != cudaSuccess) (void)cudaGetLastError();
  self->workspace = self->stream = NULL;
  pthread_mutex_lock(&spares_lock);
  self->next = spares;
  spares = self;
  pthread_mutex_unlock(&spares_lock);
  return TENON_OK;
}

static context *take_spare(int device) {
  pthread_mutex_lock(&spares_lock);
  context **link = &spares;
  while (*link && (*link)->device != device) link = &(*link)->next;
  context *spare = *link;
  if (spare) *link = spare->next;
  pthread_mutex_unlock(&spares_lock);
  return spare;
}

static tenon_status equip(context *self) {
  void *workspace;
  cublasHandle_t handle = self->handle;
  TENON_TRY(TN_CUDART(cudaMalloc, &workspace, self->workspace_bytes));
  self->workspace = workspace;
  if (!handle) TENON_TRY(CUBLAS(cublasCreate, &handle));
  self->handle = handle;
  return TENON_OK;
}

static tenon_status create(const tenon_device_info *device, void **out) {
  TENON_TRY(load());
  context *self = take_spare(device->device.index);
  if (!self && !(self = tn_calloc(1, sizeof *self))) return TENON_OUT_OF_MEMORY;
  self->device = device->device.index;
  self->workspace_bytes = device->compute_capability >= 90 ? LARGE_WORKSPACE : SMALL_WORKSPACE;
  const tenon_status status = equip(self);
  if (status == TENON_OK) {
    *out = self;
  } else {
    destroy(self);
  }
  return status;
}

static tenon_status reset_modes(cublasHandle_t handle) {
  TENON_TRY(CUBLAS(cublasSetPointerMode, handle, CUBLAS_POINTER_MODE_HOST));
  TENON_TRY(CUBLAS(cublasSetMathMode, handle, CUBLAS_DEFAULT_MATH));
  TENON_TRY(CUBLAS(cublasSetAtomicsMode, handle, CUBLAS_ATOMICS_NOT_ALLOWED));
  return CUBLAS(cublasSetSmCountTarget, handle, 0);
}

static tenon_status bind(void *opaque, void *stream, bool lent, void **handle) {
  context *self = opaque;
  if (self->was_lent) TENON_TRY(reset_modes(self->handle));
  if (self->was_lent || self->stream != stream) {
    self->stream = NULL;
    // In this order, because setting the stream discards the workspace.
    TENON_TRY(CUBLAS(cublasSetStream, self->handle, stream));
    TENON_TRY(CUBLAS(cublasSetWorkspace, self->handle, self->workspace, self->workspace_bytes));
    self->stream = stream;
  }
  self->was_lent |= lent;
  *handle = self->handle;
  return TENON_OK;
}

// cuBLAS is column-major, so it computes the transpose: c' = b' a'.
static tenon_status gemm(void *handle, tenon_dtype dtype, const tenon_gemm *g) {
  const cudaDataType_t type = dtype == TENON_FLOAT32   ? CUDA_R_32F
                              : dtype == TENON_FLOAT16 ? CUDA_R_16F
                                                       : CUDA_R_16BF;
  const cublasOperation_t a_op = g->a.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
  const cublasOperation_t b_op = g->b.column_major ? CUBLAS_OP_T : CUBLAS_OP_N;
  // Only the pedantic type holds against NVIDIA_TF32_OVERRIDE and the like, and it is no slower.
  const cublasComputeType_t compute = dtype != TENON_FLOAT32 ? CUBLAS_COMPUTE_32F
                                      : g->allow_tf32        ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                             : CUBLAS_COMPUTE_32F_PEDANTIC;
  // By default, the parts of a split k are rounded to halves before they are added.
  if (dtype != TENON_FLOAT32)
    TENON_TRY(CUBLAS(cublasSetMathMode, handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  const tenon_status status =
      g->batch == 1
          ? CUBLAS(cublasGemmEx_64, handle, b_op, a_op, g->n, g->m, g->k, &g->alpha, g->b.data,
                   type, g->b.leading, g->a.data, type, g->a.leading, &g->beta, g->c.data, type,
                   g->c.leading, compute, CUBLAS_GEMM_DEFAULT)
          : CUBLAS(cublasGemmStridedBatchedEx_64, handle, b_op, a_op, g->n, g->m, g->k, &g->alpha,
                   g->b.data, type, g->b.leading, g->b.batch_stride, g->a.data, type, g->a.leading,
                   g->a.batch_stride, &g->beta, g->c.data, type, g->c.leading, g->c.batch_stride,
                   g->batch, compute, CUBLAS_GEMM_DEFAULT);
  if (dtype != TENON_FLOAT32) cublas.cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH);
  return status;
}

static tenon_status convolve(void *opaque, void *stream, const tenon_convolution *convolution) {
  context *self = opaque;
  return tn_cudnn_convolve(&self->cudnn, stream, self->workspace, self->workspace_bytes,
                           convolution);
}

const tn_blas_driver tn_cublas_driver = {create, destroy, bind, gemm, tn_has_cudnn, convolve};

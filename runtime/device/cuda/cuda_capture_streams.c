// The process's stock of streams to capture on, which are in a green context of each device.
//
// A green context shares the primary context's memory and kernels, but not its list of captures. So
// the host's cudaDeviceSynchronize neither fails nor breaks a capture here. It takes 6 MiB, and
// graphs go on using it, so it is kept for the life of the process.
#include <pthread.h>

#include "runtime/base/host_memory.h"
#include "runtime/device/cuda/libcuda.h"

#if CUDA_VERSION >= 12040
#define GREEN_FUNCTIONS(X)     \
  X(cuDevResourceGenerateDesc) \
  X(cuDeviceGetDevResource)    \
  X(cuGreenCtxCreate)          \
  X(cuGreenCtxStreamCreate)

#define GREEN(function, ...) tenon_cuda_status((int)green.function(__VA_ARGS__), #function)

static struct {
  GREEN_FUNCTIONS(TN_FUNCTION_POINTER)
} green;

static tenon_status create_context(int index, CUgreenCtx *out) {
  static const char *const names[] = {GREEN_FUNCTIONS(TN_FUNCTION_NAME) NULL};
  static tn_library library = {.file = TN_LIBCUDA_FILE, .names = names, .table = &green};
  CUdevice device;
  CUdevResource all_multiprocessors;
  CUdevResourceDesc description;
  CUgreenCtx context;
  TENON_TRY(tn_load_library(&library));
  TENON_TRY(TN_LIBCUDA(cuDeviceGet, &device, index));
  TENON_TRY(GREEN(cuDeviceGetDevResource, device, &all_multiprocessors, CU_DEV_RESOURCE_TYPE_SM));
  TENON_TRY(GREEN(cuDevResourceGenerateDesc, &description, &all_multiprocessors, 1));
  TENON_TRY(GREEN(cuGreenCtxCreate, &context, description, device, CU_GREEN_CTX_DEFAULT_STREAM));
  *out = context;
  return TENON_OK;
}

static tenon_status create_isolated(tn_capture_stream *out) {
  static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
  static CUgreenCtx contexts[TN_MOST_DEVICES];
  CUgreenCtx *context = &contexts[out->device];
  pthread_mutex_lock(&contexts_lock);
  const tenon_status status = *context ? TENON_OK : create_context(out->device, context);
  pthread_mutex_unlock(&contexts_lock);
  TENON_TRY(status);
  return GREEN(cuGreenCtxStreamCreate, (CUstream *)&out->stream, *context, CU_STREAM_NON_BLOCKING,
               0);
}
#else
static tenon_status create_isolated(tn_capture_stream *out) {
  (void)out;
  return TENON_UNAVAILABLE;
}
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tn_capture_stream *idle;

static tenon_status create(int device, tn_capture_stream **out) {
  tn_capture_stream *made = tn_calloc(1, sizeof *made);
  if (!made) return TENON_OUT_OF_MEMORY;
  made->device = device;
  tenon_status status = create_isolated(made);
  made->is_isolated = status == TENON_OK;
  if (status != TENON_OK && status != TENON_OUT_OF_MEMORY)
    status = tn_cuda_stream_driver.create(&made->stream);
  if (status == TENON_OK) {
    *out = made;
  } else {
    tn_free(made);
  }
  return status;
}

tenon_status tn_cuda_take_capture_stream(int device, tn_capture_stream **out) {
  pthread_mutex_lock(&lock);
  tn_capture_stream **link = &idle;
  while (*link && (*link)->device != device) link = &(*link)->next;
  *out = *link;
  if (*out) *link = (*out)->next;
  pthread_mutex_unlock(&lock);
  return *out ? TENON_OK : create(device, out);
}

void tn_cuda_return_capture_stream(tn_capture_stream *stream) {
  pthread_mutex_lock(&lock);
  stream->next = idle;
  idle = stream;
  pthread_mutex_unlock(&lock);
}

// CUPTI, loaded on first use. Launches come from driver API callbacks, which the runtime API and
// cuBLAS both pass through. Unlike API activity records, those cost other threads no buffer space.
#include "profiler/tracer.h"

#if TN_HAS_CUDA && __has_include(<cupti.h>)
#include <cupti.h>

#include "profiler/cupti_buffers.h"
#include "runtime/base/build_paths.h"
#include "runtime/base/errors.h"
#include "runtime/base/library.h"
#include "tenon/kernel.h"

#define CUPTI_FUNCTIONS(X)          \
  X(cuptiActivityDisable)           \
  X(cuptiActivityEnable)            \
  X(cuptiActivityFlushAll)          \
  X(cuptiActivityGetNextRecord)     \
  X(cuptiActivityRegisterCallbacks) \
  X(cuptiEnableCallback)            \
  X(cuptiFinalize)                  \
  X(cuptiGetCallbackName)           \
  X(cuptiGetResultString)           \
  X(cuptiGetTimestamp) X(cuptiGetVersion) X(cuptiSubscribe) X(cuptiUnsubscribe)

#if CUDA_VERSION >= 13000
#define CUPTI_FILE "libcupti.so.13"
#else
#define CUPTI_FILE "libcupti.so.12"
#endif

#define CUPTI(function, ...) check(cupti.function(__VA_ARGS__), #function)

// Of CUPTI's own versions, that of CUDA 12.9.
enum { FIRST_TO_SURVIVE_A_REFUSAL = 28 };

// Measured on CUDA 13.0. It is the same with any activity kinds and buffer attributes, and with
// nothing but a subscription.
enum { LEAKED_BYTES = 576 << 10 };

// A newer CUPTI has more callbacks than these headers know.
enum { MOST_CALLBACK_IDS = CUPTI_DRIVER_TRACE_CBID_SIZE + 256 };

static struct {
  CUPTI_FUNCTIONS(TN_FUNCTION_POINTER)
} cupti;

static CUpti_SubscriberHandle subscriber;
static bool has_buffer_callbacks;
static uint32_t version;

static tenon_status check(CUptiResult result, const char *what) {
  if (result == CUPTI_SUCCESS) return TENON_OK;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    return TENON_FAIL(TENON_UNAVAILABLE, "another tool, such as Nsight, holds CUPTI");
  }
  const char *name = "unknown error";
  (void)cupti.cuptiGetResultString(result, &name);
  return TENON_FAIL(TENON_DEVICE_ERROR, "%s: %s (CUPTI error %d)", what, name, result);
}

static tenon_status load(tn_cuda_versions *versions) {
  static const char *const names[] = {CUPTI_FUNCTIONS(TN_FUNCTION_NAME) NULL};
  static tn_library library = {
      .file = CUPTI_FILE, .folder = &tn_build_paths.cupti, .names = names, .table = &cupti};
  TENON_TRY(tn_in_context("CUPTI is missing", tn_load_library(&library)));
  if (!version) TENON_TRY(CUPTI(cuptiGetVersion, &version));
  versions->cupti = (int)version;
  TENON_TRY(
      tenon_cuda_status((int)cudaRuntimeGetVersion(&versions->runtime), "cudaRuntimeGetVersion"));
  return tenon_cuda_status((int)cudaDriverGetVersion(&versions->driver), "cudaDriverGetVersion");
}

static const char *copy_name(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD: return "host to device";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH: return "device to host";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD: return "device to device";
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH: return "host to host";
    default: return "copy";
  }
}

#define WORK_OF(record, work_kind, ...)              \
  (&(tn_gpu_work){.kind = work_kind,                 \
                  .launch = (record)->correlationId, \
                  .stream = (record)->streamId,      \
                  .node = (record)->graphNodeId,     \
                  .start = (int64_t)(record)->start, \
                  .end = (int64_t)(record)->end,     \
                  __VA_ARGS__})

// These are the layouts of CUDA 12.0. Later ones only append.
static void read_record(const CUpti_Activity *record) {
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const CUpti_ActivityKernel9 *kernel = (const void *)record;
    tn_note_gpu_work(WORK_OF(kernel, TENON_EVENT_KERNEL,
                             .name = kernel->name ? kernel->name : "kernel",
                             .grid = {kernel->gridX, kernel->gridY, kernel->gridZ},
                             .block = {kernel->blockX, kernel->blockY, kernel->blockZ}));
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const CUpti_ActivityMemcpy5 *copy = (const void *)record;
    tn_note_gpu_work(
        WORK_OF(copy, TENON_EVENT_COPY, .name = copy_name(copy->copyKind), .bytes = copy->bytes));
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const CUpti_ActivityMemset4 *fill = (const void *)record;
    tn_note_gpu_work(WORK_OF(fill, TENON_EVENT_FILL, .name = "fill", .bytes = fill->bytes));
  }
}

static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
  *buffer = tn_lend_cupti_buffer(version >= FIRST_TO_SURVIVE_A_REFUSAL);
  *size = *buffer ? TN_CUPTI_BUFFER_BYTES : 0;
  *most_records = 0;
}

static void CUPTIAPI read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                                 size_t used) {
  (void)context, (void)stream, (void)size;
  if (!buffer) return;
  CUpti_Activity *record = NULL;
  while (cupti.cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS)
    read_record(record);
  tn_return_cupti_buffer(buffer);
}

static void CUPTIAPI on_driver_call(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                    const void *data) {
  (void)unused, (void)id;
  const CUpti_CallbackData *call = data;
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API && call->callbackSite == CUPTI_API_ENTER) {
    tn_note_launch(call->correlationId);
  }
}

static bool queues_work(CUpti_CallbackId id) {
  static const char *const prefixes[] = {"cuLaunchKernel", "cuLaunchCooperativeKernel",
                                         "cuGraphLaunch", "cuMemcpy", "cuMemset"};
  const char *name = NULL;
  if (cupti.cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS || !name)
    return false;
  for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
    if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0) return true;
  }
  return false;
}

static tenon_status subscribe(void) {
  if (subscriber) return TENON_OK;
  CUpti_SubscriberHandle handle;
  TENON_TRY(CUPTI(cuptiSubscribe, &handle, on_driver_call, NULL));
  subscriber = handle;
  return TENON_OK;
}

static tenon_status set_enabled(bool enabled) {
  static const CUpti_ActivityKind kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                             CUPTI_ACTIVITY_KIND_MEMCPY,
                                             CUPTI_ACTIVITY_KIND_MEMSET};
  if (!subscriber) return TENON_OK;
  if (!has_buffer_callbacks)
    TENON_TRY(CUPTI(cuptiActivityRegisterCallbacks, lend_buffer, read_buffer));
  has_buffer_callbacks = true;
  for (CUpti_CallbackId id = 1; id < MOST_CALLBACK_IDS; id++) {
    if (queues_work(id))
      TENON_TRY(CUPTI(cuptiEnableCallback, enabled, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id));
  }
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    TENON_TRY(enabled ? CUPTI(cuptiActivityEnable, kinds[i])
                      : CUPTI(cuptiActivityDisable, kinds[i]));
  }
  return TENON_OK;
}

static tenon_status flush(bool forced) {
  if (!has_buffer_callbacks) return TENON_OK;
  return CUPTI(cuptiActivityFlushAll, forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
}

static tenon_status finalize(void) {
  if (subscriber) TENON_TRY(CUPTI(cuptiUnsubscribe, subscriber));
  subscriber = NULL;
  TENON_TRY(check(cupti.cuptiFinalize(), "cuptiFinalize"));
  has_buffer_callbacks = false;
  tn_reclaim_cupti_buffers();
  return TENON_OK;
}

static int64_t now(void) {
  uint64_t time = 0;
  (void)cupti.cuptiGetTimestamp(&time);  // Fails only for NULL.
  return (int64_t)time;
}

const tn_tracer tn_cupti_tracer = {load,     subscribe, set_enabled,     flush,
                                   finalize, now,       &tn_nvtx_marker, LEAKED_BYTES};
#else
static tenon_status load(tn_cuda_versions *versions) {
  (void)versions;
  return TENON_FAIL(TENON_UNAVAILABLE,
                    "CUPTI is missing: this Tenon was built without its headers");
}

const tn_tracer tn_cupti_tracer = {.load = load, .ranges = &tn_nvtx_marker};
#endif

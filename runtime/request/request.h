// A request's insides. Requests are pooled, and keep their stream, arenas and BLAS context.
#ifndef TENON_RUNTIME_REQUEST_REQUEST_H_
#define TENON_RUNTIME_REQUEST_REQUEST_H_

#include "runtime/base/clock.h"
#include "runtime/device/writers.h"
#include "runtime/request/runtime.h"

// Pinned memory through which a GPU tells the host small things.
typedef struct tn_readback_buffer {
  tenon_fault fault, replayed_fault;
  char reply[64];
  unsigned holds_released;  // See the driver's `hold`.
} tn_readback_buffer;

typedef enum tn_request_state {
  TN_REQUEST_ENDED,
  TN_REQUEST_OPEN,
  TN_REQUEST_CAPTURING,  // A graph's function is running, and must use its capture context.
} tn_request_state;

// How a graph's capture watches a request.
typedef struct tn_capture_hooks {
  // On a GPU, makes the capture own a reference to `storage`.
  void (*keep)(tn_capture *capture, tenon_storage *storage, bool is_written);
  // For the outermost steps. Only one that succeeded is ended.
  void (*begin_step)(tn_capture *capture, tn_step *step);
  void (*end_step)(tn_capture *capture, const tn_step *step);
} tn_capture_hooks;

struct tenon_request {
  tenon_runtime *runtime;
  tn_device *device;
  const tn_allocator *allocator;
  tn_arena *arena;
  // All NULL on the CPU.
  tn_arena *pinned_arena;
  tn_timeline *timeline;
  tn_readback_buffer *readback;
  void *pooled_stream;  // Made on first need, as is the BLAS context.
  void *blas;

  bool is_capture_context;  // See runtime/graph/capture.h.
  tenon_request *next_idle;

  tn_request_state state;
  void *stream;
  void *callers_stream;  // Or NULL. A kernel trace moves `stream` elsewhere while it captures.
  size_t budget;
  bool caching;
  tenon_fault *fault;               // Where kernels report.
  unsigned long long fault_ticket;  // Tells this use's fault from an earlier one's.
  bool has_replayed_fault;          // readback->replayed_fault belongs to this use.
  bool may_fault;                   // A kernel has been told where to report.
  const char *label;                // See tenon_request_set_node.
  int64_t fill_count;
  int64_t deadline;  // In tn_now's terms, or 0.
  atomic_bool is_cancelled;

  tn_recorder *recorder;
  bool times_work;  // The recorder times each kernel, copy and fill, and so must be told of them.
  tn_capture *capture;
  const tn_capture_hooks *capture_hooks;
  int step_depth;  // Counted only while a recorder or a capture watches.
};

// Refuses a request that is NULL, is not open, or is bound to another thread.
static inline tenon_status tn_check_request(const char *function, const tenon_request *request) {
  TENON_REQUIRE(request, "%s: request is NULL", function);
  TENON_TRY(tn_check_process(function));
  if (request->state != TN_REQUEST_OPEN) {
    return TENON_FAIL(TENON_INVALID_STATE, "%s: %s", function,
                      request->state == TN_REQUEST_ENDED
                          ? "the request has ended"
                          : "this call would not be captured; make it on the request that the "
                            "graph's function was given");
  }
  if (request->stream == TN_PER_THREAD_STREAM &&
      !pthread_equal(request->timeline->opener, pthread_self())) {
    return TENON_FAIL(TENON_INVALID_STATE,
                      "%s: a request on cudaStreamPerThread must stay on the thread that began it",
                      function);
  }
  return TENON_OK;
}

// The same for a call that queues work or waits, which the host's own capture must not get.
static inline tenon_status tn_check_queueing(const char *function, const tenon_request *request) {
  TENON_TRY(tn_check_request(function, request));
  if (!request->callers_stream) return TENON_OK;
  return tn_in_context(function,
                       tn_refuse_hosts_capture(request->device->target, request->callers_stream));
}

// Once true, it stays so.
static inline bool tn_should_stop(const tenon_request *request) {
  return atomic_load_explicit(&request->is_cancelled, memory_order_relaxed) ||
         (request->deadline && tn_now() >= request->deadline);
}

static inline tenon_status tn_check_stop(const tenon_request *request) {
  if (!tn_should_stop(request)) return TENON_OK;
  return request->is_cancelled ? TENON_FAIL(TENON_CANCELLED, "the request was cancelled")
                               : TENON_FAIL(TENON_TIMED_OUT, "the request's time is up");
}

static inline tenon_status tn_refuse_in_capture(const tenon_request *request, const char *what) {
  if (!request->capture) return TENON_OK;
  return TENON_FAIL(TENON_INVALID_STATE, "%s cannot be captured in a graph", what);
}

// Parts of beginning and ending, which capture contexts share.
void tn_request_begin_arenas(tenon_request *request, size_t budget, bool caching);
void tn_request_end_arenas(tenon_request *request);

// Waits for the stream without reporting faults.
tenon_status tn_request_drain(tenon_request *request);

// These bracket one piece of work. The second returns `status`.
static inline void tn_request_begin_work(const tenon_request *request, const tn_work *work) {
  if (request->times_work) request->runtime->wiring.profiler->begin_work(request->recorder, work);
}

static inline tenon_status tn_request_end_work(const tenon_request *request, tenon_status status) {
  if (request->times_work) request->runtime->wiring.profiler->end_work(request->recorder, status);
  return status;
}

tenon_status tn_request_queue_copy(tenon_request *request, void *to, const void *from,
                                   size_t bytes);
tenon_status tn_request_queue_fill(tenon_request *request, void *to, uint8_t value, size_t bytes);

// Comes before anything that needs the work so far to be on the stream, and not in a trace's
// capture.
static inline tenon_status tn_request_submit(const tenon_request *request) {
  return request->times_work ? request->runtime->wiring.profiler->submit(request->recorder)
                             : TENON_OK;
}

// Comes before the request reads or writes the storage. A graph leaves this to each replay.
static inline tenon_status tn_request_follow_writer(const tenon_request *request,
                                                    tenon_storage *storage) {
  if (!tn_has_other_writer(storage, request->timeline)) return TENON_OK;
  if (!request->timeline) return tn_follow_writer(storage, request->device->target, NULL);
  return request->capture
             ? TENON_OK
             : tn_follow_writer(storage, request->device->target, request->timeline->stream);
}

// The GPU never touches host memory that is not pinned.
static inline bool tn_is_pageable(const tenon_tensor *tensor) {
  return tensor->device.type == TENON_DEVICE_CPU && !tensor->storage->pinned;
}

static inline void tn_request_note_use(const tenon_request *request, const tenon_tensor *tensor) {
  if (!request->timeline || tn_is_pageable(tensor)) return;
  if (request->capture) {
    request->capture_hooks->keep(request->capture, tensor->storage, false);
  } else {
    tn_timeline_note_use(request->timeline, tensor->storage);
  }
}

// Comes after the write has been queued.
static inline void tn_request_note_write(const tenon_request *request, const tenon_tensor *tensor) {
  if (!request->timeline || tn_is_pageable(tensor)) return;
  if (request->capture) {
    request->capture_hooks->keep(request->capture, tensor->storage, true);
  } else {
    tn_note_write(request->timeline, tensor->storage);
  }
}

// Gives storage, data and strides to a tensor whose dtype, rank and shape are set.
tenon_status tn_request_allocate(tenon_request *request, tenon_layout layout, tenon_tensor *tensor);

#endif  // TENON_RUNTIME_REQUEST_REQUEST_H_

// The device table: everything that the host code asks of a CPU or a GPU.
//
// runtime/cpu and runtime/cuda fill it in, and tests replace it with a fake. Call its functions
// through TN_DRIVER_CALL, which makes the device current for them. One that fails may leave
// anything at all in its outputs, as CUDA does.
#ifndef TENON_RUNTIME_DEVICE_DRIVER_H_
#define TENON_RUNTIME_DEVICE_DRIVER_H_

#include "runtime/base/array.h"
#include "runtime/base/errors.h"
#include "runtime/device/gate.h"
#include "tenon/kernel.h"

// cudaStreamLegacy, which follows all blocking streams, and cudaStreamPerThread.
#define TN_LEGACY_STREAM ((void *)1)
#define TN_PER_THREAD_STREAM ((void *)2)

typedef enum tn_work_kind { TN_WORK_KERNEL, TN_WORK_COPY, TN_WORK_FILL } tn_work_kind;

// One piece of work for a stream.
typedef struct tn_work {
  tn_work_kind kind;
  const char *name;  // A kernel's, mangled.
  unsigned grid[3], block[3];
  void *to;
  const void *from;
  size_t bytes;
  size_t row_bytes;  // A copy's first run of bytes, which is usually all of them.
  void *node;        // Where it was found in a graph.
} tn_work;

typedef enum tn_place { TN_ON_DEVICE, TN_PINNED, TN_PAGEABLE } tn_place;

// What `enter` changed on the calling thread, for `leave` to put back.
typedef struct tn_thread_state {
  int capture_mode;
} tn_thread_state;

typedef struct tn_memory_driver {
  tenon_status (*allocate)(size_t bytes, bool pinned, void **out);
  tenon_status (*free)(void *memory, bool pinned);
  tenon_status (*available)(size_t *bytes);
  tenon_status (*copy)(void *to, const void *from, size_t bytes, void *stream);
  tenon_status (*fill)(void *memory, uint8_t value, size_t bytes, void *stream);
  tenon_status (*locate)(const void *memory, tn_place *place);
} tn_memory_driver;

// Virtual memory: physical pages that map anywhere in a reserved range of addresses.
typedef struct tn_page_driver {
  tenon_status (*page_size)(int device, size_t *bytes);  // 0 if the device has no such pages.
  tenon_status (*reserve)(size_t bytes, void **out);
  tenon_status (*unreserve)(void *address, size_t bytes);
  tenon_status (*create)(int device, size_t bytes, uint64_t *page);
  tenon_status (*destroy)(uint64_t page);
  tenon_status (*map)(int device, void *address, size_t bytes, uint64_t page);
  tenon_status (*unmap)(void *address, size_t bytes);
} tn_page_driver;

typedef struct tn_stream_driver {
  tenon_status (*create)(void **stream);
  tenon_status (*destroy)(void *stream);
  tenon_status (*wait)(void *stream);
  tenon_status (*is_idle)(void *stream, bool *idle);
  // The legacy stream counts as captured while any stream that it would wait for is.
  tenon_status (*is_capturing)(void *stream, bool *capturing);
  tenon_status (*follow)(void *stream, void *event);
  // Queues a kernel that waits until the pinned `counter` reaches `goal`, or for `timeout` ns.
  // With no counter the kernel is empty.
  tenon_status (*hold)(void *stream, const unsigned *counter, unsigned goal, int64_t timeout);
} tn_stream_driver;

typedef struct tn_event_driver {
  tenon_status (*create)(bool timed, void **event);
  tenon_status (*destroy)(void *event);
  tenon_status (*record)(void *event, void *stream);
  tenon_status (*wait)(void *event);
  tenon_status (*has_passed)(void *event, bool *passed);
  // Between two timed events that have passed.
  tenon_status (*elapsed)(void *first, void *second, int64_t *nanoseconds);
} tn_event_driver;

// A stream to capture on. A wait for the whole device fails, and can crash, while any stream of its
// context is captured. So this one is in another context, unless the driver is too old for that.
typedef struct tn_capture_stream {
  void *stream;
  bool is_isolated;
  int device;
  struct tn_capture_stream *next;
} tn_capture_stream;

typedef struct tn_graph_driver {
  tenon_status (*take_stream)(int device, tn_capture_stream **out);
  void (*return_stream)(tn_capture_stream *stream);
  tenon_status (*begin_capture)(void *stream);
  // The graph so far, which the capture still owns. Fails if the capture was broken.
  tenon_status (*count_captured)(void *stream, void **graph, size_t *nodes);
  // The capture ends even if this fails.
  tenon_status (*end_capture)(void *stream, void **graph);
  tenon_status (*count_work)(void *graph, size_t *nodes);  // Its kernels, copies and fills.
  tenon_status (*destroy)(void *graph);
  tenon_status (*instantiate)(void *graph, void **executable);
  tenon_status (*destroy_executable)(void *executable);
  tenon_status (*launch)(void *executable, void *stream);
  // Appends a tn_work for each node, in an order in which they may run. Gives TENON_UNSUPPORTED for
  // a graph that has other nodes. Each can then be launched alone, while the graph lives.
  tenon_status (*list_work)(void *graph, tn_array *work);
  tenon_status (*launch_work)(const tn_work *work, void *stream);
} tn_graph_driver;

// A context is the math libraries' handles with their workspace. One stream uses it at a time.
typedef struct tn_blas_driver {
  tenon_status (*create)(const tenon_device_info *device, void **context);
  tenon_status (*destroy)(void *context);
  // Once a handle has been `lent` to an op, each bind also undoes whatever that may have set.
  tenon_status (*bind)(void *context, void *stream, bool lent, void **handle);
  tenon_status (*gemm)(void *handle, tenon_dtype dtype, const tenon_gemm *gemm);
  // These two are optional.
  bool (*can_convolve)(void);
  tenon_status (*convolve)(void *context, void *stream, const tenon_convolution *convolution);
} tn_blas_driver;

typedef struct tn_driver {
  tenon_status (*count_devices)(int *count);
  tenon_status (*describe)(int device, tenon_device_info *info);
  tenon_status (*health)(void);
  const tn_memory_driver *memory;
  const tn_blas_driver *blas;
  // A device that works synchronously has none of the rest.
  tenon_status (*enter)(int device, tn_thread_state *previous);
  void (*leave)(const tn_thread_state *previous);
  const tn_page_driver *pages;
  const tn_stream_driver *streams;
  const tn_event_driver *events;
  const tn_graph_driver *graphs;
  tenon_status (*wait_for_devices)(void);  // All that were ever entered. Needs no current one.
} tn_driver;

extern const tn_driver tn_cpu_driver;
extern const tn_driver tn_cuda_driver;

// One device of a driver. Drivers are static, so a target stays valid after its runtime is gone.
typedef struct tn_target {
  const tn_driver *driver;
  int index;
} tn_target;

static inline tenon_status tn_enter(tn_target target, tn_thread_state *previous) {
  if (!target.driver->streams) return TENON_OK;
  tn_gate_enter();
  const tenon_status status = target.driver->enter(target.index, previous);
  if (status != TENON_OK) tn_gate_leave();
  return status;
}

static inline void tn_leave(tn_target target, const tn_thread_state *previous) {
  if (!target.driver->streams) return;
  target.driver->leave(previous);
  tn_gate_leave();
}

// TN_DRIVER_CALL(target, streams->wait(stream)) yields the call's status.
#define TN_DRIVER_CALL(target, call)                         \
  __extension__({                                            \
    tn_thread_state tn_previous;                             \
    tenon_status tn_result = tn_enter(target, &tn_previous); \
    if (tn_result == TENON_OK) {                             \
      tn_result = (target).driver->call;                     \
      tn_leave(target, &tn_previous);                        \
    }                                                        \
    tn_result;                                               \
  })

// For a call that makes something, into `tn_made`. Sets the pointer `*out` only if it succeeds.
#define TN_DRIVER_MAKE(target, call, out)                        \
  __extension__({                                                \
    __typeof__(*(out)) tn_made = NULL;                           \
    const tenon_status tn_making = TN_DRIVER_CALL(target, call); \
    if (tn_making == TENON_OK) *(out) = tn_made;                 \
    tn_making;                                                   \
  })

// For giving a resource back, where no caller could act on a failure. It tries twice, so that one
// passing fault leaks nothing, and leaves the thread's error message as it was.
#define TN_DRIVER_RELEASE(target, call)                                                      \
  do {                                                                                       \
    tn_saved_message tn_saved;                                                               \
    tn_save_message(&tn_saved);                                                              \
    for (int tn_try = 0; tn_try < 2 && TN_DRIVER_CALL(target, call) != TENON_OK; tn_try++) { \
      tn_restore_message(&tn_saved);                                                         \
    }                                                                                        \
  } while (0)

#endif  // TENON_RUNTIME_DEVICE_DRIVER_H_

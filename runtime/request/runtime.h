// The runtime's insides, and the parts that tenon.c builds one from.
#ifndef TENON_RUNTIME_REQUEST_RUNTIME_H_
#define TENON_RUNTIME_REQUEST_RUNTIME_H_

#include "runtime/base/fork.h"
#include "runtime/base/interned.h"
#include "runtime/base/thread_pool.h"
#include "runtime/device/allocator.h"
#include "runtime/request/profiler.h"
#include "runtime/schema/registry.h"

typedef struct tn_wiring {
  const tn_driver *gpu_driver;
  const tn_allocator *allocator;
  const tn_profiler *profiler;
  const tn_tracer *tracer;     // For the profiler.
  const tenon_op *const *ops;  // Ends with NULL.
  int core_op_count;           // The first so many keep their names. Users may take the others'.
  // Copies its one input into its one output, whatever their strides and devices.
  const tenon_op *copy_op;
  // For tenon_call_gemm, which has checked it and made c row-major.
  tenon_status (*cpu_gemm)(const tenon_call *call, const tenon_gemm *gemm);
} tn_wiring;

typedef struct tn_device {
  tn_target target;
  tenon_device_info info;  // Only the fields that never change.
  tn_heap *heap;
  tn_heap *pinned_heap;  // NULL for the CPU.

  pthread_mutex_t pool_lock;
  tenon_request *idle_requests, *idle_capture_contexts;  // The latest to end is first.
  _Atomic int64_t request_count;
  _Atomic int64_t blas_count;
} tn_device;

struct tenon_runtime {
  atomic_size_t references;  // The embedder's, and one for each open request and each graph.
  tenon_runtime_options options;
  tn_wiring wiring;
  tn_registry registry;
  tn_thread_pool *thread_pool;
  tn_profiling *profiling;
  tn_interned labels;  // For faults, which can be reported after their model is gone.
  tn_saved_message why_no_gpu;
  int gpu_count;
  int device_count;     // Those that are open: the GPUs and one more, once creation has succeeded.
  tn_device devices[];  // The CPU, then the GPUs.
};

tenon_status tn_runtime_create(const tn_wiring *wiring, const tenon_runtime_options *options,
                               tenon_runtime **out);

static inline tenon_status tn_check_runtime(const char *function, const tenon_runtime *runtime) {
  TENON_REQUIRE(runtime, "%s: runtime is NULL", function);
  return tn_check_process(function);
}

void tn_runtime_retain(tenon_runtime *runtime);
void tn_runtime_release(tenon_runtime *runtime);

tenon_status tn_runtime_find_device(tenon_runtime *runtime, tenon_device device, tn_device **out);

#endif  // TENON_RUNTIME_REQUEST_RUNTIME_H_

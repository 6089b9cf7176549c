// A GPU that exists only as bookkeeping, behind the real runtime and allocator.
//
// Work queued on its streams runs only when a test advances them or something waits, and its calls
// fail on command. It notes as a violation whatever would be a fault on a real GPU. It proves
// logic, never kernels or speed.
#ifndef TESTS_SUPPORT_FAKE_GPU_H_
#define TESTS_SUPPORT_FAKE_GPU_H_

#include "tenon/graph.h"
#include "tenon/kernel.h"
#include "tenon/memory.h"
#include "tenon/profiler.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { FAKE_PAGE = 64 << 10 };
#define FAKE_LEGACY_STREAM ((void *)1)
#define FAKE_PER_THREAD_STREAM ((void *)2)

typedef struct fake_config {
  size_t memory;
  bool has_pages;
  // A stream finishes its work once it has been polled this often in a row. 0 for never.
  int polls_to_finish;
  const tenon_op *copy_op;  // The runtime's own. NULL for fake_copy_op.
  tenon_status (*cpu_gemm)(const tenon_call *call, const tenon_gemm *gemm);
  bool lacks_green_contexts;
  size_t cupti_leak;       // Bytes in each teardown.
  int largest_cluster;     // 0 for 8.
  int compute_capability;  // 0 for 90.
} fake_config;

typedef struct fake_counts {
  int streams, events, blas_contexts, allocations, pages, address_ranges, host_allocations;
  int graphs, executables;
  int largest_cluster_launched;
  size_t memory_used;
  int64_t calls, waits, failed_launches;
} fake_counts;

// Forgets everything. No runtime may exist.
void fake_reset(const fake_config *config);
void fake_set_polls_to_finish(int polls);
fake_counts fake_count(void);
// The first violation since the reset, or "".
const char *fake_violation(void);

// A runtime with two fake GPUs and the ops below.
tenon_status fake_runtime_create(const tenon_runtime_options *options, tenon_runtime **out);
extern const tenon_op fake_touch_op;  // Queues work on its input.
extern const tenon_op fake_gemm_op;   // Queues a BLAS call.
extern const tenon_op fake_copy_op;   // For contiguous tensors.

// Streams of the test's own.
void *fake_create_stream(void);
void fake_destroy_stream(void *stream);
// What a host or a custom op would do through CUDA itself. A wait breaks a capture, and returns
// false.
void fake_launch_on(void *stream, void *address, size_t bytes);
bool fake_wait_on(void *stream);
void fake_begin_host_capture(void *stream);
int fake_end_host_capture(void *stream);  // Returns how many nodes it got.
// While the host captures a blocking stream, any use of the legacy stream ruins that capture.
void fake_capture_blocking_stream(bool capturing);

// Runs up to `steps` pieces of the stream's work, and first whatever those wait for.
void fake_advance(void *stream, int steps);
// The same for the stream that is `choice`, modulo their number.
void fake_advance_any(unsigned choice, int steps);
void fake_finish_all(void);
// While held, a stream does not finish by being polled.
void fake_hold(void *stream, bool held);

// Whether unfinished work touches the range, and is not ordered before what `stream` queues next.
// With a NULL stream, whether any unfinished work does.
bool fake_may_race(const void *address, size_t bytes, void *stream);

// The fake CUPTI. It has one buffer, so any unfinished work holds back a plain flush. It reports a
// touch as a kernel whose grid is the bytes touched.
typedef struct fake_cupti {
  int cupti_version, runtime_version, driver_version;
  bool missing, held_by_another_tool;
  int drop_one_in;  // Of its records; 0 for none.

  bool attached, enabled;
  int loads, attaches, finalizations, forced_flushes;
  int ranges, open_ranges;  // NVTX's.
} fake_cupti;

// After a reset it is CUDA 13.0's. Change it only while no other thread is in Tenon.
fake_cupti *fake_cupti_state(void);
bool fake_cupti_is_attached(void);

// Makes the call `skipped` calls from now fail with `status`, and if `forever` all after it that
// do not free or wait. Host allocations count as calls. TENON_OK switches failures off.
void fake_fail(int64_t skipped, tenon_status status, bool forever);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SUPPORT_FAKE_GPU_H_

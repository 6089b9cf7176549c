// The table through which the profiler reaches CUPTI and NVTX. Tests replace it with a fake.
#ifndef TENON_PROFILER_TRACER_H_
#define TENON_PROFILER_TRACER_H_

#include "runtime/request/profiler.h"
#include "tenon/profiler.h"

// Each as its library reports it.
typedef struct tn_cuda_versions {
  int cupti, runtime, driver;
} tn_cuda_versions;

typedef struct tn_range_marker {
  void (*push)(const char *name);
  void (*pop)(void);
  // A range that may end on another thread.
  uint64_t (*start)(const char *name);
  void (*end)(uint64_t range);
} tn_range_marker;

// `flush` and `now` may run on many threads. The others run alone, and may be repeated.
struct tn_tracer {
  tenon_status (*load)(tn_cuda_versions *versions);
  tenon_status (*subscribe)(void);  // Fails, having changed nothing, if another tool holds CUPTI.
  tenon_status (*set_enabled)(bool enabled);
  // A plain flush skips buffers that hold unfinished work. A forced one spoils such records.
  tenon_status (*flush)(bool forced);
  tenon_status (*finalize)(void);
  int64_t (*now)(void);  // On the records' clock.
  const tn_range_marker *ranges;
  size_t leaked_bytes;  // Of device memory, each time that it is attached and finalized.
};

extern const tn_tracer tn_cupti_tracer;
extern const tn_range_marker tn_nvtx_marker;

// Writes a kernel's name as its source has it.
void tn_demangle(const char *name, char *out, size_t size);

// One kernel, copy or fill that a GPU ran.
typedef struct tn_gpu_work {
  tenon_event_kind kind;
  uint32_t launch;  // CUPTI's correlation id, or the timer's count.
  uint32_t stream;
  uint64_t node;  // Rises through a graph in the order of capture.
  const char *name;
  int64_t start, end;
  uint64_t bytes;
  int32_t grid[3], block[3];
} tn_gpu_work;

// The tracer calls the first on the thread that is about to launch, and the second on any.
void tn_note_launch(uint32_t launch);
void tn_note_gpu_work(const tn_gpu_work *work);

#endif  // TENON_PROFILER_TRACER_H_

// Profiling single requests. Set `profile` in tenon_request_options, make the calls, and take the
// trace before ending the request. docs/profiling.md says what each level costs.
#ifndef TENON_PROFILER_H_
#define TENON_PROFILER_H_

#include <stdio.h>
#include "tenon/request.h"

#ifdef __cplusplus
extern "C" {
#endif

// Mark a part of a request. Spans nest, and `name` is copied. Both do nothing in a request that is
// not profiled, and a span left open ends with the op or the trace that holds it.
void tenon_span_begin(tenon_request *request, const char *name);
void tenon_span_end(tenon_request *request);

// What one request did. It is constant, and may outlive its request and its runtime.
typedef struct tenon_trace tenon_trace;

// Ends the request's profiling, and waits for its work to make the trace. A request that is not
// profiled, as when sampling passed it over, gives NULL at once. Bad values in GPU memory are left
// for tenon_request_wait to report.
TENON_MUST_USE tenon_status tenon_request_take_trace(tenon_request *request, tenon_trace **out);

// Does nothing for NULL.
void tenon_trace_destroy(tenon_trace *trace);

typedef struct tenon_trace_summary {
  size_t struct_size;         // The library's. Later versions add fields at the end.
  tenon_profile_level level;  // What the trace has, which may be less than was asked for.
  const char *note;           // Why it has less, or lacks an op's kernels. Usually "".
  tenon_device device;
  int64_t duration_ns;
  int64_t event_count;
  int64_t lost_events;  // Past the trace's capacity, or not timed.
} tenon_trace_summary;

typedef enum tenon_event_kind {
  TENON_EVENT_SPAN = 1,
  TENON_EVENT_OP = 2,  // Also "upload", "transfer", "capture" and "replay".
  TENON_EVENT_KERNEL = 3,
  TENON_EVENT_COPY = 4,
  TENON_EVENT_FILL = 5,
} tenon_event_kind;

// In nanoseconds since the trace began.
typedef struct tenon_interval {
  int64_t start;
  int64_t duration;  // Negative where there is no such time.
} tenon_interval;

typedef struct tenon_trace_event {
  size_t struct_size;  // The library's. Later versions add fields at the end.
  tenon_event_kind kind;
  tenon_status status;  // What an op returned.
  const char *name;
  const char *details;  // An op's shapes, or a kernel's grid and block. May be "".
  int64_t parent;       // The index of the span or op that holds it, or -1.
  int32_t depth;
  tenon_interval host;  // For a kernel, copy or fill, the moment of its launch.
  tenon_interval gpu;   // For an op or a span, from the start of its first work to its last's end.
  uint64_t bytes;       // Allocated by an op or a span, or written by a copy or a fill.
  uint64_t live_bytes;  // What the request held after an op or a span.
} tenon_trace_event;

// Both results are borrowed from the trace. The events are in the order in which they were begun or
// launched, so each follows its parent. Past the last there is NULL.
const tenon_trace_summary *tenon_trace_summarize(const tenon_trace *trace);
const tenon_trace_event *tenon_trace_event_at(const tenon_trace *trace, int64_t index);

typedef enum tenon_trace_format {
  TENON_TRACE_TABLE = 0,   // For a terminal.
  TENON_TRACE_CHROME = 1,  // JSON for Perfetto.
} tenon_trace_format;

// To get a string, pass a stream from open_memstream.
TENON_MUST_USE tenon_status tenon_trace_write(const tenon_trace *trace, tenon_trace_format format,
                                              FILE *file);

typedef struct tenon_profiler_state {
  size_t struct_size;  // Set this to sizeof(tenon_profiler_state) before asking.
  // This runtime's decision. It stays TENON_TEARDOWN_BY_VERSION until CUPTI is first loaded.
  tenon_teardown teardown;
  char teardown_reason[128];
  // The rest is the process's.
  bool cupti_attached;
  bool teardown_pending;  // Lingering, or waiting to try again.
  int64_t open_traces;    // At TENON_PROFILE_CUPTI.
  uint64_t attaches, teardowns;
} tenon_profiler_state;

// Never loads CUPTI.
TENON_MUST_USE tenon_status tenon_runtime_profiler_state(tenon_runtime *runtime,
                                                         tenon_profiler_state *state);

// Finalizes CUPTI now if Tenon attached it, whatever the policy. Gives
// TENON_INVALID_STATE while a trace needs CUPTI, or if Tenon's other threads cannot be paused.
TENON_MUST_USE tenon_status tenon_runtime_teardown_cupti(tenon_runtime *runtime);

#ifdef __cplusplus
}
#endif

#endif  // TENON_PROFILER_H_

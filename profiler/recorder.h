// What one request records while it runs. profiler/assembly.c makes a trace of it.
#ifndef TENON_PROFILER_RECORDER_H_
#define TENON_PROFILER_RECORDER_H_

#include "profiler/attachment.h"
#include "profiler/ledger.h"
#include "profiler/trace.h"
#include "runtime/step.h"

enum { TN_DEEPEST_EVENT = 64 };

struct tn_profiling {
  tn_cupti_client cupti;
  const tn_range_marker *ranges;  // NULL unless NVTX is on.
  size_t capacity;
  _Atomic uint64_t sampling_requests;
};

// An op or a span.
typedef struct tn_recorded {
  tenon_trace_event event;
  void *marks[2];               // At TENON_PROFILE_OPS, the timed events round it on the stream.
  size_t first_node, end_node;  // For a step of a replayed graph.
} tn_recorded;

typedef struct tn_scope {
  bool is_span;
  int64_t index;      // Of its event, or -1.
  int64_t innermost;  // The same, or else that of the nearest scope round it that has one.
  uint64_t allocated_before;
  uint64_t range;
} tn_scope;

struct tn_recorder {
  tn_profiling *profiling;
  tenon_request *request;
  tn_target target;
  tenon_profile_level level;  // TENON_PROFILE_OFF where there are only NVTX ranges.
  tn_saved_message note;
  int64_t began;
  int64_t began_on_tracer;
  tn_array recorded;
  int64_t lost;

  size_t depth;  // Scopes past the deepest are counted, but not kept.
  tn_scope scopes[TN_DEEPEST_EVENT];

  // At TENON_PROFILE_KERNELS.
  tn_ledger ledger;
  size_t next_launch_nodes, next_launch_steps;
};

void tn_recorder_enter(tn_recorder *recorder, tn_step *step);
void tn_recorder_leave(tn_recorder *recorder, const tn_step *step, tenon_status status);
void tn_recorder_expect_graph(tn_recorder *recorder, const tn_capture *capture);

// Ends the scopes that are deeper than `depth`.
void tn_recorder_unwind(tn_recorder *recorder, size_t depth);

// Forgets all that was recorded and lets CUPTI go. NVTX ranges go on.
void tn_recorder_stop(tn_recorder *recorder);

// Waits for the request's work, and moves what was recorded into a trace.
tenon_status tn_assemble_trace(tn_recorder *recorder, tenon_trace *trace);

#endif  // TENON_PROFILER_RECORDER_H_

// What one request records while it runs. profiler/assembly.c makes a trace of it.
#ifndef TENON_PROFILER_RECORDER_H_
#define TENON_PROFILER_RECORDER_H_

#include "profiler/attachment.h"
#include "profiler/ledger.h"
#include "profiler/timer.h"
#include "profiler/trace.h"
#include "runtime/request/step.h"

enum { TN_DEEPEST_EVENT = 64, TN_MOST_UNCAPTURABLE = 256 };

struct tn_profiling {
  tn_cupti_client cupti;
  const tn_range_marker *ranges;  // NULL unless NVTX is on.
  size_t capacity;
  _Atomic uint64_t sampling_requests;
  _Atomic(const tenon_op *) uncapturable[TN_MOST_UNCAPTURABLE];  // Ops that have broken a capture.
};

// An op or a span.
typedef struct tn_recorded {
  tenon_trace_event event;
  void *marks[2];  // Timed events round it on the stream, unless its work is timed piece by piece.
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

  // From TENON_PROFILE_KERNELS on.
  tn_ledger ledger;
  tn_timer timer;
  struct tn_observation *observation;  // The capture that is open, or NULL.
  // At TENON_PROFILE_CUPTI.
  size_t next_launch_nodes, next_launch_steps;
};

void tn_recorder_enter(tn_recorder *recorder, tn_step *step);
void tn_recorder_leave(tn_recorder *recorder, const tn_step *step, tenon_status status);
tenon_status tn_recorder_replay(tn_recorder *recorder, const tn_capture *capture,
                                tn_executable *executable);

// A launch of one piece of work, made now by the innermost op or span. It has no id yet.
tn_launch tn_recorder_launch(const tn_recorder *recorder);

// Times the rest of that event as a whole, because some of its work cannot be seen.
void tn_recorder_mark(tn_recorder *recorder, int64_t index);

// Gives the trace the thread's error message as its note, after saying what it lacks.
void tn_recorder_note_unseen(tn_recorder *recorder, int64_t index);

// Forgets all events but the first `count`. They have all ended.
void tn_recorder_truncate(tn_recorder *recorder, size_t count);

// Ends the scopes that are deeper than `depth`.
void tn_recorder_unwind(tn_recorder *recorder, size_t depth);

// Forgets all that was recorded and lets CUPTI go. NVTX ranges go on.
void tn_recorder_stop(tn_recorder *recorder);

// Waits for the request's work, and moves what was recorded into a trace.
tenon_status tn_assemble_trace(tn_recorder *recorder, tenon_trace *trace);

// Moves an empty trace's start back, and fills the gap with a span.
void tn_recorder_add_queue(tn_recorder *recorder, int64_t duration);

#endif  // TENON_PROFILER_RECORDER_H_

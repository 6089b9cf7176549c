// Timing each kernel, copy and fill of one request, without CUPTI.
//
// A piece of work goes between two events. Alone, those would also time the host as it queues the
// three, so a kernel holds the stream back until it has. What is left is the GPU's own delay round
// any work, which is measured on no work and taken off.
#ifndef TENON_PROFILER_TIMER_H_
#define TENON_PROFILER_TIMER_H_

#include "profiler/ledger.h"

typedef struct tn_timer {
  tn_array timed;
  uint32_t launches;
  bool is_running;  // Between a begin and its end.
} tn_timer;

// Holds the request's stream back until the release, or for `timeout` nanoseconds. A hold that
// fails may be released too.
tenon_status tn_hold_stream(const tn_recorder *recorder, int64_t timeout);
void tn_release_stream(const tn_recorder *recorder);

// These bracket work that the request is about to queue. What they cannot time counts as lost.
void tn_timer_begin(tn_recorder *recorder, const tn_work *work);
void tn_timer_end(tn_recorder *recorder, tenon_status status);

// Queues and times the `launch.expected` nodes of a graph.
tenon_status tn_timer_launch(tn_recorder *recorder, tn_launch launch, const tn_work *nodes);

// Puts the times in the ledger. `last` is a later event, which passed at `last_time`.
tenon_status tn_timer_read(tn_recorder *recorder, void *last, int64_t last_time);

void tn_timer_free(tn_recorder *recorder);

#endif  // TENON_PROFILER_TIMER_H_

// Seeing the work that cuBLAS or a custom op queues, without CUPTI.
//
// The code runs on a stream that is being captured. The nodes of its graph are then launched one by
// one on the request's stream, under the timer. Nothing has run until then, so if the code does
// what a capture cannot hold, it can be run again in the plain way.
//
// A wait for the whole device would break nothing, yet leave an op reading results that have not
// been computed. So the request's stream is held back meanwhile, and a hold that has ended gives it
// away.
//
// If the code waits through Tenon, its work so far is submitted. It may have kept the captured
// stream's handle, so the request moves to that stream until the code returns.
#ifndef TENON_PROFILER_OBSERVER_H_
#define TENON_PROFILER_OBSERVER_H_

#include "runtime/request/profiler.h"

// As in tn_profiler.
tenon_status tn_observe(tn_recorder *recorder, const tenon_op *op, bool may_capture,
                        tn_queueing_code code, void *context);
tenon_status tn_observer_submit(tn_recorder *recorder);

// Gives the nodes captured since the last call to the innermost op or span, which is about to
// change.
void tn_observer_attribute(tn_recorder *recorder);

#endif  // TENON_PROFILER_OBSERVER_H_

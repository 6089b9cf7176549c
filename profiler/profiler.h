// The per-request profiler. Its words:
//
//   recorder    Notes one request's ops and spans as they happen.
//   timer       Times each kernel, copy and fill with a pair of events, without CUPTI.
//   observer    Captures code that queues work of its own, so that the timer can have that too.
//   tracer      CUPTI and NVTX, behind a table.
//   attachment  CUPTI's state in the process, and the policy by which it is finalized.
//   ledger      One request's launches, against which timed work is matched.
//   trace       All of that merged, once the request's work has finished.
#ifndef TENON_PROFILER_PROFILER_H_
#define TENON_PROFILER_PROFILER_H_

#include "profiler/tracer.h"

extern const tn_profiler tn_request_profiler;

#endif  // TENON_PROFILER_PROFILER_H_

// CUPTI's life in the process: attached for the first trace that needs it, finalized after the
// last.
//
// One lock covers every change of state, so a teardown can never fall inside a later trace. CUPTI's
// callbacks never take it.
#ifndef TENON_PROFILER_ATTACHMENT_H_
#define TENON_PROFILER_ATTACHMENT_H_

#include "profiler/policy.h"
#include "runtime/device/driver.h"

// One runtime's part in it. The attachment's lock guards the last two fields.
typedef struct tn_cupti_client {
  const tn_tracer *tracer;
  const tn_driver *driver;
  int64_t linger;
  tn_decision decision;
  bool forbids_teardown;  // For every runtime, since what it guards against is the process's.
} tn_cupti_client;

// CUPTI traces from an acquire that succeeds until its release.
tenon_status tn_cupti_acquire(tn_cupti_client *client);
void tn_cupti_release(tn_cupti_client *client);

// Between those two: delivers the records of all the work queued so far, by pausing every request.
tenon_status tn_cupti_drain(const tn_cupti_client *client);

// Carries out a teardown that is pending, and ends the client's part.
void tn_cupti_leave(tn_cupti_client *client);

tenon_status tn_cupti_teardown_now(void);
tenon_profiler_state tn_cupti_state(const tn_cupti_client *client);

#endif  // TENON_PROFILER_ATTACHMENT_H_

// What the runtime needs of a profiler. profiler/ implements it, and tenon.c plugs it in.
#ifndef TENON_RUNTIME_REQUEST_PROFILER_H_
#define TENON_RUNTIME_REQUEST_PROFILER_H_

#include "runtime/device/driver.h"

typedef struct tn_profiling tn_profiling;  // One runtime's settings and state.
typedef struct tn_recorder tn_recorder;    // One request's.
typedef struct tn_step tn_step;
typedef struct tn_capture tn_capture;
typedef struct tn_executable tn_executable;
typedef struct tn_tracer tn_tracer;

typedef tenon_status (*tn_queueing_code)(void *context, void *stream);

typedef struct tn_profiler {
  // Sets runtime->profiling.
  tenon_status (*open)(tenon_runtime *runtime);
  void (*close)(tn_profiling *profiling);
  // Sets request->recorder, unless sampling passes the request over.
  tenon_status (*begin)(tenon_request *request, const tenon_request_options *options);
  // Called once the request is back in its pool.
  void (*discard)(tn_recorder *recorder);
  // These never fail: what they cannot record, they count.
  void (*enter)(tn_recorder *recorder, tn_step *step);
  void (*leave)(tn_recorder *recorder, const tn_step *step, tenon_status status);
  // Launches a graph on the request's stream.
  tenon_status (*replay)(tn_recorder *recorder, const tn_capture *capture,
                         tn_executable *executable);

  // The rest are for a request that `times_work`. The first two bracket one piece of work.
  void (*begin_work)(tn_recorder *recorder, const tn_work *work);
  void (*end_work)(tn_recorder *recorder, tenon_status status);
  // Runs code that queues work without saying so: that of `op`, or with NULL a library's. To see
  // the work it captures the code, if it may, and runs it again if the capture fails.
  tenon_status (*observe)(tn_recorder *recorder, const tenon_op *op, bool may_capture,
                          tn_queueing_code code, void *context);
  // Ends such a capture early, and queues its work.
  tenon_status (*submit)(tn_recorder *recorder);
} tn_profiler;

#endif  // TENON_RUNTIME_REQUEST_PROFILER_H_

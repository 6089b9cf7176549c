// What the runtime needs of a profiler. profiler/ implements it, and tenon.c plugs it in.
#ifndef TENON_RUNTIME_PROFILER_H_
#define TENON_RUNTIME_PROFILER_H_

#include "tenon/request.h"

typedef struct tn_profiling tn_profiling;  // One runtime's settings and state.
typedef struct tn_recorder tn_recorder;    // One request's.
typedef struct tn_step tn_step;
typedef struct tn_capture tn_capture;
typedef struct tn_tracer tn_tracer;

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
  // Says that the thread's next launch is of this graph, or with NULL that it no longer is.
  void (*expect_graph)(tn_recorder *recorder, const tn_capture *capture);
} tn_profiler;

#endif  // TENON_RUNTIME_PROFILER_H_

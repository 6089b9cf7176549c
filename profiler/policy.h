// Whether to finalize CUPTI after the last trace, and why.
#ifndef TENON_PROFILER_POLICY_H_
#define TENON_PROFILER_POLICY_H_

#include "profiler/tracer.h"
#include "runtime/base/settings.h"

typedef struct tn_decision {
  tenon_teardown teardown;
  char reason[128];
} tn_decision;

// What the environment and the options say. That may leave it to the version.
tn_decision tn_decide_by_settings(const tenon_runtime_options *options);
tn_decision tn_decide_by_version(const tn_cuda_versions *versions);

#endif  // TENON_PROFILER_POLICY_H_

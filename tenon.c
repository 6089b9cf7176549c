// The one place where Tenon's modules meet.
#include "tenon/tenon.h"

#include "alloc/allocator.h"
#include "ops/builtin.h"
#include "profiler/profiler.h"
#include "runtime/request/runtime.h"

const char *tenon_version(void) { return TENON_VERSION; }

tenon_status tenon_runtime_create(const tenon_runtime_options *options, tenon_runtime **out) {
  static const tn_wiring wiring = {.gpu_driver = &tn_cuda_driver,
                                   .allocator = &tn_caching_allocator,
                                   .profiler = &tn_request_profiler,
                                   .tracer = &tn_cupti_tracer,
                                   .ops = tn_builtin_ops,
                                   .core_op_count = TN_CORE_OP_COUNT,
                                   .copy_op = &tn_copy_op,
                                   .cpu_gemm = tn_cpu_gemm};
  return tn_runtime_create(&wiring, options, out);
}

// One vectorised loop for each op and type, shared out among the threads.
#include <tgmath.h>

#include "ops/unary/unary.h"

TN_INLINE void map(tenon_dtype dtype, float (*narrow)(float), double (*wide)(double),
                   const tenon_call *call, int64_t begin, int64_t end) {
  const void *from = call->inputs[0]->data;
  void *to = call->outputs[0]->data;
  for (int64_t i = begin; i < end; i++) {
    const double x = tn_load_float(dtype, from, i);
    tn_store_float(dtype, to, i, dtype == TENON_FLOAT64 ? wide(x) : narrow((float)x));
  }
}

#define DEFINE_KERNEL(op, summary, formula)                                                      \
  static inline float op##_narrow(float x) { return formula; }                                   \
  static inline double op##_wide(double x) { return formula; }                                   \
  static void op##_range(void *context, int64_t begin, int64_t end) {                            \
    const tenon_call *call = context;                                                            \
    TN_SPECIALIZE_FLOAT(call->inputs[0]->dtype, map, op##_narrow, op##_wide, call, begin, end);  \
  }                                                                                              \
  tenon_status tn_##op##_cpu(tenon_call *call) {                                                 \
    tenon_call_parallel_for(call, tenon_tensor_count(call->inputs[0]), TN_ELEMENTS_FOR_A_THREAD, \
                            op##_range, call);                                                   \
    return TENON_OK;                                                                             \
  }

TENON_UNARY_OPS(DEFINE_KERNEL)

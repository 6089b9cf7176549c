// Goes along the output's fastest dimension, a row at a time. The usual strides have vectorised
// loops of their own.
#include <stdatomic.h>
#include <tgmath.h>

#include "ops/binary/binary.h"

typedef struct job {
  const tenon_call *call;
  tn_loop loop;
  atomic_bool has_failed;
} job;

typedef struct formula {
  float (*narrow)(float a, float b);
  double (*wide)(double a, double b);
} formula;

TN_INLINE void map_row(tenon_dtype dtype, formula f, const job *j, int64_t first, int64_t count,
                       int64_t a_step, int64_t b_step) {
  char *out = (char *)j->call->outputs[0]->data + tn_loop_offset(&j->loop, TN_OUT, first);
  const char *as = (char *)j->call->inputs[0]->data + tn_loop_offset(&j->loop, TN_A, first);
  const char *bs = (char *)j->call->inputs[1]->data + tn_loop_offset(&j->loop, TN_B, first);
  for (int64_t i = 0; i < count; i++) {
    const double a = tn_load_float(dtype, as, i * a_step), b = tn_load_float(dtype, bs, i * b_step);
    tn_store_float(dtype, out, i,
                   dtype == TENON_FLOAT64 ? f.wide(a, b) : f.narrow((float)a, (float)b));
  }
}

TN_INLINE void map(tenon_dtype dtype, formula f, const job *j, int64_t begin, int64_t end) {
  const int64_t size = (int64_t)tenon_dtype_size(dtype), length = j->loop.shape[0];
  const int64_t a_step = j->loop.strides[TN_A][0] / size, b_step = j->loop.strides[TN_B][0] / size;
  for (int64_t count; begin < end; begin += count) {
    count = tn_min(length - begin % length, end - begin);
    if (a_step == 1 && b_step == 1) {
      map_row(dtype, f, j, begin, count, 1, 1);
    } else if (a_step == 1 && b_step == 0) {
      map_row(dtype, f, j, begin, count, 1, 0);
    } else {
      map_row(dtype, f, j, begin, count, a_step, b_step);
    }
  }
}

typedef bool (*element_function)(tenon_dtype dtype, const void *a, const void *b, void *out);

// For integers and comparisons, which are mostly shapes and masks.
TN_INLINE void map_singly(element_function element, job *j, int64_t begin, int64_t end) {
  const tenon_tensor *const *in = j->call->inputs;
  const int64_t length = j->loop.shape[0];
  while (begin < end) {
    char *out = (char *)j->call->outputs[0]->data + tn_loop_offset(&j->loop, TN_OUT, begin);
    const char *a = (char *)in[0]->data + tn_loop_offset(&j->loop, TN_A, begin);
    const char *b = (char *)in[1]->data + tn_loop_offset(&j->loop, TN_B, begin);
    const int64_t count = tn_min(length - begin % length, end - begin);
    for (int64_t i = 0; i < count; i++, begin++) {
      if (!element(in[0]->dtype, a + i * j->loop.strides[TN_A][0], b + i * j->loop.strides[TN_B][0],
                   out + i * j->loop.strides[TN_OUT][0])) {
        j->has_failed = true;
      }
    }
  }
}

static tenon_status run(const tenon_call *call, tenon_range_function range) {
  job j = {call, tn_plan_loop(call->outputs[0], call->inputs[0], call->inputs[1], NULL), false};
  tenon_call_parallel_for(call, tenon_tensor_count(call->outputs[0]), TN_ELEMENTS_FOR_A_THREAD,
                          range, &j);
  TENON_REQUIRE(!j.has_failed, TN_DIVISION_BY_ZERO);
  return TENON_OK;
}

#define DEFINE_ARITHMETIC(op, summary, expression, of_integers)             \
  static inline float op##_narrow(float a, float b) { return expression; }  \
  static inline double op##_wide(double a, double b) { return expression; } \
  static void op##_range(void *context, int64_t begin, int64_t end) {       \
    job *j = context;                                                       \
    const tenon_dtype dtype = j->call->outputs[0]->dtype;                   \
    const formula f = {op##_narrow, op##_wide};                             \
    tn_is_float(dtype) ? TN_SPECIALIZE_FLOAT(dtype, map, f, j, begin, end)  \
                       : map_singly(tn_##op##_element, j, begin, end);      \
  }                                                                         \
  tenon_status tn_##op##_cpu(tenon_call *call) { return run(call, op##_range); }

#define DEFINE_SINGLY(op, ...)                                        \
  static void op##_range(void *context, int64_t begin, int64_t end) { \
    map_singly(tn_##op##_element, context, begin, end);               \
  }                                                                   \
  tenon_status tn_##op##_cpu(tenon_call *call) { return run(call, op##_range); }

TENON_BINARY_OPS(DEFINE_ARITHMETIC)
TENON_BITWISE_OPS(DEFINE_SINGLY)
TENON_COMPARISON_OPS(DEFINE_SINGLY)

// Keeps a tile of totals in double, and joins neighbours in memory into it side by side, which
// vectorises. They are terms of one output, or one term of several. Threads share out the outputs,
// so their number never changes a bit.
#include <tgmath.h>

#include "ops/reduction/reduction.h"

// Totals move to a second level every so many runs, so that rounding errors grow slowly.
enum { TILE = 64, RUNS_IN_A_BLOCK = 128 };

typedef struct job {
  const tenon_call *call;
  const tn_reduction_plan *plan;
  tn_loop outputs, terms;
} job;

typedef struct formula {
  double identity;
  double (*term)(double x);
  double (*join)(double a, double b);
  double (*finish)(double total, double count);
} formula;

TN_INLINE void join_run(tenon_dtype dtype, formula f, const char *x, int64_t step, int64_t count,
                        double *totals) {
  for (int64_t i = 0; i < count; i++)
    totals[i] = f.join(totals[i], f.term(tn_load_float(dtype, x, i * step)));
}

// Finds `width` outputs from `first`, which are neighbours. Along rows, that is one.
TN_INLINE void reduce_tile(tenon_dtype dtype, formula f, const job *j, int64_t first,
                           int64_t width) {
  const bool along = j->plan->is_along_rows;
  const int64_t length = j->terms.shape[0], stride = j->terms.strides[TN_X][0];
  const int64_t step =
      (along ? stride : j->outputs.strides[TN_X][0]) / (int64_t)tenon_dtype_size(dtype);
  const int64_t used = along ? tn_max(tn_min(length, TILE), 1) : width;
  double totals[TILE], block[TILE];
  for (int i = 0; i < used; i++) totals[i] = block[i] = f.identity;
  int runs = 0;
  for (int64_t term = 0; term < j->plan->terms; term += length) {
    const char *row = (const char *)j->call->inputs[0]->data +
                      tn_loop_offset(&j->outputs, TN_X, first) +
                      tn_loop_offset(&j->terms, TN_X, term);
    for (int64_t at = 0; at < length; at += along ? TILE : 1) {
      join_run(dtype, f, row + at * stride, step, along ? tn_min(TILE, length - at) : width, block);
      if (++runs < RUNS_IN_A_BLOCK) continue;
      for (int i = 0; i < used; i++) totals[i] = f.join(totals[i], block[i]), block[i] = f.identity;
      runs = 0;
    }
  }
  for (int i = 0; i < used; i++) totals[i] = f.join(totals[i], block[i]);
  for (int64_t i = width; i < used; i++) totals[0] = f.join(totals[0], totals[i]);
  char *y = (char *)j->call->outputs[0]->data + tn_loop_offset(&j->outputs, TN_Y, first);
  for (int i = 0; i < width; i++) {
    tn_store_float(dtype, y + i * j->outputs.strides[TN_Y][0], 0,
                   f.finish(totals[i], (double)j->plan->terms));
  }
}

TN_INLINE void reduce(tenon_dtype dtype, formula f, const job *j, int64_t begin, int64_t end) {
  const int64_t length = j->outputs.shape[0], widest = j->plan->is_along_rows ? 1 : TILE;
  for (int64_t width; begin < end; begin += width) {
    width = tn_min(tn_min(length - begin % length, end - begin), widest);
    reduce_tile(dtype, f, j, begin, width);
  }
}

static tenon_status run(tenon_call *call, tenon_range_function range) {
  if (!tn_is_float(call->inputs[0]->dtype)) return tn_reduce_integers(call);
  job j = {.call = call, .plan = call->plan};
  tn_plan_reduction_loops(call, &j.outputs, &j.terms);
  const int64_t grain = TN_ELEMENTS_FOR_A_THREAD / tn_max(j.plan->terms, 1);
  tenon_call_parallel_for(call, j.plan->outputs, tn_max(grain, j.plan->is_along_rows ? 1 : TILE),
                          range, &j);
  return TENON_OK;
}

#define DEFINE_KERNEL(op, summary, identity, term, joined, result)                       \
  static inline double op##_term(double x) { return term; }                              \
  static inline double op##_join(double a, double b) { return joined; }                  \
  static inline double op##_finish(double total, __attribute__((unused)) double count) { \
    return result;                                                                       \
  }                                                                                      \
  static void op##_range(void *context, int64_t begin, int64_t end) {                    \
    const job *j = context;                                                              \
    const formula f = {identity, op##_term, op##_join, op##_finish};                     \
    TN_SPECIALIZE_FLOAT(j->call->inputs[0]->dtype, reduce, f, j, begin, end);            \
  }                                                                                      \
  tenon_status tn_##op##_cpu(tenon_call *call) { return run(call, op##_range); }

TENON_REDUCTION_OPS(DEFINE_KERNEL)

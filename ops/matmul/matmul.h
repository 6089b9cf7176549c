// Prepared weights go to the implicit GEMM, on the CPU and on Hopper. Otherwise float32 goes to
// sgemm, and halves to cuBLAS or on the CPU to sgemm as well. Float64 and integers, which models
// rarely multiply, have a plain dot product for each element.
#ifndef TENON_OPS_MATMUL_MATMUL_H_
#define TENON_OPS_MATMUL_MATMUL_H_

#include "ops/common/floats.h"
#include "ops/common/integers.h"
#include "ops/common/loop.h"

// The operands of the loop over the output.
enum { TN_DOT_OUT, TN_DOT_A, TN_DOT_B };

typedef struct tn_dots {
  char *data[TN_LOOP_OPERANDS];
  int64_t count, k, a_step, b_step;
  double alpha;
  tenon_dtype dtype;
} tn_dots;

TN_C_LINKAGE tenon_status tn_dots_cuda(const tenon_call *call, const tn_loop *loop,
                                       const tn_dots *job);

TN_INLINE void tn_dot(const tn_dots *j, const int64_t offsets[TN_LOOP_OPERANDS]) {
  double real = 0;
  uint64_t whole = 0;
  for (int64_t i = 0; i < j->k; i++) {
    const char *a = j->data[TN_DOT_A] + offsets[TN_DOT_A] + i * j->a_step;
    const char *b = j->data[TN_DOT_B] + offsets[TN_DOT_B] + i * j->b_step;
    if (j->dtype == TENON_FLOAT64) {
      real += *(const double *)a * *(const double *)b;
    } else {
      whole += (uint64_t)tn_load_integer(j->dtype, a) * (uint64_t)tn_load_integer(j->dtype, b);
    }
  }
  char *out = j->data[TN_DOT_OUT] + offsets[TN_DOT_OUT];
  if (j->dtype == TENON_FLOAT64) {
    *(double *)out = j->alpha * real;
  } else {
    tn_store_integer(j->dtype, out, (int64_t)whole);
  }
}

#endif  // TENON_OPS_MATMUL_MATMUL_H_

// sgemm reduces any strides and batch dimensions to batched products in BLAS terms.
#ifndef TENON_OPS_SGEMM_SGEMM_H_
#define TENON_OPS_SGEMM_SGEMM_H_

#include "ops/common/op_support.h"

enum { TN_SGEMM_A, TN_SGEMM_B, TN_SGEMM_C };

TN_DECLARE_KERNELS(sgemm);

typedef tenon_status (*tn_gemm_method)(tenon_call *call, const tenon_gemm *gemm);

// Computes the call's output, handing each batched product to `method`.
TN_C_LINKAGE tenon_status tn_sgemm_with(tenon_call *call, tn_gemm_method method);

// The same for other tensors, which may be halves. `c` may be NULL.
typedef struct tn_sgemm_arguments {
  const tenon_tensor *a, *b, *c, *out;
  const tenon_sgemm_options *options;
} tn_sgemm_arguments;

TN_C_LINKAGE tenon_status tn_multiply_with(tenon_call *call, const tn_sgemm_arguments *given,
                                           tn_gemm_method method);

// The size of a matrix's rows (0) or columns (1), once transposed if asked.
static inline int64_t tn_matrix_size(const tenon_tensor *matrix, bool transposed, int which) {
  return matrix->shape[matrix->rank - 2 + (which ^ (int)transposed)];
}

#endif  // TENON_OPS_SGEMM_SGEMM_H_

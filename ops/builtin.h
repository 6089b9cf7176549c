#ifndef TENON_OPS_BUILTIN_H_
#define TENON_OPS_BUILTIN_H_

#include "tenon/kernel.h"

extern const tenon_op *const tn_builtin_ops[];  // Ends with NULL.
extern const tenon_op tn_copy_op;

enum { TN_CORE_OP_COUNT = 15 };  // The list up to relu.

tenon_status tn_cpu_gemm(const tenon_call *call, const tenon_gemm *gemm);

#endif  // TENON_OPS_BUILTIN_H_

#ifndef TENON_OPS_REDUCTION_REDUCTION_H_
#define TENON_OPS_REDUCTION_REDUCTION_H_

#include "ops/common/floats.h"
#include "ops/common/loop.h"
#include "tenon/index_ops.h"

TENON_REDUCTION_OPS(TN_DECLARE_ROW_KERNELS)

enum { TN_REDUCTION_THREADS = 256 };

// The shape function's plan.
typedef struct tn_reduction_plan {
  bool is_reduced[TENON_MAX_RANK];
  bool is_along_rows;      // The fastest dimension of x is reduced.
  int64_t outputs, terms;  // Each output has that many terms.
  // On a GPU, so many threads of a block, in so many blocks, share the terms of an output.
  int threads, splits;
  tenon_join join;  // For integers.
} tn_reduction_plan;

// The operands of the loop over outputs. The loop over an output's terms has only the first.
enum { TN_X, TN_Y };

TN_C_LINKAGE void tn_plan_reduction_loops(const tenon_call *call, tn_loop *outputs, tn_loop *terms);

TN_C_LINKAGE tenon_status tn_reduce_integers(tenon_call *call);

#endif  // TENON_OPS_REDUCTION_REDUCTION_H_

#ifndef TENON_OPS_LAYER_NORM_LAYER_NORM_H_
#define TENON_OPS_LAYER_NORM_LAYER_NORM_H_

#include "ops/common/floats.h"

// One pass over contiguous rows. All pointers but the first two may be NULL.
typedef struct tn_layer_norm {
  const void *x;
  void *y;
  const void *weight, *bias;  // Each is a row.
  void *mean, *invstd;        // Float32, or float64 if x is.
  int64_t rows, width;
  double eps;
  tenon_dtype dtype;
} tn_layer_norm;

TN_C_LINKAGE tenon_status tn_normalize_rows_cpu(const tenon_call *call, const tn_layer_norm *job);
TN_C_LINKAGE tenon_status tn_normalize_rows_cuda(const tenon_call *call, const tn_layer_norm *job);

#endif  // TENON_OPS_LAYER_NORM_LAYER_NORM_H_

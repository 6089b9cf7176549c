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

// The same in one trip through memory, on a GPU for aligned rows of a multiple of 8 elements. It
// also takes a residual of x's type and shape, a float32 weight and bias, and any narrow float type
// for y.
enum { TN_WIDEST_MIXED_ROW = 8192 };

typedef struct tn_mixed_norm {
  tn_layer_norm rows;
  const void *residual;
  tenon_dtype parameter_dtype, y_dtype;
  bool checks_range;
} tn_mixed_norm;

TN_C_LINKAGE tenon_status tn_normalize_mixed_cpu(tenon_call *call, const tn_mixed_norm *job);
TN_C_LINKAGE tenon_status tn_normalize_in_registers(const tenon_call *call,
                                                    const tn_mixed_norm *job);

// For a channels-last x [N, C, L] whose rows along L are normalised: finds the float32 `scale` and
// `shift` [N, C, 1] that do so. The optional weight and bias are float32 [C].
TN_C_LINKAGE tenon_status tn_measure_columns_cpu(tenon_call *call, const tenon_tensor *x,
                                                 const float *weight, const float *bias, double eps,
                                                 float *scale, float *shift);
TN_C_LINKAGE tenon_status tn_measure_columns_cuda(tenon_call *call, const tenon_tensor *x,
                                                  const float *weight, const float *bias,
                                                  double eps, float *scale, float *shift);

#endif  // TENON_OPS_LAYER_NORM_LAYER_NORM_H_

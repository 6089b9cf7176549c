// A convolution is unfold, sgemm, and one pass that adds the bias and the residual and applies
// relu.
#ifndef TENON_OPS_CONV2D_CONV2D_H_
#define TENON_OPS_CONV2D_CONV2D_H_

#include "ops/common/windows.h"

enum { TN_CONV_X, TN_CONV_WEIGHT, TN_CONV_BIAS, TN_CONV_RESIDUAL };

TN_DECLARE_KERNELS(conv2d);

typedef struct tn_conv_finish {
  float *y;
  const float *bias, *residual;
  int64_t count, channels, area;
  bool relu;
} tn_conv_finish;

// Writes the products, and says what is left to do. That has a count of 0 if nothing is.
TN_C_LINKAGE tenon_status tn_conv_multiply(tenon_call *call, tn_conv_finish *finish);

TN_INLINE void tn_conv_finish_one(const tn_conv_finish *f, int64_t index, int64_t channel) {
  const float sum =
      f->y[index] + (f->bias ? f->bias[channel] : 0) + (f->residual ? f->residual[index] : 0);
  f->y[index] = f->relu && sum < 0 ? 0 : sum;
}

#endif  // TENON_OPS_CONV2D_CONV2D_H_

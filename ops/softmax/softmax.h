// softmax and log_softmax share their kernels.
#ifndef TENON_OPS_SOFTMAX_SOFTMAX_H_
#define TENON_OPS_SOFTMAX_SOFTMAX_H_

#include "ops/common/floats.h"

TN_DECLARE_KERNELS(softmax);

typedef struct tn_softmax_plan {
  tn_axis axis;
  bool takes_log, nan_to_zero;
} tn_softmax_plan;

#endif  // TENON_OPS_SOFTMAX_SOFTMAX_H_

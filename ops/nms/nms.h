#ifndef TENON_OPS_NMS_NMS_H_
#define TENON_OPS_NMS_NMS_H_

#include <math.h>

#include "ops/common/op_support.h"
#include "tenon/vision_ops.h"

TN_DECLARE_KERNELS(nms);

// Whether the intersection over the union passes the threshold.
TN_INLINE bool tn_overlap(const float *a, const float *b, float threshold) {
  float shared = 1, area_a = 1, area_b = 1;
  for (int i = 0; i < 2; i++) {
    const float low = fmaxf(fminf(a[i], a[i + 2]), fminf(b[i], b[i + 2])),
                high = fminf(fmaxf(a[i], a[i + 2]), fmaxf(b[i], b[i + 2]));
    if (high <= low) return false;
    shared *= high - low;
    area_a *= fabsf(a[i + 2] - a[i]);
    area_b *= fabsf(b[i + 2] - b[i]);
  }
  return shared / (area_a + area_b - shared) > threshold;
}

#endif  // TENON_OPS_NMS_NMS_H_

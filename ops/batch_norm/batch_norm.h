// The arithmetic of batch norm, forward and backward, shared by both devices.
//
// Every case is the same three steps: sum over each channel, turn the sums into four coefficients,
// and apply out = (x - center) * x_scale + grad_y * grad_scale + offset. Inference needs no sums.
//
// Sums are of x less a pivot near the mean, and in double. The center is subtracted before anything
// is scaled. So a mean that dwarfs the spread costs no accuracy.
#ifndef TENON_OPS_BATCH_NORM_BATCH_NORM_H_
#define TENON_OPS_BATCH_NORM_BATCH_NORM_H_

#include <math.h>

#include "ops/common/floats.h"

TN_DECLARE_KERNELS(batch_norm);

// The shape functions' plan. The data is dense [outer, channels, inner].
typedef struct tn_norm_plan {
  int64_t outer, channels, inner;
  tenon_dtype dtype, parameter_dtype;
  bool backward, training;
  double eps, momentum;
} tn_norm_plan;

// The plan and the call's tensors. What is absent, or belongs to the other direction, is NULL.
typedef struct tn_norm {
  tn_norm_plan plan;
  double share, unbiasing;  // 1 / n and n / (n - 1), for a channel of n. Dividing is slow on a GPU.
  int64_t to_middle, to_last;  // From a channel's first element.
  const void *x, *grad_y, *weight, *bias;
  void *out, *running_mean, *running_var, *mean, *invstd, *grad_weight, *grad_bias;
} tn_norm;

TN_C_LINKAGE tn_norm tn_norm_of_call(const tenon_call *call);

// With no elements to sum, the outputs that hold one value for each channel are zero.
TN_C_LINKAGE tenon_status tn_norm_of_nothing(tenon_call *call);

// With d = x - pivot: the sum of d; of d * d forward, or d * grad_y backward; and of grad_y.
typedef struct tn_norm_sums {
  double deviation, product, grad;
} tn_norm_sums;

typedef struct tn_norm_coefficients {
  double center, x_scale, grad_scale, offset;
} tn_norm_coefficients;

TN_INLINE double tn_norm_parameter(const tn_norm *norm, const void *values, int64_t channel,
                                   double absent) {
  if (!values) return absent;
  return norm->plan.parameter_dtype == TENON_FLOAT64 ? ((const double *)values)[channel]
                                                     : ((const float *)values)[channel];
}

TN_INLINE void tn_norm_set(const tn_norm *norm, void *values, int64_t channel, double value) {
  if (values) tn_store_float(norm->plan.parameter_dtype, values, channel, value);
}

// Backward, the given mean. Forward, the median of three elements, which one outlier cannot spoil.
TN_INLINE double tn_norm_pivot(const tn_norm *norm, tenon_dtype dtype, int64_t channel) {
  const tn_norm_plan *plan = &norm->plan;
  if (plan->backward) return tn_norm_parameter(norm, norm->mean, channel, 0);
  const int64_t first = channel * plan->inner;
  const double a = tn_load_float(dtype, norm->x, first);
  const double b = tn_load_float(dtype, norm->x, first + norm->to_middle);
  const double c = tn_load_float(dtype, norm->x, first + norm->to_last);
  const double median = (a < b) == (b < c) ? b : (a < b) == (a < c) ? c : a;
  return isfinite(median) ? median : 0;
}

TN_INLINE double tn_inverse_root(double value) {
#ifdef __CUDA_ARCH__
  return rsqrt(value);
#else
  return 1 / sqrt(value);
#endif
}

// Also writes the channel's mean, invstd and running statistics.
TN_INLINE tn_norm_coefficients tn_norm_finish_forward(const tn_norm *norm, int64_t channel,
                                                      double pivot, tn_norm_sums sums) {
  const tn_norm_plan *plan = &norm->plan;
  // Read before anything is written, so that a GPU waits for memory once.
  const double weight = tn_norm_parameter(norm, norm->weight, channel, 1);
  const double bias = tn_norm_parameter(norm, norm->bias, channel, 0);
  const double running_mean = tn_norm_parameter(norm, norm->running_mean, channel, 0);
  const double running_var = tn_norm_parameter(norm, norm->running_var, channel, 0);

  const double shift = sums.deviation * norm->share;
  const double spread = sums.product * norm->share - shift * shift;
  const double mean = pivot + shift, variance = spread < 0 ? 0 : spread;
  const double invstd = variance == 0 && plan->eps == 0 ? 0 : tn_inverse_root(variance + plan->eps);
  const double kept = 1 - plan->momentum;
  tn_norm_set(norm, norm->mean, channel, mean);
  tn_norm_set(norm, norm->invstd, channel, invstd);
  tn_norm_set(norm, norm->running_mean, channel, kept * running_mean + plan->momentum * mean);
  tn_norm_set(norm, norm->running_var, channel,
              kept * running_var + plan->momentum * variance * norm->unbiasing);

  // What rounding took from the center goes into the offset.
  const double center = plan->parameter_dtype == TENON_FLOAT64 ? mean : (float)mean;
  const double scale = invstd * weight;
  const tn_norm_coefficients result = {center, scale, 0, bias - (pivot - center + shift) * scale};
  return result;
}

// Also writes the channel's grad_weight and grad_bias.
TN_INLINE tn_norm_coefficients tn_norm_finish_backward(const tn_norm *norm, int64_t channel,
                                                       double mean, tn_norm_sums sums) {
  const tn_norm_plan *plan = &norm->plan;
  const double invstd = tn_norm_parameter(norm, norm->invstd, channel, 0);
  const double scale = invstd * tn_norm_parameter(norm, norm->weight, channel, 1);
  // The batch's mean was rounded when it was stored. The sum of deviations gives back what it lost.
  const double last_place =
      fabs(mean) * (plan->parameter_dtype == TENON_FLOAT64 ? 0x1p-52 : 0x1p-23);
  const double shift = sums.deviation * norm->share;
  const double lost = plan->training && fabs(shift) <= last_place ? shift : 0;
  const double product = sums.product - lost * sums.grad;
  tn_norm_set(norm, norm->grad_weight, channel, product * invstd);
  tn_norm_set(norm, norm->grad_bias, channel, sums.grad);

  const double x_scale = plan->training ? -scale * invstd * invstd * product * norm->share : 0;
  const double offset = plan->training ? -scale * sums.grad * norm->share - lost * x_scale : 0;
  const tn_norm_coefficients result = {mean, x_scale, scale, offset};
  return result;
}

TN_INLINE tn_norm_coefficients tn_norm_finish(const tn_norm *norm, int64_t channel, double pivot,
                                              tn_norm_sums sums) {
  return norm->plan.backward ? tn_norm_finish_backward(norm, channel, pivot, sums)
                             : tn_norm_finish_forward(norm, channel, pivot, sums);
}

#endif  // TENON_OPS_BATCH_NORM_BATCH_NORM_H_

// Activations in float32 for the inner loops of both devices, without branches or calls.
#ifndef TENON_OPS_COMMON_ACTIVATIONS_H_
#define TENON_OPS_COMMON_ACTIVATIONS_H_

#include <math.h>

#include "ops/common/floats.h"
#include "tenon/nn_ops.h"

// 2^x, to 22 bits. A subnormal result is 0.
TN_INLINE float tn_exp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  const float above = x < -127 ? -127 : x, within = above > 128 ? 128 : above;
  const float rounded = within + 0x1.8p23F, f = within - (rounded - 0x1.8p23F);
  // A minimax fit from -1/2 to 1/2.
  const float power =
      1 + f * (0.693147182F +
               f * (0.240226477F +
                    f * (0.0555033237F +
                         f * (0.00961843692F + f * (0.00133988750F + f * 0.000153533620F)))));
  return power * tn_float_from_bits((tn_bits_of_float(rounded) + 127) << 23);
#endif
}

TN_INLINE float tn_max_or_nan(float x, float least) {
#ifdef __CUDA_ARCH__
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(least));
  return x;
#else
  return x < least ? least : x;
#endif
}

// gelu(x) = relu(x) - |x| * P(Z > |x|), in under half the instructions of erf. The polynomials are
// minimax fits to the log of that tail. They are off by 2e-8, or by 7e-7 for a result that is a
// half.
TN_INLINE float tn_gelu(float x, bool is_for_half) {
#ifdef __CUDA_ARCH__
  const float s = fminf(fabsf(x), 6);
#else
  const float s = fabsf(x) < 6 ? fabsf(x) : 6;
#endif
  const float log_tail =
      is_for_half
          ? -1.00000191F +
                s * (-1.15105212F +
                     s * (-0.459414035F +
                          s * (-0.0523432866F + s * (7.28239585e-3F + s * -5.00262075e-4F))))
          : -0.99999994F +
                s * (-1.15110695F +
                     s * (-0.459193051F +
                          s * (-0.0525464229F +
                               s * (7.14276731e-3F +
                                    s * (-2.02469411e-4F +
                                         s * (-1.5728228e-4F +
                                              s * (3.29686809e-5F + s * -2.27592227e-6F)))))));
  return tn_max_or_nan(x, 0) - s * tn_exp2(log_tail);
}

// x / 2 * (1 + tanh(u)) is x / (1 + e^-2u).
TN_INLINE float tn_gelu_tanh(float x) {
  const float slope = (float)(-2 * M_LOG2E * M_2_SQRTPI * M_SQRT1_2);
  const float divisor = 1 + tn_exp2(x * (slope + slope * 0.044715F * x * x));
#ifdef __CUDA_ARCH__
  return __fdividef(x, divisor);
#else
  return x / divisor;
#endif
}

TN_INLINE float tn_sigmoid(float x) { return 1 / (1 + tn_exp2(x * (float)-M_LOG2E)); }

// Every other activation only clamps.
TN_INLINE bool tn_is_gelu(tenon_activation activation) {
  return activation == TENON_ACTIVATION_GELU || activation == TENON_ACTIVATION_GELU_TANH;
}

TN_INLINE float tn_least_of(tenon_activation activation) {
  return activation == TENON_ACTIVATION_RELU || activation == TENON_ACTIVATION_RELU6 ? 0
                                                                                     : -INFINITY;
}

TN_INLINE float tn_most_of(tenon_activation activation) {
  return activation == TENON_ACTIVATION_RELU6 ? 6 : INFINITY;
}

// Does nothing for the activations that clamp.
static inline void tn_apply_gelu(tenon_activation activation, float *values, int64_t count) {
  for (int64_t i = 0; activation == TENON_ACTIVATION_GELU && i < count; i++)
    values[i] = tn_gelu(values[i], false);
  for (int64_t i = 0; activation == TENON_ACTIVATION_GELU_TANH && i < count; i++)
    values[i] = tn_gelu_tanh(values[i]);
}

#endif  // TENON_OPS_COMMON_ACTIVATIONS_H_

// The activations that follow a product, on a thread's floats.
#ifndef TENON_OPS_COMMON_ACTIVATIONS_CUH_
#define TENON_OPS_COMMON_ACTIVATIONS_CUH_

#include "ops/common/float_vectors.cuh"
#include "tenon/nn_ops.h"

// gelu(x) = relu(x) - |x| * P(Z > |x|), in under half the instructions of erf. The terms are a
// minimax fit to the log of that tail.
template <int N>
__device__ float tn_gelu_by_fit(float x, const float (&terms)[N]) {
  const float size = fminf(fabsf(x), 6);
  float log_tail = terms[0];
#pragma unroll
  for (int i = 1; i < N; i++) log_tail = fmaf(log_tail, size, terms[i]);
  return fmaf(-size, tn_exp2(log_tail), tn_max_or_nan(x, 0));
}

// The fits are off by 2e-8 and 7e-7, which is under the rounding of a result of type T.
template <typename T>
__device__ float tn_gelu_for(float x) {
  if (std::is_same_v<T, float>) {
    return tn_gelu_by_fit(
        x, {-2.27592227e-6F, 3.29686809e-5F, -1.5728228e-4F, -2.02469411e-4F, 7.14276731e-3F,
            -0.0525464229F, -0.459193051F, -1.15110695F, -0.99999994F});
  }
  return tn_gelu_by_fit(x, {-5.00262075e-4F, 7.28239585e-3F, -0.0523432866F, -0.459414035F,
                            -1.15105212F, -1.00000191F});
}

// x / 2 * (1 + tanh(u)) is x / (1 + e^-2u).
__device__ inline float tn_gelu_tanh(float x) {
  constexpr auto SLOPE = static_cast<float>(-2 * M_LOG2E * M_2_SQRTPI * M_SQRT1_2);
  return __fdividef(x, 1 + tn_exp2(x * fmaf(x * x, SLOPE * 0.044715F, SLOPE)));
}

template <int N>
struct tn_floats {
  float at[N];
};

// Inlined for each of a large tile's results, it would not fit the instruction cache.
template <typename T, bool HAS_TANH, int N>
__device__ __noinline__ tn_floats<N> tn_gelu_all(tn_floats<N> values) {
#pragma unroll
  for (float &x : values.at) x = HAS_TANH ? tn_gelu_tanh(x) : tn_gelu_for<T>(x);
  return values;
}

// Calls `use` with a function that activates N floats in place, for results of type T.
template <typename T, int N, typename Use>
__device__ void tn_with_activation(tenon_activation activation, Use use) {
  if (activation >= TENON_ACTIVATION_GELU) {
    use([=](float (&values)[N]) {
      auto &all = reinterpret_cast<tn_floats<N> &>(values);
      all = activation == TENON_ACTIVATION_GELU ? tn_gelu_all<T, false>(all)
                                                : tn_gelu_all<T, true>(all);
    });
  } else {
    const float least = activation == TENON_ACTIVATION_RELU ? 0 : -INFINITY;
    use([=](float (&values)[N]) {
#pragma unroll
      for (float &x : values) x = tn_max_or_nan(x, least);
    });
  }
}

#endif  // TENON_OPS_COMMON_ACTIVATIONS_CUH_

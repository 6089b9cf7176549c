// The activations that follow a product, on a thread's floats.
#ifndef TENON_OPS_COMMON_ACTIVATIONS_CUH_
#define TENON_OPS_COMMON_ACTIVATIONS_CUH_

#include "ops/common/float_vectors.cuh"

template <int N>
struct tn_floats {
  float at[N];
};

// Inlined for each of a large tile's results, it would not fit the instruction cache.
template <typename T, bool HAS_TANH, int N>
__device__ __noinline__ tn_floats<N> tn_gelu_all(tn_floats<N> values) {
#pragma unroll
  for (float &x : values.at) x = HAS_TANH ? tn_gelu_tanh(x) : tn_gelu(x, sizeof(T) == 2);
  return values;
}

// Calls `use` with a function that activates N floats in place, for results of type T.
template <typename T, int N, typename Use>
__device__ void tn_with_activation(tenon_activation activation, Use use) {
  if (tn_is_gelu(activation)) {
    use([=](float (&values)[N]) {
      auto &all = reinterpret_cast<tn_floats<N> &>(values);
      all = activation == TENON_ACTIVATION_GELU ? tn_gelu_all<T, false>(all)
                                                : tn_gelu_all<T, true>(all);
    });
  } else if (activation == TENON_ACTIVATION_RELU6) {
    use([](float (&values)[N]) {
#pragma unroll
      for (float &x : values) x = -tn_max_or_nan(-tn_max_or_nan(x, 0), -6);
    });
  } else {
    const float least = tn_least_of(activation);
    use([=](float (&values)[N]) {
#pragma unroll
      for (float &x : values) x = tn_max_or_nan(x, least);
    });
  }
}

#endif  // TENON_OPS_COMMON_ACTIVATIONS_CUH_

// Moving a few float16s, bfloat16s or floats between memory and a thread's floats.
#ifndef TENON_OPS_COMMON_FLOAT_VECTORS_CUH_
#define TENON_OPS_COMMON_FLOAT_VECTORS_CUH_

#include "ops/common/activations.h"
#include "ops/common/kernel_support.cuh"

// Yields function<T>(arguments) for the one of these types that `dtype` names.
#define TN_DISPATCH_NARROW_FLOAT(dtype, function, ...)        \
  ((dtype) == TENON_FLOAT32   ? function<float>(__VA_ARGS__)  \
   : (dtype) == TENON_FLOAT16 ? function<__half>(__VA_ARGS__) \
                              : function<__nv_bfloat16>(__VA_ARGS__))

// Two halves in a word, with `first` in the lower bits.
template <typename T>
__device__ uint32_t tn_pack_halves(float first, float second) {
  uint32_t pair;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

template <typename T>
__device__ float2 tn_unpack_halves(uint32_t pair) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half22float2(*reinterpret_cast<const __half2 *>(&pair));
  } else {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
  }
}

// These two convert the tn_vector_width<T> elements of one access.
template <typename T>
__device__ void tn_unpack_vector(uint4 vector, float *values) {
  const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 4; i++) {
    if constexpr (std::is_same_v<T, float>) {
      values[i] = __uint_as_float(words[i]);
    } else {
      const float2 pair = tn_unpack_halves<T>(words[i]);
      values[2 * i] = pair.x, values[2 * i + 1] = pair.y;
    }
  }
}

template <typename T>
__device__ uint4 tn_pack_vector(const float *values) {
  const auto word = [&](int i) {
    if constexpr (std::is_same_v<T, float>) {
      return __float_as_uint(values[i]);
    } else {
      return tn_pack_halves<T>(values[2 * i], values[2 * i + 1]);
    }
  };
  return {word(0), word(1), word(2), word(3)};
}

// For these two, N is 1, or else the memory holds whole aligned vectors.
template <typename T, int N>
__device__ void tn_load_floats(const void *from, float (&values)[N]) {
  if constexpr (N == 1) {
    values[0] = static_cast<float>(*static_cast<const T *>(from));
  } else {
#pragma unroll
    for (int i = 0; i < N / tn_vector_width<T>; i++)
      tn_unpack_vector<T>(static_cast<const uint4 *>(from)[i], &values[i * tn_vector_width<T>]);
  }
}

template <typename T, int N>
__device__ void tn_store_floats(void *to, const float (&values)[N]) {
  if constexpr (N == 1) {
    *static_cast<T *>(to) = static_cast<T>(values[0]);
  } else {
#pragma unroll
    for (int i = 0; i < N / tn_vector_width<T>; i++)
      static_cast<uint4 *>(to)[i] = tn_pack_vector<T>(&values[i * tn_vector_width<T>]);
  }
}

// NaN counts for nothing.
template <int N>
__device__ float tn_largest_magnitude(const float (&values)[N], float so_far) {
#pragma unroll
  for (const float value : values) so_far = fmaxf(so_far, fabsf(value));
  return so_far;
}

// What a kernel needs for check_range.
class tn_range_check {
 public:
  tn_range_check() = default;
  tn_range_check(const tenon_call *call, bool is_wanted) {
    if (is_wanted) reporter_ = tenon_call_fault_reporter(call, TN_OUT_OF_RANGE);
  }

  __device__ void operator()(float magnitude) const {
    if (magnitude >= TN_FLOAT16_OVERFLOW && reporter_.fault) tenon_report_fault(reporter_);
  }

 private:
  tenon_fault_reporter reporter_ = {};
};

// Over the four lanes that share a row of the tensor cores' results.
template <typename Join>
__device__ float tn_join_quad(float value, Join join) {
  value = join(value, __shfl_xor_sync(TN_ALL_LANES, value, 1));
  return join(value, __shfl_xor_sync(TN_ALL_LANES, value, 2));
}

#endif  // TENON_OPS_COMMON_FLOAT_VECTORS_CUH_

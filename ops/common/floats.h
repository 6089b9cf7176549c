// Reading and writing the four float types through double, without branches on the value.
#ifndef TENON_OPS_COMMON_FLOATS_H_
#define TENON_OPS_COMMON_FLOATS_H_

#include <string.h>

#include "ops/common/op_support.h"

TN_INLINE float tn_float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

TN_INLINE uint32_t tn_bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

TN_INLINE float tn_from_float16(uint16_t half) {
  const uint32_t magnitude = half & 0x7FFFU;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  const uint32_t subnormal = tn_bits_of_float((float)(int32_t)magnitude * 0x1p-24F);
  return tn_float_from_bits((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000U) << 16);
}

// Rounds to nearest, ties to even.
TN_INLINE uint16_t tn_to_float16(float value) {
  const uint32_t bits = tn_bits_of_float(value), magnitude = bits & 0x7FFFFFFF;
  // Adding a half leaves a float whose last place is float16's smallest step.
  const uint32_t subnormal = tn_bits_of_float(tn_float_from_bits(magnitude) + 0.5F) - (126U << 23);
  const uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  const uint32_t beyond = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
  const uint32_t rounded = magnitude >= 143U << 23  ? beyond
                           : magnitude < 113U << 23 ? subnormal
                                                    : normal;
  return (uint16_t)(rounded | (bits >> 16 & 0x8000));
}

TN_INLINE float tn_from_bfloat16(uint16_t half) { return tn_float_from_bits((uint32_t)half << 16); }

TN_INLINE uint16_t tn_to_bfloat16(float value) {
  const uint32_t bits = tn_bits_of_float(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return (uint16_t)(is_nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

TN_INLINE double tn_load_float(tenon_dtype dtype, const void *data, int64_t index) {
  switch (dtype) {
    case TENON_FLOAT16: return tn_from_float16(((const uint16_t *)data)[index]);
    case TENON_BFLOAT16: return tn_from_bfloat16(((const uint16_t *)data)[index]);
    case TENON_FLOAT32: return ((const float *)data)[index];
    default: return ((const double *)data)[index];
  }
}

TN_INLINE void tn_store_float(tenon_dtype dtype, void *data, int64_t index, double value) {
  switch (dtype) {
    case TENON_FLOAT16: ((uint16_t *)data)[index] = tn_to_float16((float)value); break;
    case TENON_BFLOAT16: ((uint16_t *)data)[index] = tn_to_bfloat16((float)value); break;
    case TENON_FLOAT32: ((float *)data)[index] = (float)value; break;
    default: ((double *)data)[index] = value; break;
  }
}

// For check_range. The message is a fault's format, and the number is the least that rounds to inf.
#define TN_OUT_OF_RANGE \
  "a value is beyond the range of float16, which ends at 65504; use the precision bf16 instead"
#define TN_FLOAT16_OVERFLOW 65520.0F

// Calls the TN_INLINE `function` with the dtype as a constant first argument.
#define TN_SPECIALIZE_FLOAT(dtype, function, ...)                    \
  ((dtype) == TENON_FLOAT32   ? function(TENON_FLOAT32, __VA_ARGS__) \
   : (dtype) == TENON_FLOAT64 ? function(TENON_FLOAT64, __VA_ARGS__) \
   : (dtype) == TENON_FLOAT16 ? function(TENON_FLOAT16, __VA_ARGS__) \
                              : function(TENON_BFLOAT16, __VA_ARGS__))

#endif  // TENON_OPS_COMMON_FLOATS_H_

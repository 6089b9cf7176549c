// Elements of any type, for the ops that order or join them exactly.
#ifndef TENON_OPS_COMMON_NUMBERS_H_
#define TENON_OPS_COMMON_NUMBERS_H_

#include <math.h>

#include "ops/common/floats.h"
#include "ops/common/integers.h"
#include "tenon/index_ops.h"

// A float is widened to a double, and an integer to 64 bits.
typedef union tn_number {
  double real;
  uint64_t bits;
} tn_number;

// tenon_dtype_size, for both devices.
TN_INLINE int64_t tn_size_of(tenon_dtype dtype) {
  return tn_is_half(dtype)        ? 2
         : dtype == TENON_FLOAT32 ? 4
         : dtype == TENON_FLOAT64 ? 8
         : dtype == TENON_BOOL    ? 1
                                  : 1 << (dtype - TENON_UINT8) % 4;
}

TN_INLINE tn_number tn_load_number(tenon_dtype dtype, const void *data, int64_t index) {
  tn_number x;
  if (tn_is_float(dtype)) {
    x.real = tn_load_float(dtype, data, index);
  } else {
    x.bits = (uint64_t)tn_load_integer(dtype, (const char *)data + index * tn_size_of(dtype));
  }
  return x;
}

TN_INLINE void tn_store_number(tenon_dtype dtype, void *data, int64_t index, tn_number x) {
  if (tn_is_float(dtype)) {
    tn_store_float(dtype, data, index, x.real);
  } else {
    tn_store_integer(dtype, (char *)data + index * tn_size_of(dtype), (int64_t)x.bits);
  }
}

// Keys are in the order of their numbers. NaN is greatest, and the two zeros are equal.
TN_INLINE uint64_t tn_order_key(tenon_dtype dtype, tn_number x) {
  const uint64_t sign = UINT64_C(1) << 63;
  if (!tn_is_float(dtype)) return dtype == TENON_UINT64 ? x.bits : x.bits ^ sign;
  return isnan(x.real) ? UINT64_MAX : x.real < 0 ? ~x.bits : x.bits | sign;
}

TN_INLINE tn_number tn_join(tenon_join join, tenon_dtype dtype, tn_number a, tn_number b) {
  const bool is_real = tn_is_float(dtype);
  if (join == TENON_JOIN_REPLACE || (is_real && isnan(b.real))) return b;
  if (join == TENON_JOIN_MAX || join == TENON_JOIN_MIN) {
    const bool rises = tn_order_key(dtype, a) < tn_order_key(dtype, b);
    return rises == (join == TENON_JOIN_MAX) && !(is_real && isnan(a.real)) ? b : a;
  }
  if (is_real) a.real = join == TENON_JOIN_ADD ? a.real + b.real : a.real * b.real;
  if (!is_real) a.bits = join == TENON_JOIN_ADD ? a.bits + b.bits : a.bits * b.bits;
  return a;
}

// A long run of terms is cut into chunks of about its square root. A thread then has few terms to
// join, and few chunks.
static inline int64_t tn_chunk_length(int64_t terms) {
  return tn_max((int64_t)sqrt((double)terms), 256);
}

#endif  // TENON_OPS_COMMON_NUMBERS_H_

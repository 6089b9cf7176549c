#ifndef TENON_OPS_BINARY_BINARY_H_
#define TENON_OPS_BINARY_BINARY_H_

#include "ops/common/floats.h"
#include "ops/common/integers.h"
#include "ops/common/loop.h"

TENON_BINARY_OPS(TN_DECLARE_ROW_KERNELS)
TENON_BITWISE_OPS(TN_DECLARE_ROW_KERNELS)
TENON_COMPARISON_OPS(TN_DECLARE_ROW_KERNELS)

// The operands of their loop. The output is dense.
enum { TN_OUT, TN_A, TN_B, TN_BINARY_OPERANDS };

#define TN_DIVISION_BY_ZERO "b has a zero, by which an integer cannot be divided"

// What an integer formula has beside its operands, whose bits are sign-extended unless unsigned.
typedef struct tn_integer_type {
  bool is_unsigned;
  bool has_divided_by_zero;
} tn_integer_type;

TN_INLINE bool tn_is_less(uint64_t a, uint64_t b, const tn_integer_type *type) {
  return type->is_unsigned ? a < b : (int64_t)a < (int64_t)b;
}

// Never traps, as the processor would for 0, and for the least integer over -1.
TN_INLINE uint64_t tn_quotient(uint64_t a, uint64_t b, tn_integer_type *type) {
  type->has_divided_by_zero |= b == 0;
  if (b == 0) return 0;
  if (type->is_unsigned) return a / b;
  return (int64_t)b == -1 ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

TN_INLINE uint64_t tn_modulo(uint64_t a, uint64_t b, tn_integer_type *type) {
  const uint64_t rest = a - b * tn_quotient(a, b, type);
  return rest && tn_is_less(rest, 0, type) != tn_is_less(b, 0, type) ? rest + b : rest;
}

// A negative power is 0, except of 1 and -1.
TN_INLINE uint64_t tn_power(uint64_t a, uint64_t b, const tn_integer_type *type) {
  if (tn_is_less(b, 0, type) && a != 1 && (int64_t)a != -1) return 0;
  uint64_t power = 1;
  for (; b; b /= 2, a *= a) power *= b % 2 ? a : 1;
  return power;
}

TN_INLINE uint64_t tn_shift_right(uint64_t a, uint64_t b, const tn_integer_type *type) {
  const uint64_t sign = tn_is_less(a, 0, type) ? UINT64_MAX : 0;
  return b < 64 ? sign ^ (sign ^ a) >> b : sign;
}

// Makes one element of the output from the two that `a` and `b` point to, whatever their type.
// Returns whether it could.
#define TN_DEFINE_INTEGER_ELEMENT(op, summary, of_floats, formula)                        \
  TN_INLINE bool tn_##op##_element(tenon_dtype dtype, const void *at_a, const void *at_b, \
                                   void *out) {                                           \
    tn_integer_type state = {dtype == TENON_UINT64, false}, *type = &state;               \
    const uint64_t a = (uint64_t)tn_load_integer(dtype, at_a),                            \
                   b = (uint64_t)tn_load_integer(dtype, at_b);                            \
    tn_store_integer(dtype, out, (int64_t)(formula));                                     \
    return !type->has_divided_by_zero;                                                    \
  }

#define TN_DEFINE_BITWISE_ELEMENT(op, summary, formula) \
  TN_DEFINE_INTEGER_ELEMENT(op, summary, 0, formula)

#define TN_DEFINE_COMPARISON_ELEMENT(op, summary, formula)                                \
  TN_INLINE bool tn_##op##_element(tenon_dtype dtype, const void *at_a, const void *at_b, \
                                   void *out) {                                           \
    if (tn_is_float(dtype)) {                                                             \
      const double a = tn_load_float(dtype, at_a, 0), b = tn_load_float(dtype, at_b, 0);  \
      *(bool *)out = formula;                                                             \
    } else if (dtype == TENON_UINT64) {                                                   \
      const uint64_t a = *(const uint64_t *)at_a, b = *(const uint64_t *)at_b;            \
      *(bool *)out = formula;                                                             \
    } else {                                                                              \
      const int64_t a = tn_load_integer(dtype, at_a), b = tn_load_integer(dtype, at_b);   \
      *(bool *)out = formula;                                                             \
    }                                                                                     \
    return true;                                                                          \
  }

TENON_BINARY_OPS(TN_DEFINE_INTEGER_ELEMENT)
TENON_BITWISE_OPS(TN_DEFINE_BITWISE_ELEMENT)
TENON_COMPARISON_OPS(TN_DEFINE_COMPARISON_ELEMENT)

#endif  // TENON_OPS_BINARY_BINARY_H_

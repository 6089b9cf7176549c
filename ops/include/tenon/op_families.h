// The unary, binary, comparison and reduction ops. An op is one row of a table here, from which its
// schema, its function tenon_NAME, its kernels and its tests follow.
//
// A formula is an expression that is valid in both C and CUDA. Halves are widened to float32 for
// it.
#ifndef TENON_OP_FAMILIES_H_
#define TENON_OP_FAMILIES_H_

#include "tenon/op.h"

#ifdef __cplusplus
extern "C" {
#endif

// clang-format off

// A constant that does not widen a formula of x.
#define TENON_LIKE_X(constant) ((__typeof__(x))(constant))

// For the float types. Name, summary, and a formula of x. The first part can also be words of a
// `pointwise` program, which the second would slow down by being there.
#define TENON_UNARY_OPS(ROW) TENON_FUSIBLE_UNARY_OPS(ROW) TENON_RARE_UNARY_OPS(ROW)

#define TENON_FUSIBLE_UNARY_OPS(ROW) \
  ROW(relu, "Replaces negative values with zero.", x < 0 ? 0 : x) \
  ROW(abs, "The magnitude.", fabs(x)) \
  ROW(neg, "-x.", -x) \
  ROW(floor, "Rounds down.", floor(x)) \
  ROW(ceil, "Rounds up.", ceil(x)) \
  ROW(round, "Rounds to the nearest whole number, and halves to the even one.", rint(x)) \
  ROW(exp, "e to the power of x.", exp(x)) \
  ROW(log, "The natural logarithm.", log(x)) \
  ROW(sigmoid, "The logistic function.", 1 / (1 + exp(-x))) \
  ROW(relu6, "relu, and no more than 6.", x < 0 ? 0 : x > 6 ? 6 : x) \
  ROW(sqrt, "The square root.", sqrt(x)) \
  ROW(tanh, "The hyperbolic tangent.", tanh(x)) \
  ROW(erf, "The error function.", erf(x)) \
  ROW(gelu, "x times the normal distribution function of x.", \
      x / 2 * (1 + erf(x * TENON_LIKE_X(M_SQRT1_2)))) \
  ROW(gelu_tanh, "gelu, approximated with tanh.", \
      x / 2 * (1 + tanh(TENON_LIKE_X(M_2_SQRTPI * M_SQRT1_2) * (x + TENON_LIKE_X(0.044715) * x * x * x))))

#define TENON_RARE_UNARY_OPS(ROW) \
  ROW(sin, "The sine.", sin(x)) \
  ROW(cos, "The cosine.", cos(x)) \
  ROW(tan, "The tangent.", tan(x)) \
  ROW(asin, "The inverse sine.", asin(x)) \
  ROW(acos, "The inverse cosine.", acos(x)) \
  ROW(atan, "The inverse tangent.", atan(x)) \
  ROW(sinh, "The hyperbolic sine.", sinh(x)) \
  ROW(cosh, "The hyperbolic cosine.", cosh(x)) \
  ROW(asinh, "The inverse hyperbolic sine.", asinh(x)) \
  ROW(acosh, "The inverse hyperbolic cosine.", acosh(x)) \
  ROW(atanh, "The inverse hyperbolic tangent.", atanh(x)) \
  ROW(expm1, "exp(x) - 1, which stays accurate near 0.", expm1(x)) \
  ROW(log1p, "log(1 + x), which stays accurate near 0.", log1p(x))

// For two inputs of any one type, whose shapes broadcast. Name, summary, a formula of floats a and
// b, and one of their 64 bits if they are integers. ops/binary/binary.h has that one's helpers.
#define TENON_BINARY_OPS(ROW) \
  ROW(add, "a + b, with broadcasting.", a + b, a + b) \
  ROW(sub, "a - b, with broadcasting.", a - b, a - b) \
  ROW(mul, "a * b, with broadcasting.", a * b, a * b) \
  ROW(div, "a / b, which for integers rounds towards zero.", a / b, tn_quotient(a, b, type)) \
  ROW(fmod, "The remainder of a / b, with the sign of a.", fmod(a, b), a - b * tn_quotient(a, b, type)) \
  ROW(remainder, "The remainder of a / b, with the sign of b.", \
      fmod(a, b) != 0 && (a < 0) != (b < 0) ? fmod(a, b) + b : fmod(a, b), tn_modulo(a, b, type)) \
  ROW(pow, "a to the power of b.", pow(a, b), tn_power(a, b, type)) \
  ROW(maximum, "The greater of a and b, or NaN if either is.", \
      a > b || isnan(a) ? a : b, tn_is_less(a, b, type) ? b : a) \
  ROW(minimum, "The lesser of a and b, or NaN if either is.", \
      a < b || isnan(a) ? a : b, tn_is_less(a, b, type) ? a : b)

// The same for bool and the integers alone. Name, summary, and a formula of their 64 bits.
#define TENON_BITWISE_OPS(ROW) \
  ROW(bitwise_and, "a & b, with broadcasting.", a & b) \
  ROW(bitwise_or, "a | b, with broadcasting.", a | b) \
  ROW(bitwise_xor, "a ^ b, with broadcasting.", a ^ b) \
  ROW(bitwise_left_shift, "a << b, with broadcasting.", b < 64 ? a << b : 0) \
  ROW(bitwise_right_shift, "a >> b, which keeps the sign.", tn_shift_right(a, b, type))

// For any one type, with a bool result. Name, summary, and a formula of a and b.
#define TENON_COMPARISON_OPS(ROW) \
  ROW(equal, "a == b, with broadcasting.", a == b) \
  ROW(not_equal, "a != b, with broadcasting.", a != b) \
  ROW(greater, "a > b, with broadcasting.", a > b) \
  ROW(less, "a < b, with broadcasting.", a < b) \
  ROW(greater_equal, "a >= b, with broadcasting.", a >= b) \
  ROW(less_equal, "a <= b, with broadcasting.", a <= b) \
  ROW(logical_and, "Whether neither a nor b is zero.", a != 0 && b != 0) \
  ROW(logical_or, "Whether either of a and b is not zero.", a != 0 || b != 0)

// For the float types. Name, summary, the total of nothing, the total of one x, a formula that
// joins totals a and b in any order, and one that gives the result from the total and the count.
// All but mean and l2_norm also take bool and the integers.
#define TENON_REDUCTION_OPS(ROW) \
  ROW(sum, "Adds up the elements along some dimensions.", 0, x, a + b, total) \
  ROW(prod, "Multiplies the elements along some dimensions.", 1, x, a * b, total) \
  ROW(amax, "The greatest element along some dimensions.", -INFINITY, x, a > b || isnan(a) ? a : b, total) \
  ROW(amin, "The least element along some dimensions.", INFINITY, x, a < b || isnan(a) ? a : b, total) \
  ROW(mean, "The mean along some dimensions.", 0, x, a + b, total / count) \
  ROW(l2_norm, "The Euclidean norm along some dimensions.", 0, x * x, a + b, sqrt(total))

// clang-format on

typedef struct tenon_reduce_options {
  size_t struct_size;
  tenon_int_list dims;  // Empty means all. A negative one counts from the end.
  bool keepdim;         // Leaves each of those with size 1, instead of dropping it.
} tenon_reduce_options;

#define TENON_REDUCE_DEFAULTS {sizeof(tenon_reduce_options), {NULL, 0}, false}

#define TENON_DECLARE_UNARY(name, ...)                                                    \
  TENON_MUST_USE tenon_status tenon_##name(tenon_request *request, const tenon_tensor *x, \
                                           tenon_tensor *y);
#define TENON_DECLARE_BINARY(name, ...)                                                   \
  TENON_MUST_USE tenon_status tenon_##name(tenon_request *request, const tenon_tensor *a, \
                                           const tenon_tensor *b, tenon_tensor *out);
#define TENON_DECLARE_REDUCTION(name, ...)                                                \
  TENON_MUST_USE tenon_status tenon_##name(tenon_request *request, const tenon_tensor *x, \
                                           const tenon_reduce_options *options, tenon_tensor *y);

TENON_UNARY_OPS(TENON_DECLARE_UNARY)
TENON_BINARY_OPS(TENON_DECLARE_BINARY)
TENON_BITWISE_OPS(TENON_DECLARE_BINARY)
TENON_COMPARISON_OPS(TENON_DECLARE_BINARY)
TENON_REDUCTION_OPS(TENON_DECLARE_REDUCTION)

#ifdef __cplusplus
}
#endif

#endif  // TENON_OP_FAMILIES_H_

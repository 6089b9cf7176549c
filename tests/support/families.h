// The names of each family's ops.
#ifndef TESTS_SUPPORT_FAMILIES_H_
#define TESTS_SUPPORT_FAMILIES_H_

#include "tenon/op_families.h"

#define NAME_OF_ROW(op, ...) #op,

inline constexpr const char *kUnaryOps[] = {TENON_UNARY_OPS(NAME_OF_ROW)};
inline constexpr const char *kBinaryOps[] = {TENON_BINARY_OPS(NAME_OF_ROW)};
inline constexpr const char *kBitwiseOps[] = {TENON_BITWISE_OPS(NAME_OF_ROW)};
inline constexpr const char *kComparisonOps[] = {TENON_COMPARISON_OPS(NAME_OF_ROW)};
inline constexpr const char *kReductionOps[] = {TENON_REDUCTION_OPS(NAME_OF_ROW)};

#endif  // TESTS_SUPPORT_FAMILIES_H_

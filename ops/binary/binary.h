#ifndef TENON_OPS_BINARY_BINARY_H_
#define TENON_OPS_BINARY_BINARY_H_

#include "ops/common/floats.h"
#include "ops/common/loop.h"

TENON_BINARY_OPS(TN_DECLARE_ROW_KERNELS)

// The operands of their loop. The output is dense.
enum { TN_OUT, TN_A, TN_B };

#endif  // TENON_OPS_BINARY_BINARY_H_

#ifndef TENON_OPS_BUILTIN_H_
#define TENON_OPS_BUILTIN_H_

#include "tenon/op.h"

extern const tenon_op *const tn_builtin_ops[];  // Ends with NULL.
extern const tenon_op tn_copy_op;

enum { TN_CORE_OP_COUNT = 15 };  // The list up to relu.

#endif  // TENON_OPS_BUILTIN_H_

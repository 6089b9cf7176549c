#ifndef TENON_OPS_FIRST_OCCURRENCE_FIRST_OCCURRENCE_H_
#define TENON_OPS_FIRST_OCCURRENCE_FIRST_OCCURRENCE_H_

#include "ops/common/op_support.h"

TN_DECLARE_KERNELS(first_occurrence);

#define TN_BAD_ID "ids has %lld, but must be 0 to %lld"

#endif  // TENON_OPS_FIRST_OCCURRENCE_FIRST_OCCURRENCE_H_

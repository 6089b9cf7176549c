// The plan is a tn_windows.
#ifndef TENON_OPS_UNFOLD_UNFOLD_H_
#define TENON_OPS_UNFOLD_UNFOLD_H_

#include "ops/common/windows.h"

TN_DECLARE_KERNELS(unfold);

// The GPU's methods for long strides. They do nothing for a shape that they do not serve.
TN_C_LINKAGE tenon_status tn_unfold_by_tiles(const tenon_call *call, bool *served);

#endif  // TENON_OPS_UNFOLD_UNFOLD_H_

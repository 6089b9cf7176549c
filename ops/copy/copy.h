// What the copy op's kernels share.
#ifndef TENON_OPS_COPY_COPY_H_
#define TENON_OPS_COPY_COPY_H_

#include "ops/common/floats.h"
#include "ops/common/integers.h"
#include "ops/common/loop.h"

TN_DECLARE_KERNELS(copy);

// The operands of its loop.
enum { TN_TO, TN_FROM };

TN_C_LINKAGE void tn_copy_on_host(const tenon_call *call, const tenon_tensor *from,
                                  const tenon_tensor *to);

// C leaves out-of-range conversions undefined. Here they stop at 64 bits' ends, and NaN gives 0.
TN_INLINE int64_t tn_truncate(double value, tenon_dtype to) {
  if (to == TENON_BOOL) return value != 0;
  if (to == TENON_UINT64 && value >= 0x1p63) return value < 0x1p64 ? (int64_t)(uint64_t)value : -1;
  if (value >= 0x1p63) return INT64_MAX;
  return value > -0x1p63 ? (int64_t)value : value < 0 ? INT64_MIN : 0;
}

TN_INLINE void tn_convert(tenon_dtype from_type, const void *from, tenon_dtype to_type, void *to) {
  const bool to_float = to_type >= TENON_FLOAT16;
  if (from_type >= TENON_FLOAT16) {
    const double value = tn_load_float(from_type, from, 0);
    if (to_float) {
      tn_store_float(to_type, to, 0, value);
    } else {
      tn_store_integer(to_type, to, tn_truncate(value, to_type));
    }
    return;
  }
  const int64_t value = tn_load_integer(from_type, from);
  const bool is_unsigned = from_type == TENON_UINT64;
  if (to_type == TENON_FLOAT64) {
    *(double *)to = is_unsigned ? (double)(uint64_t)value : (double)value;
  } else if (to_float) {  // Not through double, which would round twice.
    tn_store_float(to_type, to, 0, is_unsigned ? (float)(uint64_t)value : (float)value);
  } else {
    tn_store_integer(to_type, to, value);
  }
}

#endif  // TENON_OPS_COPY_COPY_H_

#ifndef TENON_OPS_ARANGE_ARANGE_H_
#define TENON_OPS_ARANGE_ARANGE_H_

#include "ops/common/floats.h"
#include "ops/common/integers.h"

TN_DECLARE_KERNELS(arange);

TN_INLINE void tn_arange_element(tenon_dtype dtype, size_t size, const void *start,
                                 const void *step, void *out, int64_t i) {
  if (tn_is_float(dtype)) {
    tn_store_float(dtype, out, i,
                   tn_load_float(dtype, start, 0) + (double)i * tn_load_float(dtype, step, 0));
  } else {
    const uint64_t offset = (uint64_t)i * (uint64_t)tn_load_integer(dtype, step);
    tn_store_integer(dtype, (char *)out + (size_t)i * size,
                     (int64_t)((uint64_t)tn_load_integer(dtype, start) + offset));
  }
}

#endif  // TENON_OPS_ARANGE_ARANGE_H_

// What each element type is called here and in the formats that Tenon reads.
#ifndef TENON_RUNTIME_TENSOR_DTYPE_H_
#define TENON_RUNTIME_TENSOR_DTYPE_H_

#include <dlpack/dlpack.h>

#include "tenon/tensor.h"

enum { TN_DTYPE_END = TENON_FLOAT64 + 1 };

typedef struct tn_dtype_traits {
  const char *name;
  const char *safetensors_name;
  uint8_t dlpack_code;
  uint8_t size;
} tn_dtype_traits;

extern const tn_dtype_traits tn_dtypes[TN_DTYPE_END];

static inline const tn_dtype_traits *tn_traits_of(tenon_dtype dtype) {
  return &tn_dtypes[(unsigned)dtype < TN_DTYPE_END ? dtype : 0];
}

#endif  // TENON_RUNTIME_TENSOR_DTYPE_H_

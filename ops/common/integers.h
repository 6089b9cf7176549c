// Reading and writing bool and the integer types through 64 bits.
#ifndef TENON_OPS_COMMON_INTEGERS_H_
#define TENON_OPS_COMMON_INTEGERS_H_

#include "ops/common/op_support.h"

TN_INLINE int64_t tn_load_integer(tenon_dtype dtype, const void *from) {
  switch (dtype) {
    case TENON_BOOL: return *(const uint8_t *)from != 0;
    case TENON_UINT8: return *(const uint8_t *)from;
    case TENON_UINT16: return *(const uint16_t *)from;
    case TENON_UINT32: return *(const uint32_t *)from;
    case TENON_INT8: return *(const int8_t *)from;
    case TENON_INT16: return *(const int16_t *)from;
    case TENON_INT32: return *(const int32_t *)from;
    default: return *(const int64_t *)from;
  }
}

// Keeps the low bits, as C does.
TN_INLINE void tn_store_integer(tenon_dtype dtype, void *to, int64_t value) {
  switch (dtype) {
    case TENON_BOOL: *(uint8_t *)to = value != 0; break;
    case TENON_UINT8:
    case TENON_INT8: *(uint8_t *)to = (uint8_t)value; break;
    case TENON_UINT16:
    case TENON_INT16: *(uint16_t *)to = (uint16_t)value; break;
    case TENON_UINT32:
    case TENON_INT32: *(uint32_t *)to = (uint32_t)value; break;
    default: *(int64_t *)to = value; break;
  }
}

// Copies an element of 1, 2, 4 or 8 bytes, or zeroes it if `from` is NULL.
TN_INLINE void tn_move_element(size_t size, const void *from, void *to) {
  switch (size) {
    case 1: *(uint8_t *)to = from ? *(const uint8_t *)from : 0; break;
    case 2: *(uint16_t *)to = from ? *(const uint16_t *)from : 0; break;
    case 4: *(uint32_t *)to = from ? *(const uint32_t *)from : 0; break;
    default: *(uint64_t *)to = from ? *(const uint64_t *)from : 0; break;
  }
}

#endif  // TENON_OPS_COMMON_INTEGERS_H_

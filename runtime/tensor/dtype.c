#include "runtime/tensor/dtype.h"

const tn_dtype_traits tn_dtypes[TN_DTYPE_END] = {
    [0] = {"unknown", "", 0, 0},
    [TENON_BOOL] = {"bool", "BOOL", kDLBool, 1},
    [TENON_UINT8] = {"uint8", "U8", kDLUInt, 1},
    [TENON_UINT16] = {"uint16", "U16", kDLUInt, 2},
    [TENON_UINT32] = {"uint32", "U32", kDLUInt, 4},
    [TENON_UINT64] = {"uint64", "U64", kDLUInt, 8},
    [TENON_INT8] = {"int8", "I8", kDLInt, 1},
    [TENON_INT16] = {"int16", "I16", kDLInt, 2},
    [TENON_INT32] = {"int32", "I32", kDLInt, 4},
    [TENON_INT64] = {"int64", "I64", kDLInt, 8},
    [TENON_FLOAT16] = {"float16", "F16", kDLFloat, 2},
    [TENON_BFLOAT16] = {"bfloat16", "BF16", kDLBfloat, 2},
    [TENON_FLOAT32] = {"float32", "F32", kDLFloat, 4},
    [TENON_FLOAT64] = {"float64", "F64", kDLFloat, 8},
};

size_t tenon_dtype_size(tenon_dtype dtype) { return tn_traits_of(dtype)->size; }

const char *tenon_dtype_name(tenon_dtype dtype) { return tn_traits_of(dtype)->name; }

// Small things that every op needs, in C and in CUDA.
#ifndef TENON_OPS_COMMON_OP_SUPPORT_H_
#define TENON_OPS_COMMON_OP_SUPPORT_H_

#include <assert.h>
#include <inttypes.h>

#include "tenon/kernel.h"
#include "tenon/ops.h"

#ifdef __CUDACC__
#define TN_INLINE __host__ __device__ __forceinline__
#define TN_C_LINKAGE extern "C"
#else
// Inlining is forced, so that a constant dtype argument folds away and the loop vectorises.
#define TN_INLINE static inline __attribute__((always_inline))
#define TN_C_LINKAGE
#endif

// For a tenon_op's `cuda` field, which a build without the toolkit leaves empty.
#if defined(TN_HAS_CUDA) && TN_HAS_CUDA
#define TN_CUDA_KERNEL(function) function
#else
#define TN_CUDA_KERNEL(function) NULL
#endif

#define TN_DECLARE_KERNELS(op)                               \
  TN_C_LINKAGE tenon_status tn_##op##_cpu(tenon_call *call); \
  TN_C_LINKAGE tenon_status tn_##op##_cuda(tenon_call *call)

// For a row of tenon/op_families.h.
#define TN_DECLARE_ROW_KERNELS(op, ...) TN_DECLARE_KERNELS(op);

// The grain of tenon_call_parallel_for, in elements, for a CPU kernel that does little with each.
enum { TN_ELEMENTS_FOR_A_THREAD = 1 << 16 };

#define TN_FITS_IN_PLAN(type) static_assert(sizeof(type) <= TENON_PLAN_SIZE, "plan too large")

#define TN_SHAPE_OF(tensor) tenon_format_shape((tensor)->rank, (tensor)->shape).text

TN_INLINE int64_t tn_min(int64_t a, int64_t b) { return a < b ? a : b; }
TN_INLINE int64_t tn_max(int64_t a, int64_t b) { return a > b ? a : b; }
TN_INLINE int64_t tn_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

TN_INLINE bool tn_is_float(tenon_dtype dtype) { return dtype >= TENON_FLOAT16; }
TN_INLINE bool tn_is_half(tenon_dtype dtype) {
  return dtype == TENON_FLOAT16 || dtype == TENON_BFLOAT16;
}

// The types that are computed in float32.
TN_INLINE bool tn_is_narrow_float(tenon_dtype dtype) {
  return tn_is_half(dtype) || dtype == TENON_FLOAT32;
}

static inline bool tn_is_on_gpu(const tenon_call *call) {
  return call->device->device.type == TENON_DEVICE_CUDA;
}

static inline void *tn_data_or_null(const tenon_tensor *tensor) {
  return tensor ? tensor->data : NULL;
}

// The size of the dimension that is `from_end` before the last, which is 1 if there is none.
static inline int64_t tn_size_from_end(const tenon_tensor *tensor, int from_end) {
  return from_end < tensor->rank ? tensor->shape[tensor->rank - 1 - from_end] : 1;
}

// A tensor seen as [outer, length, inner] round one dimension.
typedef struct tn_axis {
  int64_t outer, length, inner;
  int dim;
} tn_axis;

// The offset of the `row`th of a contiguous tensor's outer * inner rows along the axis.
TN_INLINE int64_t tn_row_start(const tn_axis *axis, int64_t row) {
  return row / axis->inner * axis->length * axis->inner + row % axis->inner;
}

// The options of an op whose one attribute is a dimension.
typedef struct tn_dim_options {
  size_t struct_size;
  int64_t dim;
} tn_dim_options;

// The same for an output's length.
typedef struct tn_count_options {
  size_t struct_size;
  int64_t count;
} tn_count_options;

// Checks `dim`, which may count from the end. A scalar has one dimension of length 1.
TN_C_LINKAGE tenon_status tn_find_axis(const tenon_tensor *x, int64_t dim, tn_axis *axis);

// Fails, naming the input, unless it is float16, bfloat16, float32 or float64.
TN_C_LINKAGE tenon_status tn_require_float(const tenon_call *call, int index);

// The same without float64, for an input that may be absent.
TN_C_LINKAGE tenon_status tn_require_narrow_float(const tenon_call *call, int index);

enum { TN_VECTOR_BYTES = 16 };  // A GPU thread's widest access.

// Whether the elements along `dim` are adjacent, and each run of them starts at a whole vector.
TN_C_LINKAGE bool tn_has_aligned_rows(const tenon_tensor *tensor, int dim);

TN_C_LINKAGE tenon_status tn_empty_channels_last(const tenon_call *call, tenon_dtype dtype,
                                                 int rank, const int64_t *shape, tenon_tensor *out);

// Widens `shape`, of `rank`, so that the tensor broadcasts to it, if it can. The last `skipped`
// dimensions of both are left alone. Start from a rank of 0.
TN_C_LINKAGE bool tn_broadcast_with(const tenon_tensor *tensor, int skipped, int *rank,
                                    int64_t *shape);

// Fails, naming the input, unless it is absent or broadcasts to this shape.
TN_C_LINKAGE tenon_status tn_require_broadcast(const tenon_call *call, int index, int rank,
                                               const int64_t *shape);

// Makes `*out` a float32 copy of a tensor of halves, or else another reference. `x` may be NULL.
TN_C_LINKAGE tenon_status tn_widen_halves(const tenon_call *call, const tenon_tensor *x,
                                          tenon_tensor *out);

static inline const tenon_tensor *tn_if_set(const tenon_tensor *tensor) {
  return tensor->storage ? tensor : NULL;
}

// The most scratch for an op that can work in pieces. It is to stay in a CPU's cache, and to keep a
// GPU busy.
static inline int64_t tn_piece_bytes(const tenon_call *call) {
  return call->device->device.type == TENON_DEVICE_CPU ? 4 << 20 : 128 << 20;
}

// Channels-last if the tensor lies that way, or is a slice of one that does, and is not contiguous.
TN_C_LINKAGE tenon_layout tn_natural_layout(const tenon_tensor *tensor);

// For kernels on a GPU.
TN_C_LINKAGE bool tn_has_warpgroup_mma(const tenon_call *call);

// The choices of a tenon_precision attribute.
extern const char *const tn_precision_names[];

#endif  // TENON_OPS_COMMON_OP_SUPPORT_H_

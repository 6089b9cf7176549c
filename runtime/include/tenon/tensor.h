// Tensors: small structs, held by value, over counted storage.
//
// Each tensor that Tenon fills in holds one reference to its storage and needs one
// tenon_tensor_release. Copying the struct adds no reference; tenon_tensor_retain does. A zeroed
// struct is "unset": it holds nothing, and as an op's output it asks Tenon to allocate. Functions
// other than ops overwrite their output without releasing it.
//
// A tensor may be read by many threads, released on any thread, and may outlive its request and
// its runtime. A function that fails leaves its output as it was.
#ifndef TENON_TENSOR_H_
#define TENON_TENSOR_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tenon/status.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_MAX_RANK 8

typedef enum tenon_dtype {
  TENON_BOOL = 1,
  TENON_UINT8 = 2,
  TENON_UINT16 = 3,
  TENON_UINT32 = 4,
  TENON_UINT64 = 5,
  TENON_INT8 = 6,
  TENON_INT16 = 7,
  TENON_INT32 = 8,
  TENON_INT64 = 9,
  TENON_FLOAT16 = 10,
  TENON_BFLOAT16 = 11,
  TENON_FLOAT32 = 12,
  TENON_FLOAT64 = 13,
} tenon_dtype;

// Bytes in one element, or 0 if `dtype` is none of the above.
size_t tenon_dtype_size(tenon_dtype dtype);
// A constant name such as "float32".
const char *tenon_dtype_name(tenon_dtype dtype);

typedef enum tenon_device_type {
  TENON_DEVICE_DEFAULT = 0,  // The first GPU if there is one, otherwise the CPU.
  TENON_DEVICE_CPU = 1,
  TENON_DEVICE_CUDA = 2,
} tenon_device_type;

typedef struct tenon_device {
  tenon_device_type type;
  int32_t index;  // The CUDA ordinal; 0 for the CPU.
} tenon_device;

static inline tenon_device tenon_cpu(void) {
  const tenon_device device = {TENON_DEVICE_CPU, 0};
  return device;
}

static inline tenon_device tenon_cuda(int32_t index) {
  const tenon_device device = {TENON_DEVICE_CUDA, index};
  return device;
}

typedef struct tenon_storage tenon_storage;

// Read the fields freely. Change them only through the functions below.
typedef struct tenon_tensor {
  void *data;  // The first element. May be NULL if there are no elements.
  tenon_storage *storage;
  tenon_device device;
  tenon_dtype dtype;
  int32_t rank;
  int64_t shape[TENON_MAX_RANK];
  int64_t strides[TENON_MAX_RANK];  // In elements. May be zero or negative.
} tenon_tensor;

// In C, stands for a rank and a shape: tenon_tensor_empty(r, TENON_INT32, TENON_DIMS(2, 3), &t).
#define TENON_DIMS(...) \
  (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((const int64_t[]){__VA_ARGS__})

// Memory that the caller owns and lends to a tensor.
typedef struct tenon_external_memory {
  size_t struct_size;      // sizeof(tenon_external_memory)
  void *data;              // The first element, aligned to the element's size.
  tenon_device device;     // Left zero, the CPU.
  const int64_t *strides;  // NULL for contiguous.
  // Optional. Runs exactly once, after the last reference has gone and the GPU work that Tenon
  // queued on the memory has finished. That can be inside a later Tenon call, on any thread.
  void (*deleter)(void *context);
  void *context;
} tenon_external_memory;

// Makes a tensor over the caller's memory, without copying. On failure the deleter does not run.
TENON_MUST_USE tenon_status tenon_tensor_wrap(const tenon_external_memory *memory,
                                              tenon_dtype dtype, int rank, const int64_t *shape,
                                              tenon_tensor *out);

// Returns another reference to the same elements.
TENON_MUST_USE tenon_tensor tenon_tensor_retain(const tenon_tensor *tensor);

// Drops the reference and leaves `tensor` unset. Memory that queued work still uses is reclaimed
// later; only freeing uncached or poisoned memory can wait for the GPU. Does nothing for NULL or an
// unset tensor.
void tenon_tensor_release(tenon_tensor *tensor);

// Releases a local tensor when its block is left: TENON_SCOPED tenon_tensor sum = {0};
#define TENON_SCOPED __attribute__((cleanup(tenon_tensor_release)))

// The number of elements.
int64_t tenon_tensor_count(const tenon_tensor *tensor);

// Whether the elements lie in row-major order without gaps.
bool tenon_tensor_is_contiguous(const tenon_tensor *tensor);

// Whether the tensor is host memory that Tenon pinned, which a GPU can read and write directly.
bool tenon_tensor_is_pinned(const tenon_tensor *tensor);

// Views share their source's storage and never copy. `out` may be the source itself, which then
// changes in place and keeps its one reference. A negative dim counts from the end.

// The same elements in another shape, of which one size may be -1 to infer it. Fails where the
// strides do not allow it; tenon_contiguous makes a tensor that does.
TENON_MUST_USE tenon_status tenon_tensor_reshape(const tenon_tensor *tensor, int rank,
                                                 const int64_t *shape, tenon_tensor *out);

// Dimension i of the view is dimension order[i] of `tensor`.
TENON_MUST_USE tenon_status tenon_tensor_permute(const tenon_tensor *tensor, int rank,
                                                 const int64_t *order, tenon_tensor *out);

// Indices start, start + step, ... below stop, where 0 <= start <= stop <= size and step > 0.
TENON_MUST_USE tenon_status tenon_tensor_slice(const tenon_tensor *tensor, int dim, int64_t start,
                                               int64_t stop, int64_t step, tenon_tensor *out);

// Repeats dimensions of size 1, and adds leading ones, to reach `shape`.
TENON_MUST_USE tenon_status tenon_tensor_broadcast(const tenon_tensor *tensor, int rank,
                                                   const int64_t *shape, tenon_tensor *out);

// Any layout that stays inside the storage. `offset` counts elements from `tensor->data`.
TENON_MUST_USE tenon_status tenon_tensor_as_strided(const tenon_tensor *tensor, int64_t offset,
                                                    int rank, const int64_t *shape,
                                                    const int64_t *strides, tenon_tensor *out);

// The storage's bytes from `offset` past `tensor->data`, seen with the dtype, shape and strides of
// `description`, which needs no memory of its own. They must be aligned for that dtype.
TENON_MUST_USE tenon_status tenon_tensor_view_bytes(const tenon_tensor *tensor, int64_t offset,
                                                    const tenon_tensor *description,
                                                    tenon_tensor *out);

// Whether a reshape of `from` to the shape of `to`, which has as many elements, needs no copy. In
// that case it sets the strides of `to`. Neither needs memory.
bool tenon_reshape_strides(const tenon_tensor *from, tenon_tensor *to);

typedef struct tenon_shape_text {
  char text[TENON_MAX_RANK * 22 + 4];
} tenon_shape_text;

// Spells a shape for a message: printf("%s", tenon_format_shape(x.rank, x.shape).text).
tenon_shape_text tenon_format_shape(int rank, const int64_t *shape);

#ifdef __cplusplus
}
#endif

#endif  // TENON_TENSOR_H_

// Checked arithmetic on shapes and strides, and what it says of the memory that a tensor covers.
#ifndef TENON_RUNTIME_TENSOR_GEOMETRY_H_
#define TENON_RUNTIME_TENSOR_GEOMETRY_H_

#include "runtime/tensor/dtype.h"
#include "tenon/kernel.h"

// Leaves room to round a size up, or add two, without overflow.
#define TN_MOST_BYTES (INT64_MAX / 4)

// Checks type, rank and sizes, and gives the bytes of a dense tensor.
static inline tenon_status tn_dense_bytes(tenon_dtype dtype, int rank, const int64_t *shape,
                                          size_t *bytes) {
  int64_t extent = tn_traits_of(dtype)->size;
  TENON_REQUIRE(extent > 0, "dtype %d is not a tenon_dtype", dtype);
  TENON_REQUIRE(rank >= 0 && rank <= TENON_MAX_RANK, "rank is %d, but must be 0 to %d", rank,
                TENON_MAX_RANK);
  TENON_REQUIRE(shape || rank == 0, "shape is NULL");
  bool empty = false;
  for (int i = 0; i < rank; i++) {
    TENON_REQUIRE(shape[i] >= 0, "shape %s has a negative size",
                  tenon_format_shape(rank, shape).text);
    empty |= shape[i] == 0;
    // An empty tensor's other sizes count too, since its strides are their products.
    TENON_REQUIRE(shape[i] == 0 || (!__builtin_mul_overflow(extent, shape[i], &extent) &&
                                    extent <= TN_MOST_BYTES),
                  "the size of shape %s overflows", tenon_format_shape(rank, shape).text);
  }
  *bytes = empty ? 0 : (size_t)extent;
  return TENON_OK;
}

// Sets the strides that `layout` gives the tensor's shape, which has been checked.
void tn_set_dense_strides(tenon_tensor *tensor, tenon_layout layout);

// Byte offsets from tensor->data: of the lowest element, and just past the highest.
typedef struct tn_span {
  int64_t begin, end;
} tn_span;

// Fails if the offsets overflow. An empty tensor's span is empty. Needs no storage.
tenon_status tn_measure_span(const tenon_tensor *tensor, tn_span *span);

// Each may say yes for an intricate layout where the answer is no, and never the reverse.
bool tn_may_overlap(const tenon_tensor *first, const tenon_tensor *second);
bool tn_may_overlap_itself(const tenon_tensor *tensor);

// Whether both name the same bytes, element for element.
bool tn_same_elements(const tenon_tensor *first, const tenon_tensor *second);

// Refuses what Tenon did not make, such as an unset tensor. `name` starts the message.
tenon_status tn_check_tensor(const char *name, const tenon_tensor *tensor);

static inline bool tn_same_device(tenon_device first, tenon_device second) {
  return first.type == second.type && first.index == second.index;
}

typedef struct tn_device_text {
  char text[24];
} tn_device_text;

tn_device_text tn_format_device(tenon_device device);

#endif  // TENON_RUNTIME_TENSOR_GEOMETRY_H_

#include "runtime/tensor/geometry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// The dimension that is `place`th from the fastest.
static int dimension_at(int place, int rank, tenon_layout layout) {
  if (layout == TENON_LAYOUT_CONTIGUOUS || rank < 3) return rank - 1 - place;
  if (layout == TENON_LAYOUT_HEADS_INSIDE)
    return rank - 1 - (place == 1 || place == 2 ? 3 - place : place);
  return place == 0 ? 1 : place == rank - 1 ? 0 : rank - place;
}

void tn_set_dense_strides(tenon_tensor *tensor, tenon_layout layout) {
  int64_t stride = 1;
  for (int place = 0; place < tensor->rank; place++) {
    const int dim = dimension_at(place, tensor->rank, layout);
    tensor->strides[dim] = stride;
    if (tensor->shape[dim] > 0) stride *= tensor->shape[dim];
  }
}

bool tenon_tensor_has_layout(const tenon_tensor *tensor, tenon_layout layout) {
  if (!tensor) return false;
  int64_t stride = 1;
  bool matches = true;
  for (int place = 0; place < tensor->rank; place++) {
    const int dim = dimension_at(place, tensor->rank, layout);
    if (tensor->shape[dim] == 0) return true;
    matches &= tensor->shape[dim] == 1 || tensor->strides[dim] == stride;
    stride *= tensor->shape[dim];
  }
  return matches;
}

int64_t tenon_tensor_count(const tenon_tensor *tensor) {
  if (!tensor || !tensor->storage) return 0;
  int64_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
  return count;
}

bool tenon_tensor_is_contiguous(const tenon_tensor *tensor) {
  return tenon_tensor_has_layout(tensor, TENON_LAYOUT_CONTIGUOUS);
}

tenon_status tn_measure_span(const tenon_tensor *tensor, tn_span *span) {
  *span = (tn_span){0, 0};
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->shape[i] == 0) return TENON_OK;
  }
  const int64_t element = (int64_t)tenon_dtype_size(tensor->dtype);
  span->end = element;
  for (int i = 0; i < tensor->rank; i++) {
    int64_t reach;
    int64_t *side = tensor->strides[i] < 0 ? &span->begin : &span->end;
    const bool overflows =
        __builtin_mul_overflow(tensor->strides[i], (tensor->shape[i] - 1) * element, &reach) ||
        __builtin_add_overflow(*side, reach, side) || *side > TN_MOST_BYTES ||
        *side < -TN_MOST_BYTES;
    TENON_REQUIRE(!overflows, "strides %s overflow",
                  tenon_format_shape(tensor->rank, tensor->strides).text);
  }
  return TENON_OK;
}

// The greatest common divisor of `divisor` and every step between the tensor's elements, in bytes.
static int64_t common_step(const tenon_tensor *tensor, int64_t divisor) {
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->shape[i] == 1) continue;
    int64_t step = llabs(tensor->strides[i]) * (int64_t)tenon_dtype_size(tensor->dtype);
    while (step) {
      const int64_t rest = divisor % step;
      divisor = step;
      step = rest;
    }
  }
  return divisor;
}

bool tn_may_overlap(const tenon_tensor *first, const tenon_tensor *second) {
  tn_span a, b;
  if (!tn_same_device(first->device, second->device)) return false;
  if (tn_measure_span(first, &a) != TENON_OK || tn_measure_span(second, &b) != TENON_OK)
    return true;
  if (a.begin == a.end || b.begin == b.end) return false;
  const int64_t distance = (int64_t)((uintptr_t)second->data - (uintptr_t)first->data);
  if (distance >= a.end - b.begin || distance <= a.begin - b.end) return false;
  // Interleaved tensors, such as two columns of a matrix, keep to their own part of each step.
  const int64_t step = common_step(second, common_step(first, 0));
  if (step == 0) return true;
  const int64_t phase = (distance % step + step) % step;
  return phase < (int64_t)tenon_dtype_size(first->dtype) ||
         phase + (int64_t)tenon_dtype_size(second->dtype) > step;
}

// Elements are distinct if each stride steps past all that the smaller strides reach.
bool tn_may_overlap_itself(const tenon_tensor *tensor) {
  if (tenon_tensor_is_contiguous(tensor)) return false;
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->shape[i] == 1) continue;
    int64_t reach = 0;
    for (int j = 0; j < tensor->rank; j++) {
      if (j == i || tensor->shape[j] == 1) continue;
      const int64_t stride = llabs(tensor->strides[j]);
      if (stride <= llabs(tensor->strides[i])) reach += stride * (tensor->shape[j] - 1);
    }
    if (llabs(tensor->strides[i]) <= reach) return true;
  }
  return false;
}

bool tn_same_elements(const tenon_tensor *first, const tenon_tensor *second) {
  bool same =
      first->data == second->data && first->dtype == second->dtype && first->rank == second->rank;
  for (int i = 0; same && i < first->rank; i++) {
    same = first->shape[i] == second->shape[i] &&
           (first->shape[i] == 1 || first->strides[i] == second->strides[i]);
  }
  return same;
}

tenon_status tn_check_tensor(const char *name, const tenon_tensor *tensor) {
  TENON_REQUIRE(tensor, "%s is NULL", name);
  TENON_REQUIRE(tensor->storage, "%s is unset or was released", name);
  TENON_REQUIRE(tensor->rank >= 0 && tensor->rank <= TENON_MAX_RANK &&
                    tensor->dtype >= TENON_BOOL && tensor->dtype <= TENON_FLOAT64,
                "%s is not a tensor; an output to be allocated must be zeroed", name);
  return TENON_OK;
}

tenon_shape_text tenon_format_shape(int rank, const int64_t *shape) {
  tenon_shape_text out = {"["};
  size_t length = 1;
  for (int i = 0; shape && i < rank && i < TENON_MAX_RANK; i++) {
    length += (size_t)snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64,
                               i ? ", " : "", shape[i]);
  }
  out.text[length] = ']';
  return out;
}

tn_device_text tn_format_device(tenon_device device) {
  tn_device_text out = {"cpu"};
  if (device.type != TENON_DEVICE_CPU) snprintf(out.text, sizeof out.text, "cuda:%d", device.index);
  return out;
}

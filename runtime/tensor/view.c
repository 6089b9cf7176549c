// Views: other shapes and strides over the same storage.
#include <inttypes.h>

#include "runtime/base/errors.h"
#include "runtime/device/storage.h"
#include "runtime/tensor/geometry.h"

// Hands `view` to the caller if making it went well, and otherwise says which function failed.
static tenon_status finish(const char *function, tenon_status made, const tenon_tensor *source,
                           const tenon_tensor *view, tenon_tensor *out) {
  TENON_TRY(tn_in_context(function, made));
  TENON_REQUIRE(out, "%s: out is NULL", function);
  if (out != source) tn_storage_retain(view->storage);
  *out = *view;
  return TENON_OK;
}

// Starts a contiguous view of another shape.
static tenon_status with_shape(const tenon_tensor *tensor, int rank, const int64_t *shape,
                               tenon_tensor *view) {
  size_t bytes;
  TENON_TRY(tn_check_tensor("tensor", tensor));
  TENON_TRY(tn_dense_bytes(tensor->dtype, rank, shape, &bytes));
  *view = *tensor;
  view->rank = rank;
  for (int i = 0; i < rank; i++) view->shape[i] = shape[i];
  tn_set_dense_strides(view, TENON_LAYOUT_CONTIGUOUS);
  return TENON_OK;
}

// Walks both shapes from the fastest dimension. Each new dimension must lie inside one run of old
// dimensions that step evenly into each other.
bool tenon_reshape_strides(const tenon_tensor *tensor, tenon_tensor *view) {
  tn_set_dense_strides(view, TENON_LAYOUT_CONTIGUOUS);
  for (int i = 0; i < view->rank; i++) {
    if (view->shape[i] == 0) return true;
  }
  int old = tensor->rank - 1;
  int64_t left = 1, stride = 1;  // What remains of the present run, and its next stride.
  for (int i = view->rank - 1; i >= 0; i--) {
    for (; left % view->shape[i] != 0; old--) {
      if (tensor->shape[old] == 1) continue;
      if (left == 1) stride = tensor->strides[old];
      if (tensor->strides[old] != stride * left) return false;
      left *= tensor->shape[old];
    }
    view->strides[i] = stride;
    stride *= view->shape[i];
    left /= view->shape[i];
  }
  return true;
}

static tenon_status reshape(const tenon_tensor *tensor, int rank, const int64_t *shape,
                            tenon_tensor *view) {
  int64_t sizes[TENON_MAX_RANK] = {0};
  int inferred = -1;
  for (int i = 0; shape && i < rank && i < TENON_MAX_RANK; i++) {
    if (shape[i] == -1 && inferred < 0) inferred = i;
    sizes[i] = i == inferred ? 1 : shape[i];
  }
  TENON_TRY(with_shape(tensor, rank, shape ? sizes : NULL, view));
  const int64_t count = tenon_tensor_count(tensor), known = tenon_tensor_count(view);
  TENON_REQUIRE(inferred < 0 ? known == count : known > 0 && count % known == 0,
                "shape %s does not hold the %" PRId64 " elements of %s",
                tenon_format_shape(rank, shape).text, count,
                tenon_format_shape(tensor->rank, tensor->shape).text);
  if (inferred >= 0) view->shape[inferred] = count / known;
  TENON_REQUIRE(tenon_reshape_strides(tensor, view),
                "strides %s cannot be viewed as %s; call tenon_contiguous first",
                tenon_format_shape(tensor->rank, tensor->strides).text,
                tenon_format_shape(rank, view->shape).text);
  return TENON_OK;
}

static tenon_status permute(const tenon_tensor *tensor, int rank, const int64_t *order,
                            tenon_tensor *view) {
  TENON_TRY(tn_check_tensor("tensor", tensor));
  TENON_REQUIRE(rank == tensor->rank && (order || rank == 0),
                "order must name each of the tensor's %d dimensions", tensor->rank);
  *view = *tensor;
  unsigned seen = 0;
  for (int i = 0; i < rank; i++) {
    const int64_t dim = order[i] < 0 ? order[i] + rank : order[i];
    TENON_REQUIRE(dim >= 0 && dim < rank && !(seen >> dim & 1),
                  "order %s must name each of %d dimensions once",
                  tenon_format_shape(rank, order).text, rank);
    seen |= 1U << dim;
    view->shape[i] = tensor->shape[dim];
    view->strides[i] = tensor->strides[dim];
  }
  return TENON_OK;
}

static void move_data(tenon_tensor *view, int64_t elements) {
  if (tenon_tensor_count(view) == 0) return;
  view->data = (char *)view->data + elements * (int64_t)tenon_dtype_size(view->dtype);
}

static tenon_status slice(const tenon_tensor *tensor, int dim, int64_t start, int64_t stop,
                          int64_t step, tenon_tensor *view) {
  TENON_TRY(tn_check_tensor("tensor", tensor));
  TENON_REQUIRE(dim >= -tensor->rank && dim < tensor->rank, "dim is %d, but the rank is %d", dim,
                tensor->rank);
  if (dim < 0) dim += tensor->rank;
  TENON_REQUIRE(start >= 0 && start <= stop && stop <= tensor->shape[dim] && step > 0,
                "%" PRId64 ":%" PRId64 ":%" PRId64 " must have 0 <= start <= stop <= %" PRId64
                " and a positive step",
                start, stop, step, tensor->shape[dim]);
  *view = *tensor;
  view->shape[dim] = start == stop ? 0 : (stop - start - 1) / step + 1;
  if (view->shape[dim] > 1) view->strides[dim] *= step;
  move_data(view, start * tensor->strides[dim]);
  return TENON_OK;
}

static tenon_status broadcast(const tenon_tensor *tensor, int rank, const int64_t *shape,
                              tenon_tensor *view) {
  TENON_TRY(with_shape(tensor, rank, shape, view));
  bool fits = tensor->rank <= rank;
  for (int i = 0; fits && i < rank; i++) {
    const int old = i - (rank - tensor->rank);
    const bool repeats = old < 0 || tensor->shape[old] == 1;
    fits = repeats || tensor->shape[old] == shape[i];
    view->strides[i] = repeats ? 0 : tensor->strides[old];
  }
  TENON_REQUIRE(fits, "shape %s does not broadcast to %s",
                tenon_format_shape(tensor->rank, tensor->shape).text,
                tenon_format_shape(rank, shape).text);
  return TENON_OK;
}

static tenon_status as_strided(const tenon_tensor *tensor, int64_t offset, int rank,
                               const int64_t *shape, const int64_t *strides, tenon_tensor *view) {
  TENON_TRY(with_shape(tensor, rank, shape, view));
  TENON_REQUIRE(strides || rank == 0, "strides is NULL");
  if (tenon_tensor_count(view) == 0) return TENON_OK;
  for (int i = 0; i < rank; i++) {
    if (shape[i] > 1) view->strides[i] = strides[i];
  }
  tn_span span;
  TENON_TRY(tn_measure_span(view, &span));
  const __int128 first = (__int128)((uintptr_t)tensor->data - (uintptr_t)tensor->storage->data) +
                         (__int128)offset * (int64_t)tenon_dtype_size(tensor->dtype);
  TENON_REQUIRE(first + span.begin >= 0 && first + span.end <= (__int128)tensor->storage->bytes,
                "offset %" PRId64 ", shape %s and strides %s leave the storage of %zu bytes",
                offset, tenon_format_shape(rank, shape).text,
                tenon_format_shape(rank, strides).text, tensor->storage->bytes);
  move_data(view, offset);
  return TENON_OK;
}

static tenon_status view_bytes(const tenon_tensor *tensor, int64_t offset,
                               const tenon_tensor *description, tenon_tensor *view) {
  TENON_TRY(tn_check_tensor("tensor", tensor));
  TENON_REQUIRE(description, "description is NULL");
  const int64_t size = (int64_t)tenon_dtype_size(description->dtype);
  TENON_REQUIRE(size && offset % size == 0 && (uintptr_t)tensor->data % (uintptr_t)size == 0,
                "offset %" PRId64 " is not aligned for %s", offset,
                tenon_dtype_name(description->dtype));
  tenon_tensor retyped = *tensor;
  retyped.dtype = description->dtype;
  return as_strided(&retyped, offset / size, description->rank, description->shape,
                    description->strides, view);
}

tenon_status tenon_tensor_reshape(const tenon_tensor *tensor, int rank, const int64_t *shape,
                                  tenon_tensor *out) {
  tenon_tensor view;
  return finish(__func__, reshape(tensor, rank, shape, &view), tensor, &view, out);
}

tenon_status tenon_tensor_permute(const tenon_tensor *tensor, int rank, const int64_t *order,
                                  tenon_tensor *out) {
  tenon_tensor view;
  return finish(__func__, permute(tensor, rank, order, &view), tensor, &view, out);
}

tenon_status tenon_tensor_slice(const tenon_tensor *tensor, int dim, int64_t start, int64_t stop,
                                int64_t step, tenon_tensor *out) {
  tenon_tensor view;
  return finish(__func__, slice(tensor, dim, start, stop, step, &view), tensor, &view, out);
}

tenon_status tenon_tensor_broadcast(const tenon_tensor *tensor, int rank, const int64_t *shape,
                                    tenon_tensor *out) {
  tenon_tensor view;
  return finish(__func__, broadcast(tensor, rank, shape, &view), tensor, &view, out);
}

tenon_status tenon_tensor_as_strided(const tenon_tensor *tensor, int64_t offset, int rank,
                                     const int64_t *shape, const int64_t *strides,
                                     tenon_tensor *out) {
  tenon_tensor view;
  return finish(__func__, as_strided(tensor, offset, rank, shape, strides, &view), tensor, &view,
                out);
}

tenon_status tenon_tensor_view_bytes(const tenon_tensor *tensor, int64_t offset,
                                     const tenon_tensor *description, tenon_tensor *out) {
  tenon_tensor view;
  return finish(__func__, view_bytes(tensor, offset, description, &view), tensor, &view, out);
}

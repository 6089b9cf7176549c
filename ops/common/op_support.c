#include "ops/common/op_support.h"

const char *const tn_precision_names[] = {"fp32", "ieee", "tf32", NULL};

tenon_status tn_find_axis(const tenon_tensor *x, int64_t dim, tn_axis *axis) {
  const int rank = x->rank > 0 ? x->rank : 1;
  TENON_REQUIRE(dim >= -rank && dim < rank,
                "dim is %" PRId64 ", but must be %d to %d for x of shape %s", dim, -rank, rank - 1,
                TN_SHAPE_OF(x));
  *axis = (tn_axis){1, 1, 1, (int)(dim < 0 ? dim + rank : dim)};
  for (int i = 0; i < x->rank; i++) {
    *(i < axis->dim ? &axis->outer : i > axis->dim ? &axis->inner : &axis->length) *= x->shape[i];
  }
  return TENON_OK;
}

tenon_status tn_require_float(const tenon_call *call, int index) {
  const tenon_dtype dtype = call->inputs[index]->dtype;
  TENON_REQUIRE(tn_is_float(dtype),
                "%s has dtype %s, but must be float16, bfloat16, float32 or float64",
                call->op->inputs[index].name, tenon_dtype_name(dtype));
  return TENON_OK;
}

bool tn_broadcast_with(const tenon_tensor *tensor, int skipped, int *rank, int64_t *shape) {
  const int added = (int)tn_max(tensor->rank - *rank, 0);
  *rank += added;
  for (int i = *rank - 1; i >= 0; i--) shape[i] = i < added ? 1 : shape[i - added];
  for (int i = skipped; i < *rank; i++) {
    int64_t *size = &shape[*rank - 1 - i], own = tn_size_from_end(tensor, i);
    if (*size == 1) *size = own;
    if (own != 1 && own != *size) return false;
  }
  return true;
}

tenon_status tn_require_broadcast(const tenon_call *call, int index, int rank,
                                  const int64_t *shape) {
  const tenon_tensor *x = call->inputs[index];
  for (int i = 0; x && i < x->rank; i++) {
    TENON_REQUIRE(
        i < rank && (tn_size_from_end(x, i) == 1 || tn_size_from_end(x, i) == shape[rank - 1 - i]),
        "%s has shape %s, which does not broadcast to the result's %s",
        call->op->inputs[index].name, TN_SHAPE_OF(x), tenon_format_shape(rank, shape).text);
  }
  return TENON_OK;
}

tenon_status tn_widen_halves(const tenon_call *call, const tenon_tensor *x, tenon_tensor *out) {
  if (x && tn_is_half(x->dtype)) return tenon_cast(call->request, x, TENON_FLOAT32, out);
  *out = tenon_tensor_retain(x);
  return TENON_OK;
}

tenon_layout tn_natural_layout(const tenon_tensor *tensor) {
  const bool has_adjacent_channels = tensor->rank >= 3 && tensor->shape[1] > 1 &&
                                     tensor->strides[1] == 1 &&
                                     tensor->strides[tensor->rank - 1] >= tensor->shape[1];
  return !tenon_tensor_is_contiguous(tensor) &&
                 (has_adjacent_channels ||
                  tenon_tensor_has_layout(tensor, TENON_LAYOUT_CHANNELS_LAST))
             ? TENON_LAYOUT_CHANNELS_LAST
             : TENON_LAYOUT_CONTIGUOUS;
}

tenon_status tn_require_narrow_float(const tenon_call *call, int index) {
  const tenon_tensor *x = call->inputs[index];
  TENON_REQUIRE(!x || tn_is_narrow_float(x->dtype),
                "%s has dtype %s, but must be float16, bfloat16 or float32",
                call->op->inputs[index].name, tenon_dtype_name(x->dtype));
  return TENON_OK;
}

bool tn_has_aligned_rows(const tenon_tensor *tensor, int dim) {
  const int64_t size = (int64_t)tenon_dtype_size(tensor->dtype);
  bool is_aligned = (uintptr_t)tensor->data % TN_VECTOR_BYTES == 0;
  for (int i = 0; i < tensor->rank; i++) {
    if (tensor->shape[i] == 1) continue;
    is_aligned &=
        i == dim ? tensor->strides[i] == 1 : tensor->strides[i] * size % TN_VECTOR_BYTES == 0;
  }
  return is_aligned;
}

tenon_status tn_empty_channels_last(const tenon_call *call, tenon_dtype dtype, int rank,
                                    const int64_t *shape, tenon_tensor *out) {
  TENON_TRY(tenon_tensor_empty(call->request, dtype, rank, shape, out));
  out->strides[1] = 1;
  int64_t stride = shape[1];
  for (int i = rank - 1; i > 1; stride *= shape[i--]) out->strides[i] = stride;
  return TENON_OK;
}

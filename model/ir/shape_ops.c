#include "model/ir/shape_ops.h"

#include <math.h>

tenon_status tn_check_list(const char *name, const tenon_tensor *list, int64_t most) {
  TENON_REQUIRE(!list || ((list->dtype == TENON_INT64 || list->dtype == TENON_INT32) &&
                          list->rank <= 1 && tn_count(list) <= most),
                "%s is %s%s, but must be a list of at most %" PRId64 " integers", name,
                tenon_dtype_name(list->dtype), TN_SHAPE_OF(list), most);
  return TENON_OK;
}

static int64_t clamp(int64_t value, int64_t least, int64_t most) {
  return value > most ? most : value < least ? least : value;
}

// `seen` has a bit for each axis so far.
static tenon_status find_axis(int64_t axis, int64_t rank, unsigned *seen, int *out) {
  TENON_REQUIRE(axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for rank %" PRId64,
                axis, rank);
  *out = (int)(axis < 0 ? axis + rank : axis);
  TENON_REQUIRE(!(*seen >> *out & 1), "axis %d is named twice", *out);
  *seen |= 1U << *out;
  return TENON_OK;
}

static tenon_status view_as(const tenon_tensor *x, int64_t rank, const int64_t *shape,
                            tn_shape_result *out) {
  tenon_tensor dense;
  TENON_TRY(tn_describe(x->dtype, rank, shape, &dense));
  TENON_REQUIRE(tn_count(&dense) == tn_count(x), "shape %s does not hold the elements of %s",
                TN_SHAPE_OF(&dense), TN_SHAPE_OF(x));
  out->layout = dense;
  out->needs_copy = !tenon_reshape_strides(x, &out->layout);
  if (out->needs_copy) out->layout = dense;
  return TENON_OK;
}

// With no elements, any size would do for -1. It gets the one that it would have if each 0 were 1.
static tenon_status reshape(const tenon_tensor *x, const tenon_tensor *wanted, bool allows_zero,
                            tn_shape_result *out) {
  const int rank = (int)tn_length(wanted);
  int64_t sizes[TENON_MAX_RANK] = {0}, given[TENON_MAX_RANK], whole = 1;
  int inferred = -1;
  for (int i = 0; i < rank; i++) {
    sizes[i] = given[i] = tn_item(wanted, i);
    if (sizes[i] == 0 && !allows_zero) sizes[i] = i < x->rank ? x->shape[i] : -2;
    if (sizes[i] == -1 && inferred < 0) sizes[inferred = i] = 1;
  }
  tenon_tensor known;
  bool fits = tn_describe(x->dtype, rank, sizes, &known) == TENON_OK;
  if (fits && inferred >= 0) {
    const bool ignores_zeros = tn_count(&known) == 0;
    for (int i = 0; i < x->rank; i++) whole *= ignores_zeros && x->shape[i] == 0 ? 1 : x->shape[i];
    for (int i = 0; i < rank; i++) whole /= sizes[i] ? sizes[i] : 1;
    sizes[inferred] = whole;
  }
  TENON_REQUIRE(fits && view_as(x, rank, sizes, out) == TENON_OK,
                "shape %s does not hold the elements of %s", tenon_format_shape(rank, given).text,
                TN_SHAPE_OF(x));
  return TENON_OK;
}

static tenon_status flatten(const tenon_tensor *x, int64_t axis, tn_shape_result *out) {
  TENON_REQUIRE(axis >= -x->rank && axis <= x->rank, "axis %" PRId64 " is out of range for %s",
                axis, TN_SHAPE_OF(x));
  int64_t sizes[] = {1, 1};
  for (int i = 0; i < x->rank; i++) sizes[i >= (axis < 0 ? axis + x->rank : axis)] *= x->shape[i];
  return view_as(x, 2, sizes, out);
}

static tenon_status squeeze(const tenon_tensor *x, const tenon_tensor *axes, tn_shape_result *out) {
  unsigned dropped = 0;
  for (int i = 0, axis; i < tn_length(axes); i++) {
    TENON_TRY(find_axis(tn_item(axes, i), x->rank, &dropped, &axis));
    TENON_REQUIRE(x->shape[axis] == 1, "axis %d of %s does not have size 1", axis, TN_SHAPE_OF(x));
  }
  int64_t sizes[TENON_MAX_RANK], rank = 0;
  for (int i = 0; i < x->rank; i++) {
    if (dropped ? !(dropped >> i & 1) : x->shape[i] != 1) sizes[rank++] = x->shape[i];
  }
  return view_as(x, rank, sizes, out);
}

static tenon_status unsqueeze(const tenon_tensor *x, const tenon_tensor *axes,
                              tn_shape_result *out) {
  const int64_t rank = x->rank + tn_length(axes);
  unsigned added = 0;
  for (int i = 0, axis; i < tn_length(axes); i++)
    TENON_TRY(find_axis(tn_item(axes, i), rank, &added, &axis));
  int64_t sizes[2 * TENON_MAX_RANK];
  for (int i = 0, old = 0; i < rank; i++) sizes[i] = added >> i & 1 ? 1 : x->shape[old++];
  return view_as(x, rank, sizes, out);
}

static tenon_status transpose(const tenon_tensor *x, const tenon_tensor *order,
                              tenon_tensor *view) {
  TENON_REQUIRE(!order || tn_length(order) == x->rank,
                "perm has %" PRId64 " items, but the tensor is %s", tn_length(order),
                TN_SHAPE_OF(x));
  unsigned seen = 0;
  for (int i = 0, axis; i < x->rank; i++) {
    TENON_TRY(find_axis(order ? tn_item(order, i) : x->rank - 1 - i, x->rank, &seen, &axis));
    view->shape[i] = x->shape[axis];
    view->strides[i] = x->strides[axis];
  }
  return TENON_OK;
}

static tenon_status expand(const tenon_tensor *x, const tenon_tensor *wanted, tenon_tensor *view) {
  const int length = (int)tn_length(wanted), rank = length > x->rank ? length : x->rank;
  int64_t sizes[TENON_MAX_RANK], strides[TENON_MAX_RANK] = {0};
  for (int i = 0; i < rank; i++) {
    const int old = i - (rank - x->rank), item = i - (rank - length);
    const int64_t own = old < 0 ? 1 : x->shape[old], other = item < 0 ? 1 : tn_item(wanted, item);
    TENON_REQUIRE(own == 1 || other == 1 || own == other,
                  "%s does not broadcast with a size of %" PRId64, TN_SHAPE_OF(x), other);
    sizes[i] = own == 1 ? other : own;
    if (own != 1) strides[i] = x->strides[old];
  }
  TENON_TRY(tn_describe(x->dtype, rank, sizes, view));
  memcpy(view->strides, strides, sizeof strides);
  return TENON_OK;
}

static void narrow(tn_shape_result *out, int axis, int64_t start, int64_t count, int64_t step) {
  out->layout.shape[axis] = count;
  if (count > 0) out->offset += start * out->layout.strides[axis];
  if (count > 1) out->layout.strides[axis] *= step;
}

static tenon_status slice(const tenon_tensor *const *in, tn_shape_result *out) {
  const tenon_tensor *x = in[0], *starts = in[1], *ends = in[2], *axes = in[3], *steps = in[4];
  const int64_t count = tn_length(starts);
  TENON_REQUIRE(tn_length(ends) == count && (!axes || tn_length(axes) == count) &&
                    (!steps || tn_length(steps) == count),
                "starts, ends, axes and steps differ in length");
  unsigned seen = 0;
  for (int i = 0, axis; i < count; i++) {
    TENON_TRY(find_axis(axes ? tn_item(axes, i) : i, x->rank, &seen, &axis));
    const int64_t size = x->shape[axis], step = steps ? tn_item(steps, i) : 1, back = step < 0;
    int64_t start = tn_item(starts, i), end = tn_item(ends, i);
    TENON_REQUIRE(step != 0, "a step is 0");
    start = clamp(start < 0 ? start + size : start, 0, size - back);
    end = clamp(end < 0 ? end + size : end, -back, size - back);
    const bool is_empty = size == 0 || (back ? end >= start : end <= start);
    narrow(out, axis, start, is_empty ? 0 : (end - start + (back ? 1 : -1)) / step + 1, step);
  }
  return TENON_OK;
}

// Without sizes, the parts are equal but for a smaller last one.
static tenon_status split(const tenon_tensor *x, const tenon_tensor *sizes,
                          const int64_t *parameters, tn_shape_result *out) {
  const int64_t part = parameters[1], parts = parameters[2];
  int axis;
  TENON_TRY(find_axis(parameters[0], x->rank, &(unsigned){0}, &axis));
  TENON_REQUIRE(!sizes || tn_length(sizes) == parts,
                "split has %" PRId64 " sizes for %" PRId64 " outputs", tn_length(sizes), parts);
  const int64_t whole = x->shape[axis], usual = (whole + parts - 1) / parts;
  int64_t start = 0;
  for (int64_t i = 0; i < parts; i++) {
    const int64_t size = sizes ? tn_item(sizes, i) : clamp(whole - start, 0, usual);
    TENON_REQUIRE(size >= 0 && size <= whole - start && (i < parts - 1 || size == whole - start),
                  "the sizes do not add up to that of axis %d of %s", axis, TN_SHAPE_OF(x));
    if (i == part) narrow(out, axis, start, size, 1);
    start += size;
  }
  return TENON_OK;
}

static tenon_status shape(const tenon_tensor *x, const int64_t *bounds, tn_shape_result *out) {
  const int64_t start = clamp(bounds[0] < 0 ? bounds[0] + x->rank : bounds[0], 0, x->rank);
  const int64_t count =
      clamp(bounds[1] < 0 ? bounds[1] + x->rank : bounds[1], start, x->rank) - start;
  memcpy(out->values, &x->shape[start], (size_t)count * sizeof *x->shape);
  return tn_describe(TENON_INT64, 1, &count, &out->layout);
}

// The inputs are all int64 or all float64.
static tenon_status range_length(const tenon_tensor *const *in, tn_shape_result *out) {
  long double at[3];  // Holds either exactly.
  for (int i = 0; i < 3; i++) {
    TENON_REQUIRE(tn_count(in[i]) == 1, "start, limit and delta must be scalars, but one is %s",
                  TN_SHAPE_OF(in[i]));
    at[i] = in[i]->dtype == TENON_FLOAT64 ? *(const double *)in[i]->data
                                          : (long double)tn_item(in[i], 0);
  }
  const long double steps = in[0]->dtype == TENON_FLOAT64 ? (double)(at[1] - at[0]) / (double)at[2]
                                                          : (at[1] - at[0]) / at[2];
  TENON_REQUIRE(at[2] != 0 && steps < 0x1p60, "a range from %Lg to %Lg by %Lg has no end", at[0],
                at[1], at[2]);
  out->values[0] = steps > 0 ? (int64_t)ceill(steps) : 0;
  return tn_describe(TENON_INT64, 0, NULL, &out->layout);
}

static tenon_status apply(const tn_node *node, const tenon_tensor *const *inputs,
                          tn_shape_result *out) {
  const tenon_tensor *in[5] = {0}, *x = inputs[0];
  for (int i = 0; i < node->input_count; i++) {
    in[i] = inputs[i];
    if (i > 0 && tn_is_view(node))
      TENON_TRY(tn_check_list("an argument", in[i],
                              node->shape_op == TN_SPLIT ? TENON_MAX_VARIADIC : TENON_MAX_RANK));
  }
  *out = (tn_shape_result){.layout = {.dtype = x->dtype, .rank = x->rank}};
  memcpy(out->layout.shape, x->shape, sizeof x->shape);
  memcpy(out->layout.strides, x->strides, sizeof x->strides);
  switch (node->shape_op) {
    case TN_RESHAPE: return reshape(x, in[1], node->parameters[0], out);
    case TN_FLATTEN: return flatten(x, node->parameters[0], out);
    case TN_SQUEEZE: return squeeze(x, in[1], out);
    case TN_UNSQUEEZE: return unsqueeze(x, in[1], out);
    case TN_TRANSPOSE: return transpose(x, in[1], &out->layout);
    case TN_EXPAND: return expand(x, in[1], &out->layout);
    case TN_SLICE: return slice(in, out);
    case TN_SPLIT: return split(x, in[1], node->parameters, out);
    case TN_SHAPE: return shape(x, node->parameters, out);
    default: return range_length(inputs, out);
  }
}

tenon_status tn_apply_shape_op(const tn_node *node, const tenon_tensor *const *inputs,
                               tn_shape_result *out) {
  const tenon_status status = apply(node, inputs, out);
  return status == TENON_OK ? status
                            : TENON_FAIL(status, "%s: %s", tn_op_name(node), tenon_error_message());
}

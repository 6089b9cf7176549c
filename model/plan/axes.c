// Which axes each op carries through untouched. An op that is not named here mixes them all.
#include "model/ir/shape_ops.h"
#include "model/plan/rows.h"
#include "tenon/index_ops.h"
#include "tenon/nn_ops.h"
#include "tenon/op_families.h"
#include "tenon/vision_ops.h"

#define NAME_OF_ROW(name, ...) #name,

enum { MIXED = -1 };

static bool is_axis(int64_t dim, int axis, int rank) { return dim == axis || dim == axis - rank; }

static int64_t integer_option(const tn_node *node, const void *options, const char *name) {
  const tenon_attribute *attribute = node->op->attributes;
  while (strcmp(attribute->name, name) != 0) attribute++;
  return *(const int64_t *)((const char *)options + attribute->offset);
}

// A slice or a split that keeps an axis's size keeps its elements, unless it steps backwards.
static int follow_view(const tn_node *node, const tenon_tensor *const *inputs, int axis,
                       int aligned) {
  const int rank = inputs[0]->rank;
  const tenon_tensor *in[5] = {0};
  for (int i = 0; i < node->input_count; i++) in[i] = inputs[i];
  if (node->shape_op == TN_TRANSPOSE) {
    for (int i = 0; i < tn_length(in[1]); i++) {
      if (is_axis(tn_item(in[1], i), axis, rank)) return i;
    }
    return rank - 1 - axis;
  }
  for (int i = 0; node->shape_op == TN_SLICE && i < tn_length(in[4]); i++) {
    if (tn_item(in[4], i) < 0 && is_axis(in[3] ? tn_item(in[3], i) : i, axis, rank)) return MIXED;
  }
  return node->shape_op == TN_SLICE || node->shape_op == TN_SPLIT || node->shape_op == TN_EXPAND
             ? aligned
             : MIXED;
}

static int follow_product(const tenon_tensor *const *inputs, int input, int axis, int aligned) {
  const int rank = inputs[input]->rank;
  if (inputs[TN_X]->rank == 1 || (input == TN_X && axis == rank - 1) ||
      (input == TN_WEIGHT && axis >= rank - 2))
    return MIXED;
  return aligned + (input == TN_X && inputs[TN_WEIGHT]->rank == 1);
}

static int follow_reduction(const tenon_reduce_options *options, int axis, int rank) {
  int kept = options->dims.count ? axis : MIXED;
  for (int i = 0; i < options->dims.count; i++) {
    const int64_t dim =
        options->dims.items[i] < 0 ? options->dims.items[i] + rank : options->dims.items[i];
    if (dim == axis) return MIXED;
    kept -= dim < axis && !options->keepdim;
  }
  return kept;
}

static int follow_pad(const tenon_pad_options *options, int axis, int rank) {
  for (int i = 0, count = (int)options->pads.count / 2; i < count; i++) {
    if (is_axis(options->dims.count ? options->dims.items[i] : i, axis, rank) &&
        (options->pads.items[i] || options->pads.items[count + i]))
      return MIXED;
  }
  return axis;
}

// A size that is given is the result's, so it is kept if it is the input's.
static int follow_resize(const tenon_resize_options *options, const tenon_tensor *x, int axis) {
  if (options->coordinates == TENON_CROP_AND_RESIZE || options->aspect) return MIXED;
  for (int i = 0; i < options->sizes.count + options->scales.count; i++) {
    if (is_axis(options->dims.count ? options->dims.items[i] : i, axis, x->rank) &&
        (options->sizes.count ? options->sizes.items[i] != x->shape[axis]
                              : options->scales.items[i] != 1))
      return MIXED;
  }
  return axis;
}

int tn_follow_axis(const tn_node *node, const void *options, const tenon_tensor *const *inputs,
                   int input, int axis, int output_rank) {
  const int rank = inputs[input]->rank,
            aligned = axis + output_rank - rank;  // As broadcasting has it.
  if (!node->op) return follow_view(node, inputs, axis, aligned);
  if (tn_is_elementwise(node) || TN_IS_CALL_AMONG(node, "pointwise", "copy", "tile") ||
      (tn_is_call_of(node, "conv") && input == TN_RESIDUAL))
    return aligned;
  if (TN_IS_CALL_AMONG(node, "conv", "max_pool", "avg_pool", "col2im") ||
      (tn_is_call_of(node, "batch_norm") && !((const tenon_batch_norm_options *)options)->training))
    return input == 0 && axis == 0 ? 0 : MIXED;
  if (tn_is_call_of(node, "matmul")) return follow_product(inputs, input, axis, aligned);
  if (tn_is_call_of(node, "attention")) return axis < rank - 2 ? aligned : MIXED;
  if (tn_is_call_of(node, "gather_nd"))
    return axis < (input == 1 ? rank - 1 : integer_option(node, options, "batch_dims")) ? axis
                                                                                        : MIXED;
  if (tn_is_call_of(node, "resize")) return follow_resize(options, inputs[0], axis);
  if (tn_is_call_of(node, "pad")) return input == 0 ? follow_pad(options, axis, rank) : MIXED;
  if (TN_IS_CALL_AMONG(node, TENON_REDUCTION_OPS(NAME_OF_ROW) NULL))
    return follow_reduction(options, axis, rank);
  if (!TN_IS_CALL_AMONG(node, "softmax", "log_softmax", "concat", "layer_norm", "gather", "argmax",
                        "topk", "cumsum", "cumprod"))
    return MIXED;

  const int given = (int)integer_option(node, options, "dim"),
            dim = given < 0 ? given + inputs[0]->rank : given;
  if (tn_is_call_of(node, "layer_norm")) return aligned < dim ? aligned : MIXED;
  if (tn_is_call_of(node, "gather") && input == 1) return dim + axis;
  return axis < dim ? axis : axis > dim ? aligned : MIXED;
}

#include "model/ir/infer.h"

#include "model/ir/evaluate.h"
#include "tenon/nn_ops.h"

enum { UNKNOWN = -1 };

static int rank_of(const tn_node *node, int input) { return node->inputs[input]->rank; }

// Of the list that is an input.
static int length_of(const tn_node *node, int input) {
  const tn_value *list = input < node->input_count ? node->inputs[input] : NULL;
  if (!list || !list->shape || list->rank > 1) return UNKNOWN;
  return list->rank == 0 ? 1 : list->shape[0] <= TENON_MAX_RANK ? (int)list->shape[0] : UNKNOWN;
}

static int if_known(int first, int second, int result) {
  return first < 0 || second < 0 ? UNKNOWN : result;
}
static int greater(int a, int b) { return if_known(a, b, a > b ? a : b); }

static int rank_of_shape_op(const tn_node *node) {
  const int rank = rank_of(node, 0), length = length_of(node, 1);
  switch (node->shape_op) {
    case TN_RESHAPE: return length;
    case TN_FLATTEN: return 2;
    case TN_SQUEEZE: return if_known(rank, length - 1, rank - length);
    case TN_UNSQUEEZE: return if_known(rank, length, rank + length);
    case TN_TRANSPOSE: return node->input_count > 1 ? length : rank;
    case TN_EXPAND: return greater(rank, length);
    case TN_SHAPE: return 1;
    case TN_RANGE_LENGTH: return 0;
    default: return rank;
  }
}

#define NAME_OF_ROW(op, ...) #op,

// After broadcasting with the inputs from `first` on.
static int widened(const tn_node *node, int rank, int first) {
  for (int i = first; i < node->input_count; i++)
    rank = node->inputs[i] ? greater(rank, rank_of(node, i)) : rank;
  return rank;
}

static int rank_of_call(const tn_node *node, int output) {
  const int rank = rank_of(node, 0);
  if (TN_IS_CALL_AMONG(node, TENON_REDUCTION_OPS(NAME_OF_ROW) NULL)) {
    const int length = node->input_count > 1 ? length_of(node, 1) : 0;
    if (((const tenon_reduce_options *)node->options)->keepdim) return rank;
    return length == 0 || rank == 0 ? 0 : if_known(rank, length, rank - length);
  }
  if (tn_is_elementwise(node) || TN_IS_CALL_AMONG(node, "pointwise", "attention", "layer_norm"))
    return output == 0 ? widened(node, rank, 1) : rank;
  if (tn_is_call_of(node, "matmul")) {
    const int other = rank_of(node, 1);
    return widened(
        node,
        rank == 1 || other == 1 ? if_known(rank, other, rank + other - 2) : greater(rank, other),
        TN_RESIDUAL);
  }
  if (tn_is_call_of(node, "gather"))
    return if_known(rank, rank_of(node, 1), rank + rank_of(node, 1) - 1);
  if (tn_is_call_of(node, "conv")) return widened(node, rank_of(node, 1), TN_RESIDUAL);
  if (TN_IS_CALL_AMONG(node, "arange", "first_occurrence")) return 1;
  if (TN_IS_CALL_AMONG(node, "argmax", "nms")) return if_known(rank, rank - 1, rank - 1);
  if (tn_is_call_of(node, "col2im")) return if_known(0, length_of(node, 1), 2 + length_of(node, 1));
  const bool keeps_rank = TN_IS_CALL_AMONG(node, "copy", "softmax", "log_softmax", "batch_norm",
                                           "max_pool", "avg_pool", "concat", "pad", "tile",
                                           "resize", "scatter_nd", "topk", "cumsum", "cumprod");
  return keeps_rank ? rank : UNKNOWN;
}

static tenon_dtype dtype_of(const tn_node *node, int output) {
  const tenon_dtype first = node->inputs[0]->dtype;
  if (!node->op) return tn_is_view(node) ? first : TENON_INT64;
  if (tn_is_call_of(node, "layer_norm") && output > 0)
    return first == TENON_FLOAT64 || !first ? first : TENON_FLOAT32;
  if (output > 0 || tn_is_call_of(node, "argmax")) return TENON_INT64;
  if (TN_IS_CALL_AMONG(node, TENON_COMPARISON_OPS(NAME_OF_ROW) "nms")) return TENON_BOOL;
  if (tn_is_call_of(node, "where")) return node->inputs[1]->dtype;
  tenon_dtype wanted = 0;
  if (tn_is_call_of(node, "pointwise"))
    wanted = ((const tenon_pointwise_options *)node->options)->dtype;
  if (tn_is_call_of(node, "layer_norm"))
    wanted = ((const tenon_layer_norm_options *)node->options)->dtype;
  if (tn_is_call_of(node, "copy"))
    memcpy(&wanted, (const char *)node->options + node->op->attributes[0].offset, sizeof wanted);
  return wanted ? wanted : first;
}

static tenon_status take_description(tn_graph *graph, tn_value *value,
                                     const tenon_tensor *described) {
  if (!described->dtype) return TENON_OK;
  value->dtype = described->dtype;
  value->rank = described->rank;
  if (value->shape || tn_depends_on_data(described)) return TENON_OK;
  value->shape =
      tn_region_copy(&graph->region, described->shape, (size_t)value->rank * sizeof *value->shape);
  return value->shape ? TENON_OK : TENON_OUT_OF_MEMORY;
}

tenon_status tn_make_constant(tn_graph *graph, tn_value *value, tenon_tensor *tensor) {
  value->constant = tn_region_copy(&graph->region, tensor, sizeof *tensor);
  if (value->constant) return take_description(graph, value, tensor);
  tenon_tensor_release(tensor);
  return TENON_OUT_OF_MEMORY;
}

static tenon_status infer_by_rule(tn_graph *graph, tn_node *node) {
  for (int i = 0; i < node->output_count && !node->is_opaque; i++) {
    tn_value *output = node->outputs[i];
    const int rank = node->op ? rank_of_call(node, i) : rank_of_shape_op(node);
    output->dtype = dtype_of(node, i);
    if (rank >= 0 && rank <= TENON_MAX_RANK) output->rank = rank;
  }
  if (node->shape_op != TN_SHAPE || rank_of(node, 0) < 0) return TENON_OK;
  // How many sizes there are does not depend on what they are.
  const tenon_tensor any = {.rank = rank_of(node, 0)};
  tenon_tensor sizes;
  TENON_TRY(tn_infer_outputs(NULL, node, NULL, (const tenon_tensor *[]){&any}, &sizes));
  return take_description(graph, node->outputs[0], &sizes);
}

static bool is_fixed(const tn_node *node) {
  for (int i = 0; i < node->input_count; i++) {
    const tn_value *input = node->inputs[i];
    if (input && !input->constant && (!input->shape || i >= node->first_host_input)) return false;
  }
  return !node->is_opaque;
}

static tenon_status infer_exactly(tn_graph *graph, tn_region *scratch, tn_node *node,
                                  tn_fold_policy policy, void *context) {
  const tenon_tensor **inputs = TN_NEW(scratch, const tenon_tensor *, node->input_count);
  tenon_tensor *described = TN_NEW(scratch, tenon_tensor, node->input_count),
               outputs[TENON_MAX_OUTPUTS];
  TN_TRY_MEMORY(inputs && described);
  bool is_known = true;
  for (int i = 0; i < node->input_count; i++) {
    const tn_value *input = node->inputs[i];
    if (!input) continue;
    inputs[i] = input->constant ? input->constant : &described[i];
    if (input->constant) continue;
    is_known = is_known && tn_reads_only_shape(node);
    TENON_TRY(tn_describe(input->dtype, input->rank, input->shape, &described[i]));
  }
  const void *options;
  TENON_TRY(tn_bind_options(scratch, node, inputs, &options));
  TENON_TRY(tn_infer_outputs(graph->host, node, options, inputs, outputs));
  for (int i = 0; i < node->output_count; i++) {
    is_known = is_known && outputs[i].dtype && !tn_depends_on_data(&outputs[i]);
    TENON_TRY(take_description(graph, node->outputs[i], &outputs[i]));
  }
  if (!is_known || !policy(context, node, outputs)) return TENON_OK;
  tenon_status status = tn_evaluate(graph->host, node, options, inputs, outputs);
  for (int i = 0, count = status == TENON_OK ? node->output_count : 0; i < count; i++) {
    if (tn_make_constant(graph, node->outputs[i], &outputs[i]) != TENON_OK)
      status = TENON_OUT_OF_MEMORY;
  }
  return status;
}

tenon_status tn_infer_node(tn_graph *graph, tn_node *node, tn_fold_policy policy, void *context) {
  if (!is_fixed(node)) return infer_by_rule(graph, node);
  tn_region scratch = {0};
  const tenon_status status = infer_exactly(graph, &scratch, node, policy, context);
  tn_region_free(&scratch);
  return status;
}

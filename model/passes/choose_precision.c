// With a precision of fp16 or bf16, a float32 node that gains by it becomes one on halves, between
// casts. A cast down that follows a cast up cancels it, so halves flow from one such node to the
// next.
//
// Elementwise ops, softmax and masks stay in float32. Whatever writes a float16 checks its range.
#include "model/ir/shape_ops.h"
#include "model/passes/rewrite.h"
#include "tenon/host.h"
#include "tenon/nn_ops.h"

typedef struct narrowing {
  tenon_dtype half;
  tn_value **narrowed;  // By the id of a value that was there before this pass.
  int old_values;
  int64_t *changes;
} narrowing;

static bool checks_range(const narrowing *n) { return n->half == TENON_FLOAT16; }

static tn_value *cast(tn_graph *graph, tn_value *x, tenon_dtype dtype) {
  const tenon_pointwise_options options = {sizeof options, "a", {0}, dtype, dtype == TENON_FLOAT16};
  return TN_CALL(graph, "pointwise", .inputs = TN_VALUES(x), .options = &options,
                 .folds_any_size = !x->producer);
}

// The halves that a value was cast up from, or NULL.
static tn_value *halves_of(const tn_value *x) {
  return x && tn_is_call_of(x->producer, "pointwise") ? x->producer->inputs[0] : NULL;
}

static tn_value *narrow(tn_graph *graph, narrowing *n, tn_value *x) {
  if (!x || halves_of(x)) return halves_of(x);
  if (x->id >= n->old_values) return cast(graph, x, n->half);
  if (!n->narrowed[x->id]) n->narrowed[x->id] = cast(graph, x, n->half);
  return n->narrowed[x->id];
}

static bool has_narrow_input(const tn_node *node) {
  bool has = false;
  for (int i = 0; i < node->first_host_input; i++) has |= halves_of(node->inputs[i]) != NULL;
  return has;
}

// A product without weights follows its inputs. So one of positions and frequencies stays exact.
static bool gains(const tn_node *node) {
  if (TN_IS_CALL_AMONG(node, "conv", "attention")) return true;
  if (tn_is_call_of(node, "matmul") && node->inputs[TN_WEIGHT]->constant) return true;
  return has_narrow_input(node) &&
         TN_IS_CALL_AMONG(node, "matmul", "max_pool", "avg_pool", "mean", "concat", "gather");
}

static tn_value *call_on_halves(tn_graph *graph, narrowing *n, const tn_node *node) {
  tn_value **inputs = TN_NEW(&graph->region, tn_value *, node->input_count);
  if (!inputs) return tn_fail_graph(graph, TENON_OUT_OF_MEMORY);
  for (int i = 0; i < node->input_count; i++) {
    tn_value *x = node->inputs[i];
    const bool is_mask = tn_is_call_of(node, "attention") && i == 3;
    inputs[i] = x && x->dtype == TENON_FLOAT32 && !is_mask ? narrow(graph, n, x) : x;
  }
  tenon_any_options options;
  memcpy(&options, node->options, *(const size_t *)node->options);
  if (tn_is_call_of(node, "matmul"))
    ((tenon_matmul_options *)&options)->epilogue.check_range = checks_range(n);
  if (tn_is_call_of(node, "conv"))
    ((tenon_conv_options *)&options)->epilogue.check_range = checks_range(n);
  return tn_add_like(graph, node, inputs, &options)[0];
}

static bool is_output(const tn_graph *graph, const tn_value *value) {
  bool is = false;
  for (int i = 0; i < graph->outputs.count; i++) is |= graph->outputs.items[i].value == value;
  return is;
}

// It reads either type, and keeps its float32 weights.
static tn_value *normalize(tn_graph *graph, const narrowing *n, const tn_node *node) {
  tenon_layer_norm_options options = *(const tenon_layer_norm_options *)node->options;
  tn_value *inputs[] = {node->inputs[TN_X], tn_input(node, TN_WEIGHT), tn_input(node, TN_BIAS),
                        tn_input(node, TN_RESIDUAL)};
  for (int i = TN_X; i <= TN_RESIDUAL; i++)
    inputs[i] = halves_of(inputs[i]) ? halves_of(inputs[i]) : inputs[i];
  options.dtype = is_output(graph, node->outputs[0]) ? TENON_FLOAT32 : n->half;
  options.check_range = checks_range(n);
  return tn_add_like(graph, node, inputs, &options)[0];
}

static tn_value *view_halves(tn_graph *graph, const tn_node *node) {
  tn_value *inputs[5] = {halves_of(node->inputs[0])};
  for (int i = 1; i < node->input_count; i++) inputs[i] = node->inputs[i];
  return tn_add_shape_op(graph, node->shape_op, (tn_values){inputs, node->input_count},
                         (tenon_int_list){node->parameters, TN_MOST_PARAMETERS});
}

static bool has_known_types(const tn_node *node) {
  bool is_known = node->output_count == 1 && node->outputs[0]->dtype == TENON_FLOAT32;
  for (int i = 0; i < node->input_count; i++)
    is_known &= !node->inputs[i] || node->inputs[i]->dtype;
  return is_known;
}

static tenon_status use_halves(tn_graph *graph, tn_node *node, void *context) {
  narrowing *n = context;
  if (!node->op && halves_of(node->inputs[0]) && tn_reads_only_shape(node))
    return tn_change(graph, node, view_halves(graph, node), n->changes);
  if (!has_known_types(node)) return TENON_OK;
  tn_value *result = tn_is_view(node) && halves_of(node->inputs[0]) ? view_halves(graph, node)
                     : tn_is_call_of(node, "layer_norm")            ? normalize(graph, n, node)
                     : gains(node)                                  ? call_on_halves(graph, n, node)
                                                                    : NULL;
  return tn_change(graph, node,
                   result && result->dtype == n->half ? cast(graph, result, TENON_FLOAT32) : result,
                   n->changes);
}

static tenon_status use_tf32(tn_graph *graph, tn_node *node, void *changes) {
  (void)graph;
  tenon_precision *precision =
      tn_is_call_of(node, "matmul") ? &((tenon_matmul_options *)node->options)->precision
      : tn_is_call_of(node, "conv") ? &((tenon_conv_options *)node->options)->precision
                                    : NULL;
  if (precision) *precision = TENON_PRECISION_TF32;
  *(int64_t *)changes += precision != NULL;
  return TENON_OK;
}

tenon_status tn_choose_precision(tn_graph *graph, int64_t *changes) {
  if (graph->precision == TN_FP32) return TENON_OK;
  if (graph->precision == TN_TF32) return tn_rewrite(graph, use_tf32, changes);
  narrowing n = {graph->precision == TN_FP16 ? TENON_FLOAT16 : TENON_BFLOAT16,
                 (tn_value **)tenon_host_alloc((size_t)graph->values.count + 1, sizeof(tn_value *)),
                 graph->values.count, changes};
  TN_TRY_MEMORY(n.narrowed);
  const tenon_status status = tn_rewrite(graph, use_halves, &n);
  tenon_host_free((void *)n.narrowed);
  return status;
}

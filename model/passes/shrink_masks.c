// Exporters build a mask of [batch, 1, queries, keys] where a row, or one value, would do. This
// keeps it small up to the last moment, when attention reads it through a broadcast.
#include "model/ir/shape_ops.h"
#include "model/passes/rewrite.h"

static bool is_integer_equal_to(const tn_value *value, int64_t number) {
  return value->constant && value->dtype == TENON_INT64 && value->rank == 0 &&
         tn_item(value->constant, 0) == number;
}

// Whether it is some view of 0, 1, 2 and so on.
static bool holds_positions(const tn_value *value) {
  while (value->producer && tn_is_view(value->producer)) value = value->producer->inputs[0];
  const tn_node *range = value->producer;
  return tn_is_call_of(range, "arange") && is_integer_equal_to(range->inputs[0], 0) &&
         is_integer_equal_to(range->inputs[1], 1);
}

static tn_value *fold_position_test(tn_graph *graph, const tn_node *node) {
  if (!tn_is_call_of(node, "greater_equal") || !is_integer_equal_to(node->inputs[1], 0) ||
      !holds_positions(node->inputs[0]))
    return NULL;
  return TN_VIEW(graph, TN_EXPAND, tn_add_scalar(graph, TENON_BOOL, 1),
                 tn_add_shape(graph, node->inputs[0]));
}

// op(expand(x, shape), y) is expand(op(x, y), shape).
static tn_value *expand_afterwards(tn_graph *graph, const tn_node *node) {
  enum { MOST_INPUTS = 3, MOST_EXPANSIONS = 8 };
  if (!tn_is_elementwise(node)) return NULL;
  tn_value *inputs[MOST_INPUTS], *shapes[MOST_EXPANSIONS];
  int count = 0;
  for (int i = 0; i < node->input_count; i++) {
    inputs[i] = node->inputs[i];
    for (const tn_node *from;
         count < MOST_EXPANSIONS && (from = inputs[i]->producer) && from->shape_op == TN_EXPAND;) {
      inputs[i] = from->inputs[0];
      shapes[count++] = from->inputs[1];
    }
  }
  tn_value *result = count ? tn_add_like(graph, node, inputs, NULL)[0] : NULL;
  while (count) result = TN_VIEW(graph, TN_EXPAND, result, shapes[--count]);
  return result;
}

static tenon_status shrink(tn_graph *graph, tn_node *node, void *changes) {
  tn_value *smaller = fold_position_test(graph, node);
  if (!smaller) smaller = expand_afterwards(graph, node);
  return tn_change(graph, node, smaller, changes);
}

tenon_status tn_shrink_masks(tn_graph *graph, int64_t *changes) {
  return tn_rewrite(graph, shrink, changes);
}

// Products of one input with several weights, such as attention's q, k and v, become one product
// with the weights side by side. Each result is then a slice of its columns.
#include "model/passes/rewrite.h"
#include "tenon/nn_ops.h"

// More would keep results alive long before they are needed, as in a decoder's cross-attention.
enum { MOST_MEMBERS = 3 };

typedef struct group {
  const tn_node *members[MOST_MEMBERS];
  int64_t starts[MOST_MEMBERS + 1];
  int count, replaced;
  tn_value *product;
} group;

typedef struct merging {
  tn_region scratch;
  group **open, **of_result;  // By value id: of a product's input, and of its output.
  int64_t *changes;
} merging;

static const tenon_matmul_options *options_of(const tn_node *node) { return node->options; }
static int64_t columns_of(const tn_node *node) {
  return node->inputs[TN_WEIGHT]->shape[!options_of(node)->trans_b];
}
static bool is_stored(const tn_value *value) { return value->constant && !value->producer; }

static bool can_merge(const tn_node *node) {
  if (!tn_is_call_of(node, "matmul") || tn_input(node, TN_RESIDUAL)) return false;
  const tn_value *weight = node->inputs[TN_WEIGHT], *bias = tn_input(node, TN_BIAS);
  return is_stored(weight) && weight->rank == 2 && weight->uses == 1 &&
         (!bias || (is_stored(bias) && bias->rank == 1 && bias->shape[0] == columns_of(node) &&
                    bias->dtype == weight->dtype));
}

static bool suits(const group *g, const tn_node *node) {
  if (!g || g->count == MOST_MEMBERS) return false;
  const tenon_matmul_options *a = options_of(g->members[0]), *b = options_of(node);
  const tn_value *first = g->members[0]->inputs[TN_WEIGHT], *weight = node->inputs[TN_WEIGHT];
  return a->alpha == b->alpha && a->trans_b == b->trans_b &&
         a->epilogue.activation == b->epilogue.activation && first->dtype == weight->dtype &&
         first->shape[a->trans_b] == weight->shape[a->trans_b];
}

static tenon_status enlist(tn_graph *graph, tn_node *node, void *context) {
  (void)graph;
  merging *m = context;
  if (!can_merge(node)) return TENON_OK;
  group **open = &m->open[node->inputs[TN_X]->id];
  if (!suits(*open, node)) TN_TRY_MEMORY(*open = TN_NEW(&m->scratch, group, 1));
  group *g = m->of_result[node->outputs[0]->id] = *open;
  g->starts[g->count + 1] = g->starts[g->count] + columns_of(node);
  g->members[g->count++] = node;
  return TENON_OK;
}

static tn_value *join(tn_graph *graph, tn_value **parts, int count, int dim) {
  return TN_CALL(graph, "concat", .inputs = {parts, count},
                 .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", dim)), .folds_any_size = true);
}

static tn_value *multiply_all(tn_graph *graph, const group *g) {
  const tn_node *first = g->members[0];
  tn_value *weights[MOST_MEMBERS], *biases[MOST_MEMBERS];
  for (int i = 0; i < g->count; i++) {
    weights[i] = g->members[i]->inputs[TN_WEIGHT];
    biases[i] = tn_input(g->members[i], TN_BIAS);
    if (biases[i]) continue;
    tn_value *zero = TN_VIEW(graph, TN_RESHAPE, tn_add_scalar(graph, weights[i]->dtype, 0),
                             tn_add_list(graph, TN_INTS(1)));
    biases[i] =
        TN_CALL(graph, "tile", .inputs = TN_VALUES(zero), .folds_any_size = true,
                .attributes = TN_ATTRIBUTES(TN_INTEGER("repeats", columns_of(g->members[i]))));
  }
  tn_name_span(graph, first, g->members[g->count - 1]);
  tn_value *weight = join(graph, weights, g->count, !options_of(first)->trans_b);
  return TN_CALL(graph, "matmul",
                 .inputs = TN_VALUES(first->inputs[TN_X], weight, join(graph, biases, g->count, 0)),
                 .options = first->options);
}

static tenon_status merge(tn_graph *graph, tn_node *node, void *context) {
  const merging *m = context;
  group *g = m->of_result[node->outputs[0]->id];
  if (!g || g->count < 2) return TENON_OK;
  if (!g->product) TENON_TRY(tn_return_freed_pages(graph->host));
  if (!g->product) g->product = multiply_all(graph, g);
  const int64_t *bounds = &g->starts[g->replaced++];
  tn_value *start = tn_add_list(graph, TN_INTS(bounds[0])),
           *end = tn_add_list(graph, TN_INTS(bounds[1]));
  return tn_change(
      graph, node,
      TN_VIEW(graph, TN_SLICE, g->product, start, end, tn_add_list(graph, TN_INTS(-1))),
      m->changes);
}

tenon_status tn_merge_products(tn_graph *graph, int64_t *changes) {
  merging m = {.changes = changes};
  m.open = TN_NEW(&m.scratch, group *, graph->values.count);
  m.of_result = TN_NEW(&m.scratch, group *, graph->values.count);
  tenon_status status = m.open && m.of_result ? tn_rewrite(graph, enlist, &m) : TENON_OUT_OF_MEMORY;
  if (status == TENON_OK) status = tn_rewrite(graph, merge, &m);
  tn_region_free(&m.scratch);
  return status;
}

#include "model/ir/graph.h"

#include "tenon/op_families.h"

// Far more than any memory, and far from overflow.
#define MOST_ELEMENTS (INT64_C(1) << 52)

tenon_status tn_describe(tenon_dtype dtype, int64_t rank, const int64_t *shape, tenon_tensor *out) {
  if (rank < 0 || rank > TENON_MAX_RANK)
    return TENON_FAIL(TENON_UNSUPPORTED, "a tensor has rank %" PRId64 ", but the most is %d", rank,
                      TENON_MAX_RANK);
  tenon_tensor described = {.dtype = dtype, .rank = (int32_t)rank};
  for (int64_t i = rank - 1, stride = 1; i >= 0; i--) {
    described.shape[i] = shape[i];
    described.strides[i] = stride;
    TENON_REQUIRE(shape[i] >= 0 && shape[i] <= MOST_ELEMENTS / stride,
                  "shape %s is negative or too large", tenon_format_shape((int)rank, shape).text);
    if (shape[i] > 0) stride *= shape[i];
  }
  *out = described;
  return TENON_OK;
}

const char *tn_op_name(const tn_node *node) {
  static const char *const names[] = {
      [TN_RESHAPE] = "reshape",     [TN_FLATTEN] = "flatten",
      [TN_SQUEEZE] = "squeeze",     [TN_UNSQUEEZE] = "unsqueeze",
      [TN_TRANSPOSE] = "transpose", [TN_EXPAND] = "expand",
      [TN_SLICE] = "slice",         [TN_SPLIT] = "split",
      [TN_SHAPE] = "shape",         [TN_RANGE_LENGTH] = "range_length"};
  return node->op ? node->op->name : names[node->shape_op];
}

bool tn_is_call_among(const tn_node *node, const char *const *ops) {
  while (*ops && !tn_is_call_of(node, *ops)) ops++;
  return *ops;
}

#define NAME_OF_ROW(op, ...) #op,

bool tn_is_unary(const tn_node *node) {
  return TN_IS_CALL_AMONG(node, TENON_FUSIBLE_UNARY_OPS(NAME_OF_ROW) NULL);
}
bool tn_is_binary(const tn_node *node) {
  return TN_IS_CALL_AMONG(node, TENON_BINARY_OPS(NAME_OF_ROW) NULL);
}

bool tn_is_elementwise(const tn_node *node) {
  return tn_is_unary(node) || tn_is_binary(node) ||
         TN_IS_CALL_AMONG(node, TENON_RARE_UNARY_OPS(NAME_OF_ROW) TENON_BITWISE_OPS(NAME_OF_ROW)
                                    TENON_COMPARISON_OPS(NAME_OF_ROW) "where");
}

tenon_status tn_check_kind(const tn_value *value, const tenon_tensor *tensor) {
  TENON_REQUIRE((!value->dtype || value->dtype == tensor->dtype) &&
                    (value->rank < 0 || value->rank == tensor->rank),
                "its result is %s%s, which is not what the file declares",
                tenon_dtype_name(tensor->dtype), TN_SHAPE_OF(tensor));
  return TENON_OK;
}

bool tn_tally(tn_region *region, tn_tallies *tallies, const char *name, int64_t count) {
  for (int i = 0; name && i < tallies->count; i++) {
    if (strcmp(tallies->items[i].name, name) != 0) continue;
    tallies->items[i].count += count;
    return true;
  }
  return TN_APPEND(region, tallies, (tenon_model_tally){name, count});
}

// A value that is read on the host is no weight, but one that the device computes must last.
typedef enum use { SHAPE_ONLY, ON_HOST, ON_DEVICE } use;

static bool note_use(tn_graph *graph, tn_value *value, int index, use kind) {
  if (!value) return true;
  value->last_use = index;
  if (kind != SHAPE_ONLY) value->last_read = index;
  if (kind != ON_DEVICE || !value->constant || value->producer || value->weight >= 0) return true;
  value->weight = graph->weights.count;
  return TN_APPEND(&graph->region, &graph->weights, value);
}

static void find_twin(const tn_graph *graph, tn_node *node, int index) {
  tn_value *weight = tn_is_call_of(node, "matmul") ? node->inputs[TN_WEIGHT] : NULL;
  if (!weight || weight->weight < 0 || node->inputs[TN_X]->weight >= 0 ||
      (tn_input(node, TN_RESIDUAL) && node->inputs[TN_RESIDUAL]->weight >= 0))
    return;
  if (!weight->first_product) {
    weight->first_product = index + 1;
    return;
  }
  const tn_node *first = graph->nodes.items[weight->first_product - 1];
  if (tn_input(first, TN_BIAS) == tn_input(node, TN_BIAS) &&
      memcmp(first->options, node->options, *(const size_t *)node->options) == 0)
    node->twin = weight->first_product;
}

tenon_status tn_finish_graph(tn_graph *graph) {
  int kept = 0;
  for (int i = 0; i < graph->nodes.count; i++) {
    tn_node *node = graph->nodes.items[i];
    if (node->is_dead) continue;
    for (int j = 0; j < node->input_count; j++) {
      const use kind = tn_reads_only_shape(node)    ? SHAPE_ONLY
                       : j < node->first_host_input ? ON_DEVICE
                                                    : ON_HOST;
      TN_TRY_MEMORY(note_use(graph, node->inputs[j], kept, kind));
    }
    for (int j = 0; node->control && j < 2 && node->control->bodies[j]; j++)
      node->control->bodies[j]->is_used = true;
    find_twin(graph, node, kept);
    graph->nodes.items[kept++] = node;
  }
  graph->nodes.count = kept;
  for (int i = 0; i < graph->outputs.count; i++)
    TN_TRY_MEMORY(note_use(graph, graph->outputs.items[i].value, kept, ON_DEVICE));
  for (int i = 0; i < graph->inputs.count; i++)
    TN_TRY_MEMORY(note_use(graph, graph->inputs.items[i].value->fallback, kept, ON_DEVICE));

  kept = 0;
  for (int i = 0; i < graph->values.count; i++) {
    tn_value *value = graph->values.items[i];
    if (value->constant && (value->producer || value->last_use < 0)) {
      tenon_tensor_release(value->constant);
      value->constant = NULL;
    }
    const bool is_gone = value->producer ? value->producer->is_dead : value->last_use < 0;
    value->id = is_gone ? -1 : kept;
    if (!is_gone) graph->values.items[kept++] = value;
  }
  graph->values.count = kept;
  return TENON_OK;
}

void tn_free_graph(tn_graph *graph) {
  for (int i = 0; i < graph->bodies.count; i++) tn_free_graph(graph->bodies.items[i]);
  for (int i = 0; i < graph->values.count; i++)
    tenon_tensor_release(graph->values.items[i]->constant);
  tn_region_free(&graph->region);
}

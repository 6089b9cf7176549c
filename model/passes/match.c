#include "model/passes/match.h"

#include <math.h>

#include "tenon/ops.h"

// What is left to match. It lies on the stack, so that returning undoes a choice.
typedef struct goal {
  const tn_pattern *pattern;
  tn_value *value;
  const struct goal *next;
} goal;

typedef struct search {
  tn_graph *graph;
  const tn_fusion *fusions, *fusion;
  int64_t *changes;
} search;

static bool read_scalar(tn_graph *graph, const tenon_tensor *constant, double *out) {
  if (!constant || constant->dtype < TENON_FLOAT16 || tn_count(constant) != 1) return false;
  TENON_SCOPED tenon_tensor wide = {0};
  const tenon_status status = tenon_cast(graph->host, constant, TENON_FLOAT64, &wide);
  if (status == TENON_OK) *out = *(const double *)wide.data;
  if (status != TENON_OK) tn_fail_graph(graph, status);
  return status == TENON_OK;
}

// Within a last place, as exporters work constants out in the model's type.
static bool rounds_to(double value, tenon_dtype dtype, double wanted) {
  const double place = dtype == TENON_FLOAT16    ? 0x1p-10
                       : dtype == TENON_BFLOAT16 ? 0x1p-7
                       : dtype == TENON_FLOAT32  ? 0x1p-23
                                                 : 0x1p-52;
  const bool is_exact = 2 * wanted == floor(2 * wanted);
  return fabs(value - wanted) <= (is_exact ? 0 : place * fabs(wanted));
}

static bool has_no_other_readers(const tn_match *match) {
  for (int i = 1; i < match->node_count; i++) {
    const tn_value *inner = match->nodes[i]->outputs[0];
    int uses = 0;
    for (int j = 0; j < match->node_count; j++) {
      for (int k = 0; k < match->nodes[j]->input_count; k++)
        uses += match->nodes[j]->inputs[k] == inner;
    }
    if (uses != inner->uses) return false;
  }
  return true;
}

static tn_value *accept(const search *s, const tn_match *match) {
  if (match->node_count == 0 || !has_no_other_readers(match)) return NULL;
  const tn_node *first = match->nodes[match->node_count - 1];
  for (int i = 1; i < match->node_count; i++) {
    if (match->nodes[i]->outputs[0]->id < first->outputs[0]->id) first = match->nodes[i];
  }
  tn_name_span(s->graph, first, match->nodes[0]);
  return s->fusion->fuse(s->graph, match);
}

static tn_value *solve(const search *s, const goal *g, tn_match match);

static tn_value *solve_op(const search *s, const goal *g, tn_match match) {
  const tn_node *node = g->value->producer;
  const tn_pattern *const *parts = g->pattern->parts;
  if (!node || node->is_opaque || node->output_count != 1 ||
      strcmp(tn_op_name(node), g->pattern->op) != 0)
    return NULL;
  const int count = node->input_count;
  if (parts[0] && (count > 3 || parts[count] || !parts[count - 1])) return NULL;
  int place = 0;
  while (place < match.node_count && match.nodes[place] != node) place++;
  if (place == TN_MOST_MATCHED_NODES) return NULL;
  if (place == match.node_count) match.nodes[match.node_count++] = node;
  if (!parts[0]) return solve(s, g->next, match);
  const bool commutes = tn_is_call_of(node, "add") || tn_is_call_of(node, "mul");
  tn_value *found = NULL;
  for (int swapped = 0; !found && swapped <= commutes; swapped++) {
    goal inputs[3] = {0};
    for (int i = 0; i < count; i++)
      inputs[i] =
          (goal){parts[i], node->inputs[i ^ swapped], i + 1 < count ? &inputs[i + 1] : g->next};
    found = solve(s, inputs, match);
  }
  return found;
}

static tn_value *solve(const search *s, const goal *g, tn_match match) {
  if (!g) return accept(s, &match);
  const tn_pattern *pattern = g->pattern;
  tn_value *value = g->value, *found = NULL;
  double number;
  if (!value ||
      (pattern->slot >= 0 && match.slots[pattern->slot] && match.slots[pattern->slot] != value))
    return NULL;
  if (pattern->slot >= 0) match.slots[pattern->slot] = value;
  switch (pattern->kind) {
    case TN_IS_ANY: return solve(s, g->next, match);
    case TN_IS_CONSTANT: return value->constant ? solve(s, g->next, match) : NULL;
    case TN_IS_OP: return solve_op(s, g, match);
    case TN_IS_EITHER:
      for (int i = 0; !found && pattern->parts[i]; i++)
        found = solve(s, &(goal){pattern->parts[i], value, g->next}, match);
      return found;
    default:
      if (!read_scalar(s->graph, value->constant, &number)) return NULL;
      if (pattern->kind == TN_IS_NUMBER && !rounds_to(number, value->dtype, pattern->number))
        return NULL;
      if (pattern->slot >= 0) match.numbers[pattern->slot] = number;
      if (value->rank > match.scalar_rank) match.scalar_rank = value->rank;
      return solve(s, g->next, match);
  }
}

static tenon_status fuse_at(tn_graph *graph, tn_node *node, void *context) {
  search *s = context;
  tn_value *fused = NULL;
  for (s->fusion = s->fusions; !fused && s->fusion->pattern && graph->status == TENON_OK;
       s->fusion++)
    fused = solve(s, &(goal){s->fusion->pattern, node->outputs[0], NULL}, (tn_match){0});
  return tn_change(graph, node, fused, s->changes);
}

tenon_status tn_fuse(tn_graph *graph, const tn_fusion *fusions, int64_t *changes) {
  return tn_rewrite(graph, fuse_at, &(search){graph, fusions, NULL, changes});
}

#include "model/passes/rewrite.h"

static void resolve(tn_value **value) {
  while (*value && (*value)->replacement) *value = (*value)->replacement;
}

tenon_status tn_rewrite(tn_graph *graph,
                        tenon_status (*visit)(tn_graph *graph, tn_node *node, void *context),
                        void *context) {
  tn_node **nodes = graph->nodes.items;
  const int count = graph->nodes.count;
  memset(&graph->nodes, 0, sizeof graph->nodes);
  for (int i = 0; i < count; i++) {
    tn_node *node = nodes[i];
    if (node->is_dead) continue;
    for (int j = 0; j < node->input_count; j++) resolve(&node->inputs[j]);
    TN_TRY_MEMORY(TN_APPEND(&graph->region, &graph->nodes, node));
    graph->node_name = node->name;
    const tenon_status status = visit(graph, node, context);
    TENON_TRY(tn_at_node(node->name, status == TENON_OK ? graph->status : status));
  }
  for (int i = 0; i < graph->outputs.count; i++) resolve(&graph->outputs.items[i].value);
  return TENON_OK;
}

void tn_name_span(tn_graph *graph, const tn_node *first, const tn_node *last) {
  const char *cut = strstr(first->name, " .. "), *rest = strstr(last->name, " .. ");
  const char *name = first->name == last->name
                         ? last->name
                         : tn_region_print(&graph->region, "%.*s .. %s",
                                           cut ? (int)(cut - first->name) : INT16_MAX, first->name,
                                           rest ? rest + strlen(" .. ") : last->name);
  if (name) graph->node_name = name;
  if (!name) tn_fail_graph(graph, TENON_OUT_OF_MEMORY);
}

static bool is_unused(const tn_node *node) {
  for (int i = 0; i < node->output_count; i++) {
    if (node->outputs[i]->uses) return false;
  }
  return !node->is_dead;
}

// Frees a constant at once, so that folding never holds a weight twice. Returns the value's
// producer if that is now of no use.
static tn_node *abandon(tn_value *value) {
  if (value->uses) return NULL;
  tenon_tensor_release(value->constant);
  value->constant = NULL;
  return value->producer && is_unused(value->producer) ? value->producer : NULL;
}

// With a list and not by recursion, since a chain can be as long as the graph.
int64_t tn_remove(tn_node *node) {
  int64_t removed = 0;
  node->is_dead = true;
  for (tn_node *pending = node; pending; pending = pending->next_dead, removed++) {
    for (int i = 0; i < pending->input_count; i++) {
      tn_value *input = pending->inputs[i];
      if (!input) continue;
      input->uses--;
      tn_node *producer = abandon(input);
      if (!producer) continue;
      producer->is_dead = true;
      producer->next_dead = pending->next_dead;
      pending->next_dead = producer;
    }
  }
  return removed;
}

void tn_replace(tn_value *old, tn_value *replacement) {
  replacement->uses += old->uses;
  old->uses = 0;
  old->replacement = replacement;
  tn_node *producer = abandon(old);
  if (producer) tn_remove(producer);
}

tenon_status tn_change(tn_graph *graph, tn_node *node, tn_value *replacement, int64_t *changes) {
  if (!replacement || graph->status != TENON_OK) return graph->status;
  tn_replace(node->outputs[0], replacement);
  ++*changes;
  return TENON_OK;
}

static tenon_status remove_if_unused(tn_graph *graph, tn_node *node, void *changes) {
  (void)graph;
  if (is_unused(node)) *(int64_t *)changes += tn_remove(node);
  return TENON_OK;
}

tenon_status tn_remove_dead(tn_graph *graph, int64_t *changes) {
  return tn_rewrite(graph, remove_if_unused, changes);
}

// Common subexpression elimination: equal small constants become one, and then so do equal nodes.
#include "model/passes/rewrite.h"
#include "tenon/host.h"

// Open addressing, at most half full.
typedef struct table {
  void **slots;
  size_t size;
} table;

typedef struct seen {
  table constants, nodes;
  int64_t *changes;
} seen;

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001B3);
  return hash;
}

// Returns an equal item, or else adds this one.
static void *intern(table *t, uint64_t hash, void *item,
                    bool (*are_equal)(const void *, const void *)) {
  size_t at = (hash ^ hash >> 32) % t->size;
  while (t->slots[at] && !are_equal(t->slots[at], item)) at = (at + 1) % t->size;
  if (!t->slots[at]) t->slots[at] = item;
  return t->slots[at];
}

static bool are_equal_constants(const void *earlier, const void *later) {
  const tenon_tensor *a = ((const tn_value *)earlier)->constant,
                     *b = ((const tn_value *)later)->constant;
  return a && tn_have_same_shape(a, b) &&
         (tn_count(a) == 0 || memcmp(a->data, b->data, (size_t)tn_bytes(a)) == 0);
}

static size_t options_size(const tn_node *node) {
  return node->op ? *(const size_t *)node->options : sizeof node->parameters;
}
static const void *options_of(const tn_node *node) {
  return node->op ? node->options : node->parameters;
}

// Options that hold lists differ in their pointers, so such nodes are left alone.
static bool are_equal_nodes(const void *earlier, const void *later) {
  const tn_node *a = earlier, *b = later;
  return !a->is_dead && a->op == b->op && a->shape_op == b->shape_op &&
         a->input_count == b->input_count && a->output_count == b->output_count &&
         a->first_host_input == b->first_host_input &&
         memcmp((const void *)a->inputs, (const void *)b->inputs,
                (size_t)a->input_count * sizeof(tn_value *)) == 0 &&
         memcmp(options_of(a), options_of(b), options_size(a)) == 0;
}

static void merge_constant(table *constants, tn_value **input) {
  while (*input && (*input)->replacement) *input = (*input)->replacement;
  const tenon_tensor *tensor = *input && !(*input)->producer ? (*input)->constant : NULL;
  if (!tensor || !tn_is_small(tensor) || !tenon_tensor_is_contiguous(tensor)) return;
  const uint64_t hash =
      hash_bytes(tensor->dtype, tensor->shape, (size_t)tensor->rank * sizeof *tensor->shape);
  tn_value *first = intern(constants, hash_bytes(hash, tensor->data, (size_t)tn_bytes(tensor)),
                           *input, are_equal_constants);
  if (first != *input) tn_replace(*input, first);
  *input = first;
}

static tenon_status merge(tn_graph *graph, tn_node *node, void *context) {
  (void)graph;
  seen *s = context;
  for (int i = 0; i < node->input_count; i++) merge_constant(&s->constants, &node->inputs[i]);
  if (node->is_opaque) return TENON_OK;
  uint64_t hash =
      hash_bytes((uintptr_t)node->op + node->shape_op, options_of(node), options_size(node));
  hash =
      hash_bytes(hash, (const void *)node->inputs, (size_t)node->input_count * sizeof(tn_value *));
  const tn_node *first = intern(&s->nodes, hash, node, are_equal_nodes);
  for (int i = 0; first != node && i < node->output_count; i++)
    tn_replace(node->outputs[i], first->outputs[i]);
  *s->changes += first != node;
  return TENON_OK;
}

tenon_status tn_remove_duplicates(tn_graph *graph, int64_t *changes) {
  const size_t size = 2 * (size_t)graph->values.count + 1;
  void **slots = (void **)tenon_host_alloc(2 * size, sizeof *slots);
  TN_TRY_MEMORY(slots);
  const tenon_status status =
      tn_rewrite(graph, merge, &(seen){{slots, size}, {slots + size, size}, changes});
  tenon_host_free((void *)slots);
  return status;
}

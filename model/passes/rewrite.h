// What the passes share: one walk over the nodes, in which values can be replaced.
#ifndef TENON_MODEL_PASSES_REWRITE_H_
#define TENON_MODEL_PASSES_REWRITE_H_

#include "model/ir/build.h"

// Adds to `*changes`.
typedef tenon_status tn_pass(tn_graph *graph, int64_t *changes);

tn_pass tn_remove_dead, tn_fold_constants, tn_remove_duplicates, tn_fuse_layer_norm, tn_fuse_gelu,
    tn_fuse_attention, tn_fuse_bias, tn_shrink_masks, tn_simplify_views, tn_fuse_epilogues,
    tn_merge_products, tn_choose_precision, tn_choose_layouts, tn_fuse_pointwise;

// Calls `visit` on each live node in order. Nodes that it adds come right after that one.
tenon_status tn_rewrite(tn_graph *graph,
                        tenon_status (*visit)(tn_graph *graph, tn_node *node, void *context),
                        void *context);

// Names the nodes that are added next for the first and the last of those that they replace.
void tn_name_span(tn_graph *graph, const tn_node *first, const tn_node *last);

// No node before the one being visited may use `old`. Whatever only `old` needed is removed.
void tn_replace(tn_value *old, tn_value *replacement);

// Replaces the node's first output and counts that, unless `replacement` is NULL or building
// failed.
tenon_status tn_change(tn_graph *graph, tn_node *node, tn_value *replacement, int64_t *changes);

// Removes the node and whatever only it needed. Returns how many nodes that was.
int64_t tn_remove(tn_node *node);

#endif  // TENON_MODEL_PASSES_REWRITE_H_

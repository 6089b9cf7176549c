// What the passes share: one walk over the nodes, in which values can be replaced.
#ifndef TENON_MODEL_PASSES_REWRITE_H_
#define TENON_MODEL_PASSES_REWRITE_H_

#include "model/ir/build.h"

// Adds to `*changes`.
typedef tenon_status tn_pass(tn_graph *graph, int64_t *changes);

tn_pass tn_remove_dead, tn_fold_constants, tn_remove_duplicates, tn_fuse_layer_norm, tn_fuse_gelu,
    tn_fuse_attention, tn_fuse_bias;

// Calls `visit` on each live node in order. Nodes that it adds come right after that one.
tenon_status tn_rewrite(tn_graph *graph,
                        tenon_status (*visit)(tn_graph *graph, tn_node *node, void *context),
                        void *context);

// No node before the one being visited may use `old`. Whatever only `old` needed is removed.
void tn_replace(tn_value *old, tn_value *replacement);

// Removes the node and whatever only it needed. Returns how many nodes that was.
int64_t tn_remove(tn_node *node);

#endif  // TENON_MODEL_PASSES_REWRITE_H_

// A convolution with weights may write its result channels-last. The ops after it keep the layout
// that they are given, so it changes only where an image enters and leaves the convolutions.
#include "model/passes/rewrite.h"
#include "tenon/nn_ops.h"

static tenon_status free_layout(tn_graph *graph, tn_node *node, void *changes) {
  (void)graph;
  if (!tn_is_call_of(node, "conv") || !node->inputs[TN_WEIGHT]->constant) return TENON_OK;
  ((tenon_conv_options *)node->options)->free_layout = true;
  ++*(int64_t *)changes;
  return TENON_OK;
}

tenon_status tn_choose_layouts(tn_graph *graph, int64_t *changes) {
  return tn_rewrite(graph, free_layout, changes);
}

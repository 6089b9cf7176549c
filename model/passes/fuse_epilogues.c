// A residual and then an activation go into the product with weights that comes before them. A sum
// that is left goes into the layer norm that follows it.
#include "model/passes/match.h"
#include "tenon/nn_ops.h"

enum { PRODUCT, RESIDUAL, X, WEIGHT, BIAS };

typedef union product_options {
  tenon_matmul_options matmul;
  tenon_conv_options conv;
} product_options;

static tn_value *extend(tn_graph *graph, const tn_match *match, tenon_activation activation) {
  const tn_node *node = match->slots[PRODUCT]->producer;
  product_options options;
  memcpy(&options, node->options, *(const size_t *)node->options);
  tenon_epilogue *epilogue =
      tn_is_call_of(node, "conv") ? &options.conv.epilogue : &options.matmul.epilogue;
  tn_value *residual = tn_input(node, TN_RESIDUAL), *added = match->slots[RESIDUAL];
  if (!node->inputs[TN_WEIGHT]->constant || epilogue->activation || (residual && added) ||
      added == match->slots[PRODUCT])
    return NULL;
  epilogue->activation = activation;
  return TN_CALL(graph, node->op->name, .options = &options,
                 .inputs = TN_VALUES(node->inputs[TN_X], node->inputs[TN_WEIGHT],
                                     tn_input(node, TN_BIAS), added ? added : residual));
}

static tn_value *add_residual(tn_graph *graph, const tn_match *match) {
  return extend(graph, match, TENON_ACTIVATION_NONE);
}

static tn_value *activate(tn_graph *graph, const tn_match *match) {
  static const char *const names[] = {[TENON_ACTIVATION_RELU] = "relu",
                                      [TENON_ACTIVATION_GELU] = "gelu",
                                      [TENON_ACTIVATION_GELU_TANH] = "gelu_tanh",
                                      [TENON_ACTIVATION_RELU6] = "relu6"};
  tenon_activation activation = TENON_ACTIVATION_RELU;
  while (activation < TENON_ACTIVATION_RELU6 && !tn_is_call_of(match->nodes[0], names[activation]))
    activation++;
  return extend(graph, match, activation);
}

static tn_value *normalize_sum(tn_graph *graph, const tn_match *match) {
  tn_value *const *slots = match->slots;
  return TN_CALL(graph, "layer_norm",
                 .inputs = TN_VALUES(slots[X], slots[WEIGHT], slots[BIAS], slots[RESIDUAL]),
                 .options = match->nodes[0]->options);
}

DEFINE(product, NAMED(PRODUCT, EITHER(CALL("matmul"), CALL("conv"))));
DEFINE(sum, OP("add", ANY(X), ANY(RESIDUAL)));
DEFINE(norm, EITHER(OP("layer_norm", sum, ANY(WEIGHT), ANY(BIAS)),
                    OP("layer_norm", sum, ANY(WEIGHT)), OP("layer_norm", sum)));

static const tn_fusion fusions[] = {
    {OP("add", product, ANY(RESIDUAL)), add_residual},
    {EITHER(OP("relu", product), OP("gelu", product), OP("gelu_tanh", product)), activate},
    {OP("relu6", product), activate},
    {norm, normalize_sum},
    {0}};

tenon_status tn_fuse_epilogues(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

// A constant with one value for each column of a product, or each channel of a convolution.
#include "model/passes/match.h"

enum { X, WEIGHT, BIAS };

// Whether the only size of `bias` above 1 is `size`, and is that far before its last.
static bool lies_along(const tn_value *bias, int from_end, int64_t size) {
  return bias->rank > from_end && bias->shape[bias->rank - 1 - from_end] == size &&
         tn_count(bias->constant) == size && size > 0;
}

static tn_value *into_matmul(tn_graph *graph, const tn_match *match) {
  tn_value *x = match->slots[X], *weight = match->slots[WEIGHT], *bias = match->slots[BIAS];
  if (weight->rank != 2 || (bias->rank > 1 && bias->rank > x->rank) ||
      !lies_along(bias, 0, weight->shape[1]))
    return NULL;
  return TN_CALL(graph, "matmul", .inputs = TN_VALUES(x, weight, bias),
                 .options = match->nodes[1]->options);
}

static tn_value *into_conv(tn_graph *graph, const tn_match *match) {
  tn_value *weight = match->slots[WEIGHT], *bias = match->slots[BIAS];
  if (weight->rank < 3 || bias->rank > weight->rank ||
      !lies_along(bias, weight->rank - 2, weight->shape[0]))
    return NULL;
  bias = TN_VIEW(graph, TN_RESHAPE, bias, tn_add_list(graph, TN_INTS(-1)));
  return TN_CALL(graph, "conv", .inputs = TN_VALUES(match->slots[X], weight, bias),
                 .options = match->nodes[1]->options);
}

static const tn_fusion fusions[] = {
    {OP("add", OP("matmul", ANY(X), CONSTANT(WEIGHT)), CONSTANT(BIAS)), into_matmul},
    {OP("add", OP("conv", ANY(X), CONSTANT(WEIGHT)), CONSTANT(BIAS)), into_conv},
    {0}};

tenon_status tn_fuse_bias(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

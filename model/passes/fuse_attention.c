// softmax(q * k + mask) * v, with constant scales wherever exporters put them, and the guard that
// turns NaN into 0. The mask stays the model's own, so its fill value is kept.
#include <math.h>

#include "model/passes/match.h"
#include "tenon/nn_ops.h"

enum { Q, K, V, MASK, WEIGHTS, Q_SCALE, K_SCALE, SCALE };

#define MAYBE_SCALED(x, scale) EITHER(OP("mul", ANY(x), SCALAR(scale)), ANY(x))
DEFINE(product, OP("matmul", MAYBE_SCALED(Q, Q_SCALE), MAYBE_SCALED(K, K_SCALE)));
DEFINE(scores,
       EITHER(OP("mul", product, SCALAR(SCALE)), OP("div", product, SCALAR(SCALE)), product));
DEFINE(softmax, NAMED(WEIGHTS, OP("softmax", EITHER(OP("add", scores, ANY(MASK)), scores))));
DEFINE(guarded, OP("where", OP("not_equal", ANY(WEIGHTS), ANY(WEIGHTS)), NUMBER(0), softmax));

static tn_value *attend(tn_graph *graph, const tn_match *match) {
  tn_value *const *slots = match->slots;
  const int64_t dim = ((const tenon_softmax_options *)slots[WEIGHTS]->producer->options)->dim;
  const int rank = slots[K]->rank;
  bool holds = (dim == -1 || (dim >= 0 && dim == slots[WEIGHTS]->rank - 1)) &&
               slots[Q]->rank >= 2 && rank >= 2 && slots[V]->rank >= 2 &&
               tn_scalars_keep_rank(match, slots[Q]);
  bool is_guarded = false;
  double scale = slots[SCALE] ? match->numbers[SCALE] : 1;
  for (int i = 0; i < match->node_count; i++) {
    const tn_node *node = match->nodes[i];
    is_guarded |= tn_is_call_of(node, "where");
    if (tn_is_call_of(node, "div")) scale = 1 / scale;
    if (tn_is_call_of(node, "matmul"))
      holds &= ((const tenon_matmul_options *)node->options)->alpha == 1;
  }
  for (int i = Q_SCALE; i <= K_SCALE; i++) scale *= slots[i] ? match->numbers[i] : 1;
  if (!holds || !isnormal((float)scale)) return NULL;
  int64_t order[TENON_MAX_RANK] = {0, 1, 2, 3, 4, 5};
  order[rank - 2] = rank - 1;
  order[rank - 1] = rank - 2;
  tn_value *k =
      TN_VIEW(graph, TN_TRANSPOSE, slots[K], tn_add_list(graph, (tenon_int_list){order, rank}));
  return TN_CALL(
      graph, "attention", .inputs = TN_VALUES(slots[Q], k, slots[V], slots[MASK]),
      .attributes = TN_ATTRIBUTES(TN_REAL("scale", scale), TN_FLAG("nan_to_zero", is_guarded)));
}

static const tn_fusion fusions[] = {{OP("matmul", EITHER(guarded, softmax), ANY(V)), attend}, {0}};

tenon_status tn_fuse_attention(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

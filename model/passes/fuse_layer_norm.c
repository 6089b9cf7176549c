// Layer norm spelt out, and then a scale or a shift that follows one.
#include "model/ir/shape_ops.h"
#include "model/passes/match.h"
#include "tenon/nn_ops.h"

enum { X, MEAN_AXES, VARIANCE_AXES, EPS, WEIGHT, BIAS };

DEFINE(centered, OP("sub", ANY(X), OP("mean", ANY(X), CONSTANT(MEAN_AXES))));
DEFINE(squares, EITHER(OP("pow", centered, NUMBER(2)), OP("mul", centered, centered)));
DEFINE(spread, OP("sqrt", OP("add", OP("mean", squares, CONSTANT(VARIANCE_AXES)), SCALAR(EPS))));
DEFINE(norm,
       EITHER(OP("div", centered, spread), OP("mul", centered, OP("div", NUMBER(1), spread))));

// How many axes the list names if they are the last ones of x, and otherwise 0.
static int count_last_axes(const tenon_tensor *axes, const tn_value *x) {
  if (tn_check_list("axes", axes, TENON_MAX_RANK) != TENON_OK) return 0;
  const int count = (int)tn_length(axes);
  unsigned from_end = 0;
  for (int i = 0; i < count; i++) {
    const int64_t axis = tn_item(axes, i), place = axis < 0 ? -(axis + 1) : x->rank - axis - 1;
    if (place >= 0 && place < count) from_end |= 1U << place;
  }
  return from_end == (1U << count) - 1 ? count : 0;
}

static tn_value *normalize(tn_graph *graph, const tn_match *match) {
  tn_value *x = match->slots[X];
  const int count = count_last_axes(match->slots[MEAN_AXES]->constant, x);
  bool holds = count > 0 && count == count_last_axes(match->slots[VARIANCE_AXES]->constant, x) &&
               match->numbers[EPS] >= 0 && tn_scalars_keep_rank(match, x);
  for (int i = 0; i < match->node_count; i++) {
    if (tn_is_call_of(match->nodes[i], "mean"))
      holds &= ((const tenon_reduce_options *)match->nodes[i]->options)->keepdim;
  }
  if (!holds) return NULL;
  return TN_CALL(
      graph, "layer_norm", .inputs = TN_VALUES(x),
      .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", -count), TN_REAL("eps", match->numbers[EPS])));
}

static tn_value *scale_and_shift(tn_graph *graph, const tn_match *match) {
  return TN_CALL(graph, "layer_norm",
                 .inputs = TN_VALUES(match->slots[X], match->slots[WEIGHT], match->slots[BIAS]),
                 .options = match->nodes[1]->options);
}

static const tn_fusion fusions[] = {
    {norm, normalize},
    {OP("mul", OP("layer_norm", ANY(X)), CONSTANT(WEIGHT)), scale_and_shift},
    {OP("add", EITHER(OP("layer_norm", ANY(X)), OP("layer_norm", ANY(X), ANY(WEIGHT))),
        CONSTANT(BIAS)),
     scale_and_shift},
    {0}};

tenon_status tn_fuse_layer_norm(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

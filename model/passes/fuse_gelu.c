// GELU spelt out, with erf or with tanh.
#include <math.h>

#include "model/passes/match.h"

enum { X };

#define TIMES(a, b) OP("mul", a, b)
#define HALF(a) EITHER(TIMES(a, NUMBER(0.5)), OP("div", a, NUMBER(2)))
// x * rise / 2, in any order.
#define GELU(rise) \
  EITHER(HALF(TIMES(ANY(X), rise)), TIMES(HALF(ANY(X)), rise), TIMES(ANY(X), HALF(rise)))

DEFINE(over_root_2, EITHER(OP("div", ANY(X), NUMBER(M_SQRT2)), TIMES(ANY(X), NUMBER(M_SQRT1_2))));
DEFINE(erf_rise, OP("add", OP("erf", over_root_2), NUMBER(1)));

DEFINE(slope, NUMBER(M_2_SQRTPI / M_SQRT2));
DEFINE(bend, NUMBER(0.044715));
DEFINE(square, TIMES(ANY(X), ANY(X)));
DEFINE(cube, EITHER(OP("pow", ANY(X), NUMBER(3)), TIMES(square, ANY(X))));
DEFINE(bent_square, EITHER(TIMES(square, bend), TIMES(TIMES(ANY(X), bend), ANY(X))));
DEFINE(bent_cube, EITHER(TIMES(cube, bend), TIMES(bent_square, ANY(X))));
DEFINE(cubic, EITHER(TIMES(OP("add", ANY(X), bent_cube), slope),
                     TIMES(TIMES(ANY(X), slope), OP("add", bent_square, NUMBER(1)))));
DEFINE(tanh_rise, OP("add", OP("tanh", cubic), NUMBER(1)));

static tn_value *exact(tn_graph *graph, const tn_match *match) {
  return tn_scalars_keep_rank(match, match->slots[X]) ? TN_OP(graph, "gelu", match->slots[X])
                                                      : NULL;
}

static tn_value *approximate(tn_graph *graph, const tn_match *match) {
  return tn_scalars_keep_rank(match, match->slots[X]) ? TN_OP(graph, "gelu_tanh", match->slots[X])
                                                      : NULL;
}

static const tn_fusion fusions[] = {{GELU(erf_rise), exact}, {GELU(tanh_rise), approximate}, {0}};

tenon_status tn_fuse_gelu(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

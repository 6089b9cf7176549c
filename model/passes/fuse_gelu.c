// GELU spelt out, with erf or with tanh.
#include <math.h>

#include "model/passes/match.h"

enum { X };

#define TIMES(a, b) OP("mul", a, b)
#define HALF(a) EITHER(TIMES(a, NUMBER(0.5)), OP("div", a, NUMBER(2)))
// x * (1 + curve) / 2, in any order.
#define GELU(curve)                                        \
  EITHER(HALF(TIMES(ANY(X), OP("add", curve, NUMBER(1)))), \
         TIMES(HALF(ANY(X)), OP("add", curve, NUMBER(1))), \
         TIMES(ANY(X), HALF(OP("add", curve, NUMBER(1)))))

#define ERF OP("erf", EITHER(OP("div", ANY(X), NUMBER(M_SQRT2)), TIMES(ANY(X), NUMBER(M_SQRT1_2))))

#define SLOPE NUMBER(M_2_SQRTPI *M_SQRT1_2)
#define BEND NUMBER(0.044715)
#define SQUARE TIMES(ANY(X), ANY(X))
#define BENT_SQUARE EITHER(TIMES(SQUARE, BEND), TIMES(TIMES(ANY(X), BEND), ANY(X)))
#define BENT_CUBE                                                                  \
  EITHER(TIMES(EITHER(OP("pow", ANY(X), NUMBER(3)), TIMES(SQUARE, ANY(X))), BEND), \
         TIMES(BENT_SQUARE, ANY(X)))
#define TANH                                                    \
  OP("tanh", EITHER(TIMES(OP("add", ANY(X), BENT_CUBE), SLOPE), \
                    TIMES(TIMES(ANY(X), SLOPE), OP("add", BENT_SQUARE, NUMBER(1)))))

static tn_value *exact(tn_graph *graph, const tn_match *match) {
  return tn_scalars_keep_rank(match, match->slots[X]) ? TN_OP(graph, "gelu", match->slots[X])
                                                      : NULL;
}

static tn_value *approximate(tn_graph *graph, const tn_match *match) {
  return tn_scalars_keep_rank(match, match->slots[X]) ? TN_OP(graph, "gelu_tanh", match->slots[X])
                                                      : NULL;
}

static const tn_fusion fusions[] = {{GELU(ERF), exact}, {GELU(TANH), approximate}, {0}};

tenon_status tn_fuse_gelu(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

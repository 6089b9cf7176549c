// Random numbers. A node with a seed gives the same ones in every run.
#include <math.h>

#include "model/onnx/node.h"
#include "tenon/nn_ops.h"

// Float64 numbers from 0 up to 1. Each `stream` has its own. The node is opaque, so that it is
// never folded, merged or replayed.
static tn_value *uniform(tn_graph *g, tn_value *shape, double seed, int stream) {
  int64_t bits;
  memcpy(&bits, &seed, sizeof bits);
  tn_value *like = TN_FORMULA(g, "expand(float64(0), shape)", shape);
  const tenon_op *op = tn_builtin_op(tenon_request_runtime(g->host), "rand_like");
  bits = isnan(seed) ? TENON_NO_SEED : bits | (2 + stream);
  tn_value *y =
      tn_add_call(g, &(tn_call){.opaque = op,
                                .inputs = TN_VALUES(like),
                                .attributes = TN_ATTRIBUTES(TN_INTEGER("seed", bits))})[0];
  y->dtype = like->dtype;
  y->rank = like->rank;
  return y;
}

// Of the input, or else from the attributes.
static tn_value *result_shape(tn_onnx_node *n, tenon_dtype *dtype) {
  *dtype = tn_dtype(n, "dtype", n->in[0] ? n->in[0]->dtype : TENON_FLOAT32);
  return n->in[0] ? tn_add_shape(n->graph, n->in[0]) : tn_add_list(n->graph, tn_ints(n, "shape"));
}

static void random_uniform(tn_onnx_node *n) {
  tenon_dtype dtype;
  tn_value *u = uniform(n->graph, result_shape(n, &dtype), tn_float(n, "seed", NAN), 0);
  const double low = tn_float(n, "low", 0), high = tn_float(n, "high", 1);
  n->out[0] =
      tn_add_cast(n->graph, TN_FORMULA(n->graph, "u * (high - low) + low", u, low, high), dtype);
}

// By the Box-Muller transform.
static void random_normal(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tenon_dtype dtype;
  const double seed = tn_float(n, "seed", NAN), mean = tn_float(n, "mean", 0),
               scale = tn_float(n, "scale", 1);
  tn_value *shape = result_shape(n, &dtype), *u = uniform(g, shape, seed, 0),
           *v = uniform(g, shape, seed, 1);
  n->out[0] = tn_add_cast(
      g, TN_FORMULA(g, "sqrt(-2 * log1p(-u)) * cos(2 * pi * v) * scale + mean", u, v, scale, mean),
      dtype);
}

static void bernoulli(tn_onnx_node *n) {
  tenon_dtype dtype;
  tn_value *x = n->in[0],
           *u = uniform(n->graph, result_shape(n, &dtype), tn_float(n, "seed", NAN), 0);
  n->out[0] = tn_add_cast(n->graph, TN_FORMULA(n->graph, "u < float64(x)", u, x), dtype);
}

static void dropout(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0], *ratio = n->in[1], *trains = n->in[2];
  const bool has_seed = tn_attribute(n, "seed", onnx_AttributeProto_INT);
  tn_float(n, "ratio", 0);  // Before opset 12, there is no training.
  if (!trains || (trains->constant && tn_count(trains->constant) == 1 &&
                  !*(const uint8_t *)trains->constant->data)) {
    n->out[0] = x;
    if (tn_wants_output(n, 1))
      n->out[1] = TN_FORMULA(
          g, n->reader->opset < 10 ? "expand(like(1, x), shape(x))" : "expand(bool(1), shape(x))",
          x);
    return;
  }
  tn_value *u = uniform(g, tn_add_shape(g, x), has_seed ? (double)tn_int(n, "seed", 0) : NAN, 0);
  ratio = TN_FORMULA(g, ratio ? "float64(trains) * float64(ratio)" : "float64(trains) / 2", trains,
                     ratio);
  tn_value *mask = n->out[1] = TN_FORMULA(g, "u >= ratio", u, ratio);
  n->out[0] = TN_FORMULA(g, "where(mask, x * like(1 / (1 - ratio), x), 0)", mask, x, ratio);
}

// clang-format off
const tn_onnx_op tn_random_ops[] = {
    {"Bernoulli",        15, 1, 1, bernoulli, NULL},
    {"Dropout",           7, 1, 3, dropout, NULL},
    {"RandomNormal",      1, 0, 0, random_normal, NULL},
    {"RandomNormalLike",  1, 1, 1, random_normal, NULL},
    {"RandomUniform",     1, 0, 0, random_uniform, NULL},
    {"RandomUniformLike", 1, 1, 1, random_uniform, NULL},
    {0}};
// clang-format on

// Attention, and the ops that feed it.
#include <math.h>

#include "model/onnx/attention.h"

tn_value *tn_split_heads(tn_graph *g, tn_value *x, int64_t heads) {
  return TN_FORMULA(
      g, "transpose(reshape(x, [shape(x, 0, 2), heads, size(x, 2) / heads]), [0, 2, 1, 3])", x,
      heads);
}

tn_value *tn_merge_heads(tn_graph *g, tn_value *x) {
  return TN_FORMULA(
      g, "reshape(transpose(x, [0, 2, 1, 3]), [size(x, 0), size(x, 2), size(x, 1) * size(x, 3)])",
      x);
}

void tn_prepend_past(tn_graph *g, tn_attention *a, tn_value *keys, tn_value *values) {
  tn_value *k = a->k, *v = a->v;
  a->past = TN_FORMULA(g, "size(keys, 2)", keys);
  if (keys) a->k = TN_FORMULA(g, "concat(keys, k, 2)", keys, k);
  if (values) a->v = TN_FORMULA(g, "concat(values, v, 2)", values, v);
}

void tn_mask_scores(tn_graph *g, tn_attention *a, tn_value *allowed, double fill) {
  tn_value *bias = a->bias, *q = a->q;
  a->bias = TN_FORMULA(g, "bias + where(allowed, like(0, q), fill)", bias, allowed, q, fill);
}

static void mask_the_future(tn_graph *g, tn_attention *a) {
  tn_value *q = a->q, *k = a->k, *past = a->past;
  tn_mask_scores(
      g, a, TN_FORMULA(g, "iota(size(k, 2)) <= unsqueeze(iota(size(q, 2)), 1) + past", q, k, past),
      -INFINITY);
  a->is_causal = false;
}

// A query that may see no key gives zeros.
tn_value *tn_attend(tn_graph *g, tn_attention a) {
  if (a.is_causal && a.past) mask_the_future(g, &a);
  return TN_CALL(
      g, "attention", .inputs = TN_VALUES(a.q, a.k, a.v, a.bias),
      .attributes = TN_ATTRIBUTES(TN_REAL("scale", a.scale), TN_FLAG("is_causal", a.is_causal),
                                  TN_FLAG("nan_to_zero", a.bias != NULL)));
}

// Each head of x serves a group of q's.
static tn_value *repeat_heads(tn_graph *g, tn_value *x, tn_value *q) {
  return TN_FORMULA(g, "gather(x, iota(size(q, 1)) / (size(q, 1) / size(x, 1)), 1)", x, q);
}

// For when the scores are capped, or are an output.
static tn_value *attend_in_steps(tn_onnx_node *n, tn_attention a, double cap, int64_t shown) {
  tn_graph *g = n->graph;
  if (a.is_causal) mask_the_future(g, &a);
  tn_value *q = a.q, *k = repeat_heads(g, a.k, q), *v = repeat_heads(g, a.v, q), *bias = a.bias;
  const double given = a.scale;
  tn_value *scale = TN_FORMULA(g, given ? "given" : "1 / sqrt(float64(size(q, 3)))", given, q);
  tn_value *scores = TN_FORMULA(g, "matmul(wide(q), transpose(wide(k), [0, 1, 3, 2]))", q, k);
  scores = TN_FORMULA(g, "scores * like(scale, scores)", scores, scale);
  tn_value *capped = cap > 0 ? TN_FORMULA(g, "tanh(scores / cap) * cap", scores, cap) : scores;
  tn_value *masked = TN_FORMULA(g, "capped + like(bias, capped)", capped, bias);
  const bool has_bias = bias;
  tn_value *weights = TN_FORMULA(g, "softmax(masked, -1, has_bias)", masked, has_bias);
  n->out[3] = tn_like_first_input(n, (tn_value *[]){scores, capped, masked, weights}[shown]);
  return TN_FORMULA(g, "like(matmul(weights, like(v, weights)), q)", weights, v, q);
}

static void attention(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t q_heads = tn_int(n, "q_num_heads", 0), kv_heads = tn_int(n, "kv_num_heads", 0),
                shown = tn_int(n, "qk_matmul_output_mode", 0);
  const double cap = tn_float(n, "softcap", 0);
  const bool is_merged = q_heads && tn_rank_of(n, n->in[0]) == 3;
  tn_int(n, "softmax_precision", 0);  // It is always float32 or more.
  if (shown < 0 || shown > 3)
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "qk_matmul_output_mode must be 0 to 3");
  if (g->status != TENON_OK) return;
  tn_attention a = {n->in[0], n->in[1], n->in[2], .scale = tn_float(n, "scale", 0),
                    .is_causal = tn_int(n, "is_causal", 0)};
  if (is_merged) {
    a.q = tn_split_heads(g, a.q, q_heads);
    a.k = tn_split_heads(g, a.k, kv_heads);
    a.v = tn_split_heads(g, a.v, kv_heads);
  }
  tn_prepend_past(g, &a, n->in[4], n->in[5]);
  tn_value *q = a.q, *k = n->out[1] = a.k, *mask = n->in[3], *lengths = n->in[6];
  n->out[2] = a.v;
  if (mask && mask->dtype == TENON_BOOL) {
    tn_mask_scores(g, &a, mask, -INFINITY);
    mask = a.bias;
  }
  // From opset 24, the keys that a short mask does not reach are hidden.
  a.bias = TN_FORMULA(g,
                      n->reader->opset < 24 || !mask
                          ? "like(mask, q)"
                          : "pad(like(mask, q), -inf, [0, size(k, 2) - size(mask, -1)], [-1])",
                      mask, q, k);
  // In a cache of fixed size, the queries are the last of the keys that are in use.
  if (lengths && !a.past)
    a.past = TN_FORMULA(g, "reshape(lengths, [-1, 1, 1, 1]) - size(q, 2)", lengths, q);
  if (lengths)
    tn_mask_scores(g, &a,
                   TN_FORMULA(g, "iota(size(k, 2)) < reshape(lengths, [-1, 1, 1, 1])", k, lengths),
                   -INFINITY);
  tn_value *y =
      cap > 0 || tn_wants_output(n, 3) ? attend_in_steps(n, a, cap, shown) : tn_attend(g, a);
  n->out[0] = is_merged ? tn_merge_heads(g, y) : y;
}

static void rotary_embedding(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t heads = tn_int(n, "num_heads", 0), given = tn_int(n, "rotary_embedding_dim", 0);
  const bool is_merged = heads && tn_rank_of(n, n->in[0]) == 3;
  tn_value *x = is_merged ? tn_split_heads(g, n->in[0], heads) : n->in[0], *ids = n->in[3],
           *tables[2];
  tn_value *half = TN_FORMULA(g, given ? "int64(given) / 2" : "size(x, 3) / 2", given, x);
  for (int i = 0; i < 2; i++) {
    tn_value *table = n->in[1 + i];
    if (ids) table = TN_FORMULA(g, "gather(table, ids, 0)", table, ids);
    tables[i] = TN_FORMULA(g, "unsqueeze(wide(slice(table, 0, half, -1)), 1)", table, half);
  }
  // The two of each pair lie along this axis.
  const int axis = tn_int(n, "interleaved", 0) ? -1 : -2;
  tn_value *pairs = TN_FORMULA(g, axis == -1 ? "[half, 2]" : "[2, half]", half);
  pairs = TN_FORMULA(g, "reshape(wide(slice(x, 0, 2 * half, 3)), [shape(x, 0, 3), pairs])", x, half,
                     pairs);
  tn_value *a = TN_FORMULA(g, "squeeze(slice(pairs, 0, 1, axis), axis)", pairs, axis),
           *b = TN_FORMULA(g, "squeeze(slice(pairs, 1, 2, axis), axis)", pairs, axis),
           *c = tables[0], *s = tables[1];
  tn_value *y =
      TN_FORMULA(g, "concat(unsqueeze(a * c - b * s, axis), unsqueeze(a * s + b * c, axis), axis)",
                 a, b, c, s, axis);
  y = TN_FORMULA(g, "reshape(like(y, x), [shape(x, 0, 3), 2 * half])", y, x, half);
  if (given) y = TN_FORMULA(g, "concat(y, slice(x, 2 * half, inf, 3), 3)", y, x, half);
  n->out[0] = is_merged ? tn_merge_heads(g, y) : y;
}

static void tensor_scatter(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t axis = tn_int(n, "axis", -2);
  tn_value *cache = n->in[0], *update = n->in[1], *starts = n->in[2];
  cache = TN_FORMULA(g, "movedim(cache, axis, 1)", cache, axis);
  update = TN_FORMULA(g, "movedim(update, axis, 1)", update, axis);
  tn_value *rows = TN_FORMULA(
      g, "expand(unsqueeze(iota(size(update, 0)), [1, 2]), [shape(update, 0, 2), 1])", update);
  tn_value *places = TN_FORMULA(
      g, "expand(unsqueeze(iota(size(update, 1)), 1) + reshape(starts, [-1, 1, 1]), shape(rows))",
      update, starts, rows);
  if (tn_choice(n, "mode", (const char *[]){"linear", "circular", NULL}))
    places = TN_FORMULA(g, "places % size(cache, 1)", places, cache);
  n->out[0] = TN_FORMULA(g, "movedim(scatter_nd(cache, concat(rows, places, 2), update), 1, axis)",
                         cache, rows, places, update, axis);
}

// clang-format off
const tn_onnx_op tn_attention_ops[] = {
    {"Attention",       23, 3, 7, attention, NULL},
    {"RotaryEmbedding", 23, 3, 4, rotary_embedding, NULL},
    {"TensorScatter",   24, 2, 3, tensor_scatter, NULL},
    {0}};
// clang-format on

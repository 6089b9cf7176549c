// The ops of com.microsoft that ONNX Runtime's optimizers leave in published files.
#include "model/onnx/attention.h"

static void require_unset(tn_onnx_node *n, const char *attribute) {
  if (tn_int(n, attribute, 0))
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "attribute '%s' must be 0", attribute);
}

static tn_value *normalize(tn_onnx_node *n, tn_value *x, tn_value *gamma, tn_value *beta) {
  const double eps = tn_float(n, "epsilon", 1e-12F);
  return TN_FORMULA(n->graph, "layer_norm(x, gamma, beta, none, -1, eps)", x, gamma, beta, eps);
}

static tn_value *skip(tn_onnx_node *n, tn_value *bias) {
  tn_value *x = n->in[0], *skipped = n->in[1];
  return n->out[3] = TN_FORMULA(n->graph, "x + bias + skipped", x, bias, skipped);
}

static void skip_layer_norm(tn_onnx_node *n) {
  n->out[0] = normalize(n, skip(n, n->in[4]), n->in[2], n->in[3]);
}

static void skip_rms_norm(tn_onnx_node *n) {
  n->out[0] =
      tn_rms_norm(n->graph, skip(n, n->in[3]), n->in[2], -1, tn_float(n, "epsilon", 1e-12F));
}

static void embed_layer_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *ids = n->in[0], *kinds = n->in[1], *words = n->in[2], *places = n->in[3],
           *segments = kinds ? n->in[4] : NULL, *mask = n->in[7], *at = n->in[8];
  tn_int(n, "mask_index_type", 0);  // It only says whether the second output is read.
  if (!words || !places || !n->in[5])
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "an embedding or gamma is missing");
  if (!at) at = TN_FORMULA(g, "iota(size(ids, 1))", ids);
  n->out[2] =
      TN_FORMULA(g, "gather(words, ids, 0) + gather(places, at, 0) + gather(segments, kinds, 0)",
                 words, ids, places, at, segments, kinds);
  n->out[0] = normalize(n, n->out[2], n->in[5], n->in[6]);
  n->out[1] = TN_FORMULA(
      g, mask ? "sum(int32(mask != 0), [1])" : "expand(int32(0), shape(ids, 0, 1))", mask, ids);
}

// A mask of [batch] has each sequence's length, and one of [2 * batch] its end and then its start.
static void mask_keys(tn_onnx_node *n, tn_attention *a, tn_value *mask) {
  static const char *const allowed[] = {
      "keys < reshape(int64(slice(mask, 0, batch, 0)), [batch, 1, 1, 1]) & "
      "keys >= reshape(int64(slice(pad(mask, none, [0, batch]), batch, 2 * batch, 0)), [batch, 1, "
      "1, 1])",
      "unsqueeze(mask != 0, [1, 2])", "unsqueeze(mask != 0, 1)"};
  tn_graph *g = n->graph;
  const double fill = tn_float(n, "mask_filter_value", -10000);
  const int rank = mask ? tn_rank_of(n, mask) : 0;
  if (mask && (rank < 1 || rank > 3))
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "its mask must have rank 1 to 3");
  if (rank < 1 || rank > 3) return;
  tn_value *k = a->k, *keys = TN_FORMULA(g, "iota(size(k, 2))", k),
           *batch = TN_FORMULA(g, "size(k, 0)", k);
  tn_mask_scores(g, a, TN_FORMULA(g, allowed[rank - 1], mask, keys, batch), fill);
}

static void finish_attention(tn_onnx_node *n, tn_attention *a, tn_value *mask, tn_value *bias) {
  a->bias = bias;
  a->scale = tn_float(n, "scale", 0);
  a->is_causal = tn_int(n, "unidirectional", 0);
  mask_keys(n, a, mask);
  n->out[0] = tn_merge_heads(n->graph, tn_attend(n->graph, *a));
}

// One product gives q, k and v. The past holds the keys and then the values.
static void attention(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t heads = tn_required_int(n, "num_heads");
  require_unset(n, "do_rotary");
  require_unset(n, "past_present_share_buffer");
  tn_int(n, "rotary_embedding_dim", 0);
  tn_value *all = TN_OP(g, "matmul", n->in[0], n->in[1], n->in[2]), *past = n->in[4], *parts[3];
  const tenon_int_list widths = tn_ints(n, "qkv_hidden_sizes");
  tn_value *sizes = widths.count ? tn_add_list(g, widths) : NULL;
  for (int i = 0; i < 3; i++)
    parts[i] = tn_split_heads(
        g, tn_add_shape_op(g, TN_SPLIT, TN_VALUES(all, sizes), TN_INTS(2, i, 3)), heads);
  tn_attention a = {parts[0], parts[1], .v = parts[2]};
  tn_prepend_past(g, &a, TN_FORMULA(g, "squeeze(slice(past, 0, 1, 0), 0)", past),
                  TN_FORMULA(g, "squeeze(slice(past, 1, 2, 0), 0)", past));
  tn_value *k = a.k, *v = a.v;
  if (tn_wants_output(n, 1))
    n->out[1] = TN_FORMULA(g, "concat(unsqueeze(k, 0), unsqueeze(v, 0), 0)", k, v);
  finish_attention(n, &a, n->in[3], n->in[5]);
}

// Keys and values of rank 4 are split already, and have had their bias.
static void multi_head_attention(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t heads = tn_required_int(n, "num_heads");
  if (!n->in[1] || !n->in[2])
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "its q, k and v must not be packed together");
  tn_value *parts[3] = {0}, *bias = n->in[3], *q = n->in[0];
  for (int i = 0; i < 3 && g->status == TENON_OK; i++) {
    tn_value *x = parts[i] = n->in[i];
    if (i > 0 && tn_rank_of(n, x) == 4) continue;
    tn_value *start = TN_FORMULA(g, "size(q, 2) * i", q, i);
    parts[i] = tn_split_heads(
        g, TN_FORMULA(g, "x + slice(bias, start, start + size(x, 2), 0)", x, bias, start), heads);
  }
  if (g->status != TENON_OK) return;
  tn_attention a = {parts[0], parts[1], .v = parts[2]};
  tn_prepend_past(g, &a, n->in[6], n->in[7]);
  n->out[1] = a.k;
  n->out[2] = a.v;
  finish_attention(n, &a, n->in[4], n->in[5]);
}

static void fused_matmul(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *a = n->in[0], *b = n->in[1];
  const double alpha = tn_float(n, "alpha", 1);
  require_unset(n, "transBatchA");
  require_unset(n, "transBatchB");
  if (tn_int(n, "transA", 0) && a->rank != 1) a = TN_FORMULA(g, "movedim(a, -1, -2)", a);
  if (tn_int(n, "transB", 0) && b->rank != 1) b = TN_FORMULA(g, "movedim(b, -1, -2)", b);
  n->out[0] = TN_FORMULA(g, "matmul(a, b, none, none, alpha)", a, b, alpha);
}

static void fused_conv(tn_onnx_node *n) {
  tn_value *x = tn_convolve(n, n->in[0], n->in[1], n->in[2]), *residual = n->in[3];
  const char *name = tn_string(n, "activation", "Affine");
  const tn_activation *a = tn_find_activation(upb_StringView_FromString(name));
  const tenon_float_list given = tn_floats(n, "activation_params");
  if (!a && (strcmp(name, "Clip") != 0 || given.count != 2))
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "there is no activation '%.100s'", name);
  const double alpha = given.count > 0 ? given.items[0]
                       : a             ? a->alpha.otherwise
                                       : 0,
               beta = given.count > 1 ? given.items[1]
                      : a             ? a->beta.otherwise
                                      : 0;
  x = TN_FORMULA(n->graph, "x + residual", x, residual);
  n->out[0] = TN_FORMULA(n->graph, a ? a->formula : "clamp(x, alpha, beta)", x, alpha, beta);
}

// Its operands are each a tensor, a scale and a zero point.
static void multiply_quantized(tn_onnx_node *n, tn_value *const *first, tn_value *const *second,
                               tn_value *bias) {
  tn_value *a = first[0], *a_scale = first[1], *a_zero = first[2];
  tn_value *b = second[0], *b_scale = second[1], *b_zero = second[2];
  n->out[0] =
      TN_FORMULA(n->graph,
                 "like(matmul(float32(a) - float32(a_zero), float32(b) - float32(b_zero)) * "
                 "(float32(a_scale) * float32(b_scale)), b_scale) + bias",
                 a, a_scale, a_zero, b, b_scale, b_zero, bias);
}

static void dynamic_quantize_matmul(tn_onnx_node *n) {
  tn_value *first[3];
  tn_quantize_dynamically(n, n->in[0], first);
  multiply_quantized(n, first, n->in + 1, n->in[4]);
}

static void matmul_integer_to_float(tn_onnx_node *n) {
  multiply_quantized(n, (tn_value *[]){n->in[0], n->in[2], n->in[4]},
                     (tn_value *[]){n->in[1], n->in[3], n->in[5]}, n->in[6]);
}

// clang-format off
const tn_onnx_op tn_microsoft_ops[] = {
    {"Attention",                        1, 2, 6, attention, NULL},
    {"BiasGelu",                         1, 2, 2, tn_lower_formula, "gelu(x + y)"},
    {"DynamicQuantizeMatMul",            1, 3, 5, dynamic_quantize_matmul, NULL},
    {"EmbedLayerNormalization",          1, 1, 9, embed_layer_norm, NULL},
    {"FastGelu",                         1, 1, 2, tn_lower_formula, "gelu_tanh(x + y)"},
    {"FusedConv",                        1, 2, 4, fused_conv, NULL},
    {"FusedMatMul",                      1, 2, 2, fused_matmul, NULL},
    {"Gelu",                             1, 1, 1, tn_lower_formula, "gelu(x)"},
    {"MatMulIntegerToFloat",             1, 4, 7, matmul_integer_to_float, NULL},
    {"MultiHeadAttention",               1, 1, 8, multi_head_attention, NULL},
    {"QuickGelu",                        1, 1, 1, tn_lower_activation, NULL},
    {"SkipLayerNormalization",           1, 3, 5, skip_layer_norm, NULL},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, skip_rms_norm, NULL},
    {0}};
// clang-format on

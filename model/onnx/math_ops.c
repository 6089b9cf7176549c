// Elementwise ops, reductions and products.
#include "model/onnx/node.h"

static void direct(tn_onnx_node *n) {
  n->out[0] = TN_CALL(n->graph, n->op, .inputs = {n->in, n->input_count});
}

// For the ops that Tenon has only in the float types.
static tn_value *as_float(tn_onnx_node *n, tn_value *x) {
  return tn_is_integer(x) ? tn_add_cast(n->graph, x, TENON_FLOAT64) : x;
}

static tn_value *as_first_input(tn_onnx_node *n, tn_value *y) {
  return n->in[0]->dtype ? tn_add_cast(n->graph, y, n->in[0]->dtype) : y;
}

static void through_float(tn_onnx_node *n) {
  n->out[0] = as_first_input(n, TN_OP(n->graph, n->op, as_float(n, n->in[0])));
}

static void relu(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  n->out[0] = tn_is_integer(x) ? TN_OP(n->graph, "maximum", x, tn_add_scalar(n->graph, x->dtype, 0))
                               : TN_OP(n->graph, "relu", x);
}

static bool is_float_of(const tn_value *value, double number) {
  return value && value->constant && value->rank == 0 && value->dtype == TENON_FLOAT32 &&
         *(const float *)value->constant->data == number;
}

static void clip(tn_onnx_node *n) {
  tn_value *x = n->in[0], *least = n->in[1], *most = n->in[2];
  if (x->dtype == TENON_FLOAT32 && is_float_of(least, 0) && is_float_of(most, 6)) {
    n->out[0] = TN_OP(n->graph, "relu6", x);
    return;
  }
  if (least) x = TN_OP(n->graph, "maximum", x, least);
  n->out[0] = most ? TN_OP(n->graph, "minimum", x, most) : x;
}

static void gelu(tn_onnx_node *n) {
  const bool is_approximate = tn_choice(n, "approximate", (const char *[]){"none", "tanh", NULL});
  n->out[0] = TN_OP(n->graph, is_approximate ? "gelu_tanh" : "gelu", n->in[0]);
}

static void is_nan(tn_onnx_node *n) {
  n->out[0] = TN_OP(n->graph, "not_equal", n->in[0], n->in[0]);
}

static void mod(tn_onnx_node *n) {
  n->out[0] = TN_OP(n->graph, tn_int(n, "fmod", 0) ? "fmod" : "remainder", n->in[0], n->in[1]);
}

// The exponent may have any type. The work is done in one that holds both.
static void power(tn_onnx_node *n) {
  tn_value *x = n->in[0], *y = n->in[1];
  if (x->dtype && y->dtype && x->dtype != y->dtype) {
    const bool is_wide = x->dtype == TENON_FLOAT64 || y->dtype == TENON_FLOAT64 || tn_is_integer(x);
    const tenon_dtype common = tn_is_integer(x) && tn_is_integer(y) ? TENON_INT64
                               : is_wide                            ? TENON_FLOAT64
                                                                    : TENON_FLOAT32;
    x = tn_add_cast(n->graph, x, common);
    y = tn_add_cast(n->graph, y, common);
  }
  n->out[0] = as_first_input(n, TN_OP(n->graph, "pow", x, y));
}

static void fold_inputs(tn_onnx_node *n) {
  n->out[0] = n->in[0];
  for (int i = 1; i < n->input_count; i++) n->out[0] = TN_OP(n->graph, n->op, n->out[0], n->in[i]);
}

static tn_value *reduce_over(tn_onnx_node *n, tn_value *x, tn_value *axes, bool keeps) {
  return TN_CALL(n->graph, n->op, .inputs = TN_VALUES(x),
                 .attributes = TN_ATTRIBUTES(TN_FLAG("keepdim", keeps)), .bound = {{"dims", axes}});
}

// With a new first axis among them, no axes reduce each element by itself. For a norm, that is not
// the identity.
static tn_value *reduce_over_any_number(tn_onnx_node *n, tn_value *x, tn_value *axes, bool keeps) {
  tn_graph *g = n->graph;
  tn_value *first = tn_add_list(g, TN_INTS(0)), *all = first;
  if (axes) {
    tn_value *moves = tn_add_cast(g, TN_OP(g, "greater_equal", axes, first), TENON_INT64);
    all = TN_OP(g, "concat", first, TN_OP(g, "add", axes, moves));
  }
  tn_value *y = reduce_over(n, TN_VIEW(g, TN_UNSQUEEZE, x, first), all, keeps);
  return keeps ? TN_VIEW(g, TN_SQUEEZE, y, first) : y;
}

static void reduce(tn_onnx_node *n) {
  tn_value *x = as_float(n, n->in[0]), *axes = tn_ints_or_input(n, "axes", 1);
  const bool keeps = tn_int(n, "keepdims", 1), skips_empty = tn_int(n, "noop_with_empty_axes", 0);
  const bool may_be_empty = !axes || !axes->shape || (axes->rank == 1 && axes->shape[0] == 0);
  n->out[0] = as_first_input(
      n, (skips_empty && may_be_empty ? reduce_over_any_number : reduce_over)(n, x, axes, keeps));
}

static void gemm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *a = n->in[0], *b = n->in[1], *c = n->in[2];
  const double alpha = tn_float(n, "alpha", 1), beta = tn_float(n, "beta", 1);
  if ((a->rank >= 0 && a->rank != 2) || (b->rank >= 0 && b->rank != 2))
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "Gemm takes two matrices");
  if (tn_int(n, "transA", 0)) a = TN_VIEW(g, TN_TRANSPOSE, a);
  if (tn_int(n, "transB", 0)) b = TN_VIEW(g, TN_TRANSPOSE, b);
  if (beta == 0) c = NULL;
  if (alpha != 1 || (c && beta != 1))
    a = as_float(n, a), b = as_float(n, b), c = c ? as_float(n, c) : NULL;
  if (c && beta != 1) c = TN_OP(g, "mul", c, tn_add_scalar(g, c->dtype, beta));
  n->out[0] = as_first_input(n, TN_CALL(g, "matmul", .inputs = TN_VALUES(a, b, c),
                                        .attributes = TN_ATTRIBUTES(TN_REAL("alpha", alpha))));
}

// clang-format off
const tn_onnx_op tn_math_ops[] = {
    {"Add",            11, 2, 2, direct, "add"},
    {"And",            11, 2, 2, direct, "logical_and"},
    {"Clip",           11, 1, 3, clip, NULL},
    {"Div",            11, 2, 2, direct, "div"},
    {"Equal",          11, 2, 2, direct, "equal"},
    {"Erf",            11, 1, 1, through_float, "erf"},
    {"Gelu",           20, 1, 1, gelu, NULL},
    {"Gemm",           11, 2, 3, gemm, NULL},
    {"GreaterOrEqual", 12, 2, 2, direct, "greater_equal"},
    {"IsNaN",          11, 1, 1, is_nan, NULL},
    {"LessOrEqual",    12, 2, 2, direct, "less_equal"},
    {"MatMul",         11, 2, 2, direct, "matmul"},
    {"Max",            11, 1, TN_ANY_NUMBER, fold_inputs, "maximum"},
    {"Min",            11, 1, TN_ANY_NUMBER, fold_inputs, "minimum"},
    {"Mod",            11, 2, 2, mod, NULL},
    {"Mul",            11, 2, 2, direct, "mul"},
    {"Pow",            11, 2, 2, power, NULL},
    {"ReduceL2",       11, 1, 2, reduce, "l2_norm"},
    {"ReduceMean",     11, 1, 2, reduce, "mean"},
    {"ReduceSum",      11, 1, 2, reduce, "sum"},
    {"Relu",           11, 1, 1, relu, NULL},
    {"Sqrt",           11, 1, 1, direct, "sqrt"},
    {"Sub",            11, 2, 2, direct, "sub"},
    {"Tanh",           11, 1, 1, direct, "tanh"},
    {"Where",          11, 3, 3, direct, "where"},
    {0}};
// clang-format on

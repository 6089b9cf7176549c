// Elementwise ops and products.
#include <math.h>

#include "model/onnx/node.h"

void tn_lower_formula(tn_onnx_node *n) {
  tn_value *x = n->in[0], *y = n->in[1], *z = n->in[2];
  n->out[0] = TN_FORMULA(n->graph, n->op, x, y, z);
}

// For the ops that Tenon has only in the float types.
static tn_value *as_float(tn_onnx_node *n, tn_value *x) {
  return x && tn_is_integer(x) ? tn_add_cast(n->graph, x, TENON_FLOAT64) : x;
}

static void error_function(tn_onnx_node *n) {
  n->out[0] = tn_like_first_input(n, TN_OP(n->graph, "erf", as_float(n, n->in[0])));
}

static bool is_float_of(const tn_value *value, double number) {
  return value && value->constant && value->rank == 0 && value->dtype == TENON_FLOAT32 &&
         *(const float *)value->constant->data == number;
}

static void clip(tn_onnx_node *n) {
  tn_value *x = n->in[0], *least = n->in[1], *most = n->in[2];
  if (n->reader->opset < 11) {
    least = tn_add_scalar(n->graph, x->dtype, tn_float(n, "min", -INFINITY));
    most = tn_add_scalar(n->graph, x->dtype, tn_float(n, "max", INFINITY));
  }
  if (x->dtype == TENON_FLOAT32 && is_float_of(least, 0) && is_float_of(most, 6)) {
    n->out[0] = TN_OP(n->graph, "relu6", x);
    return;
  }
  if (least) x = TN_OP(n->graph, "maximum", x, least);
  n->out[0] = most ? TN_OP(n->graph, "minimum", x, most) : x;
}

static void is_inf(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  // Nothing equals NaN.
  const double low = tn_int(n, "detect_negative", 1) ? -INFINITY : NAN,
               high = tn_int(n, "detect_positive", 1) ? INFINITY : NAN;
  n->out[0] = TN_FORMULA(n->graph, "x == low | x == high", x, low, high);
}

static void mod(tn_onnx_node *n) {
  n->out[0] = TN_OP(n->graph, tn_int(n, "fmod", 0) ? "fmod" : "remainder", n->in[0], n->in[1]);
}

static void shift(tn_onnx_node *n) {
  const bool is_right = tn_choice(n, "direction", (const char *[]){"LEFT", "RIGHT", NULL});
  n->out[0] =
      TN_OP(n->graph, is_right ? "bitwise_right_shift" : "bitwise_left_shift", n->in[0], n->in[1]);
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
  n->out[0] = tn_like_first_input(n, TN_OP(n->graph, "pow", x, y));
}

static void fold_inputs(tn_onnx_node *n) {
  n->out[0] = n->in[0];
  for (int i = 1; i < n->input_count; i++) n->out[0] = TN_OP(n->graph, n->op, n->out[0], n->in[i]);
}

static void mean(tn_onnx_node *n) {
  const int count = n->input_count;
  tn_value *total = NULL;
  for (int i = 0; i < count; i++) {
    tn_value *x = n->in[i];
    total = TN_FORMULA(n->graph, "total + wide(x)", total, x);
  }
  n->out[0] = tn_like_first_input(n, TN_FORMULA(n->graph, "total / count", total, count));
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
  if (alpha != 1 || (c && beta != 1)) a = as_float(n, a), b = as_float(n, b), c = as_float(n, c);
  if (c && beta != 1) c = TN_FORMULA(g, "c * beta", c, beta);
  n->out[0] = tn_like_first_input(n, TN_FORMULA(g, "matmul(a, b, c, none, alpha)", a, b, c, alpha));
}

// clang-format off
const tn_onnx_op tn_math_ops[] = {
    {"Abs",             6, 1, 1, tn_lower_formula, "abs(x)"},
    {"Acos",            7, 1, 1, tn_lower_formula, "acos(x)"},
    {"Acosh",           9, 1, 1, tn_lower_formula, "acosh(x)"},
    {"Add",             7, 2, 2, tn_lower_formula, "x + y"},
    {"And",             7, 2, 2, tn_lower_formula, "x & y"},
    {"Asin",            7, 1, 1, tn_lower_formula, "asin(x)"},
    {"Asinh",           9, 1, 1, tn_lower_formula, "asinh(x)"},
    {"Atan",            7, 1, 1, tn_lower_formula, "atan(x)"},
    {"Atanh",           9, 1, 1, tn_lower_formula, "atanh(x)"},
    {"BitShift",       11, 2, 2, shift, NULL},
    {"BitwiseAnd",     18, 2, 2, tn_lower_formula, "bitwise_and(x, y)"},
    {"BitwiseNot",     18, 1, 1, tn_lower_formula, "-x - 1"},
    {"BitwiseOr",      18, 2, 2, tn_lower_formula, "bitwise_or(x, y)"},
    {"BitwiseXor",     18, 2, 2, tn_lower_formula, "bitwise_xor(x, y)"},
    {"Ceil",            6, 1, 1, tn_lower_formula, "ceil(x)"},
    {"Clip",            6, 1, 3, clip, NULL},
    {"Cos",             7, 1, 1, tn_lower_formula, "cos(x)"},
    {"Cosh",            9, 1, 1, tn_lower_formula, "cosh(x)"},
    {"Div",             7, 2, 2, tn_lower_formula, "x / y"},
    {"Einsum",         12, 1, TN_ANY_NUMBER, tn_lower_einsum, NULL},
    {"Equal",           7, 2, 2, tn_lower_formula, "x == y"},
    {"Erf",             9, 1, 1, error_function, NULL},
    {"Exp",             6, 1, 1, tn_lower_formula, "exp(x)"},
    {"Floor",           6, 1, 1, tn_lower_formula, "floor(x)"},
    {"Gemm",            7, 2, 3, gemm, NULL},
    {"Greater",         7, 2, 2, tn_lower_formula, "x > y"},
    {"GreaterOrEqual", 12, 2, 2, tn_lower_formula, "x >= y"},
    {"IsInf",          10, 1, 1, is_inf, NULL},
    {"IsNaN",           9, 1, 1, tn_lower_formula, "x != x"},
    {"Less",            7, 2, 2, tn_lower_formula, "x < y"},
    {"LessOrEqual",    12, 2, 2, tn_lower_formula, "x <= y"},
    {"Log",             6, 1, 1, tn_lower_formula, "log(x)"},
    {"MatMul",          1, 2, 2, tn_lower_formula, "matmul(x, y)"},
    {"Max",             6, 1, TN_ANY_NUMBER, fold_inputs, "maximum"},
    {"Mean",            6, 1, TN_ANY_NUMBER, mean, NULL},
    {"Min",             6, 1, TN_ANY_NUMBER, fold_inputs, "minimum"},
    {"Mod",            10, 2, 2, mod, NULL},
    {"Mul",             7, 2, 2, tn_lower_formula, "x * y"},
    {"Neg",             6, 1, 1, tn_lower_formula, "-x"},
    {"Not",             1, 1, 1, tn_lower_formula, "x == bool(0)"},
    {"Or",              7, 2, 2, tn_lower_formula, "x | y"},
    {"Pow",             7, 2, 2, power, NULL},
    {"Reciprocal",      6, 1, 1, tn_lower_formula, "1 / x"},
    {"Round",          11, 1, 1, tn_lower_formula, "round(x)"},
    {"Sign",            9, 1, 1, tn_lower_formula, "where(x > 0, like(1, x), where(x < 0, like(-1, x), x))"},
    {"Sin",             7, 1, 1, tn_lower_formula, "sin(x)"},
    {"Sinh",            9, 1, 1, tn_lower_formula, "sinh(x)"},
    {"Sqrt",            6, 1, 1, tn_lower_formula, "sqrt(x)"},
    {"Sub",             7, 2, 2, tn_lower_formula, "x - y"},
    {"Sum",             6, 1, TN_ANY_NUMBER, fold_inputs, "add"},
    {"Tan",             7, 1, 1, tn_lower_formula, "tan(x)"},
    {"Where",           9, 3, 3, tn_lower_formula, "where(x, y, z)"},
    {"Xor",             7, 2, 2, tn_lower_formula, "x != y"},
    {0}};
// clang-format on

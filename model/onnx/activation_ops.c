// Activations, which are nodes of their own and also parts of the recurrent ops.
#include "model/onnx/node.h"

// Where it can, a formula keeps to the words and the short stack of a `pointwise` program.
// clang-format off
static const tn_activation activations[] = {
    {"Affine",          "x * alpha + beta", {"alpha", 1}, {"beta", 0}},
    {"Celu",            "relu(x) + minimum(expm1(x / alpha) * alpha, 0)", {"alpha", 1}, {0}},
    {"Elu",             "where(x < 0, expm1(x) * alpha, x)", {"alpha", 1}, {0}},
    {"HardSigmoid",     "clamp(x * alpha + beta, 0, 1)", {"alpha", 0.2F}, {"beta", 0.5}},
    {"HardSwish",       "relu6(x + 3) * x / 6", {0}, {0}},
    {"LeakyRelu",       "minimum(x, 0) * alpha + relu(x)", {"alpha", 0.01F}, {0}},
    {"Mish",            "tanh(relu(x) + log1p(exp(-abs(x)))) * x", {0}, {0}},
    {"QuickGelu",       "sigmoid(x * alpha) * x", {"alpha", 1.702F}, {0}},
    {"Relu",            "relu(x)", {0}, {0}},
    {"ScaledTanh",      "tanh(x * beta) * alpha", {"alpha", 1}, {"beta", 1}},
    {"Selu",            "where(x < 0, expm1(x) * alpha, x) * beta", {"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
    {"Shrink",          "where(x < -alpha, x + beta, where(x > alpha, x - beta, 0))", {"lambd", 0.5}, {"bias", 0}},
    {"Sigmoid",         "sigmoid(x)", {0}, {0}},
    {"Softplus",        "relu(x) + log1p(exp(-abs(x)))", {0}, {0}},
    {"Softsign",        "x / (abs(x) + 1)", {0}, {0}},
    {"Swish",           "sigmoid(x * alpha) * x", {"alpha", 1}, {0}},
    {"Tanh",            "tanh(x)", {0}, {0}},
    {"ThresholdedRelu", "where(x > alpha, x, 0)", {"alpha", 1}, {0}}};
// clang-format on

const tn_activation *tn_find_activation(upb_StringView type) {
  for (size_t i = 0; i < sizeof activations / sizeof *activations; i++) {
    if (tn_view_is(type, activations[i].type)) return &activations[i];
  }
  return NULL;
}

void tn_lower_activation(tn_onnx_node *n) {
  const tn_activation *a = tn_find_activation(onnx_NodeProto_op_type(n->proto));
  const double alpha = a->alpha.name ? tn_float(n, a->alpha.name, a->alpha.otherwise) : 0,
               beta = a->beta.name ? tn_float(n, a->beta.name, a->beta.otherwise) : 0;
  tn_value *x = tn_real(n, n->in[0]);
  n->out[0] = tn_like_first_input(n, TN_FORMULA(n->graph, a->formula, x, alpha, beta));
}

static void relu(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  n->out[0] = TN_FORMULA(n->graph, tn_is_integer(x) ? "maximum(x, 0)" : "relu(x)", x);
}

static void gelu(tn_onnx_node *n) {
  const bool is_approximate = tn_choice(n, "approximate", (const char *[]){"none", "tanh", NULL});
  n->out[0] = TN_OP(n->graph, is_approximate ? "gelu_tanh" : "gelu", n->in[0]);
}

// clang-format off
const tn_onnx_op tn_activation_ops[] = {
    {"Celu",            12, 1, 1, tn_lower_activation, NULL},
    {"Elu",              6, 1, 1, tn_lower_activation, NULL},
    {"Gelu",            20, 1, 1, gelu, NULL},
    {"HardSigmoid",      6, 1, 1, tn_lower_activation, NULL},
    {"HardSwish",       14, 1, 1, tn_lower_activation, NULL},
    {"LeakyRelu",        6, 1, 1, tn_lower_activation, NULL},
    {"Mish",            18, 1, 1, tn_lower_activation, NULL},
    {"PRelu",            7, 2, 2, tn_lower_formula, "minimum(x, 0) * y + maximum(x, 0)"},
    {"Relu",             6, 1, 1, relu, NULL},
    {"Selu",             6, 1, 1, tn_lower_activation, NULL},
    {"Shrink",           9, 1, 1, tn_lower_activation, NULL},
    {"Sigmoid",          6, 1, 1, tn_lower_formula, "sigmoid(x)"},
    {"Softplus",         1, 1, 1, tn_lower_activation, NULL},
    {"Softsign",         1, 1, 1, tn_lower_activation, NULL},
    {"Swish",           24, 1, 1, tn_lower_activation, NULL},
    {"Tanh",             6, 1, 1, tn_lower_formula, "tanh(x)"},
    {"ThresholdedRelu", 10, 1, 1, tn_lower_activation, NULL},
    {0}};
// clang-format on

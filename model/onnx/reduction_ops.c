// Reductions, running totals, searches along an axis, and the losses.
#include "model/onnx/node.h"

static tn_value *reduce_over(tn_onnx_node *n, tn_value *x, tn_value *axes, bool keeps) {
  if (n->op) return TN_FORMULA(n->graph, n->op, x, axes, keeps);
  // ReduceLogSumExp takes out the greatest term, unless that is infinite.
  tn_value *top = TN_FORMULA(n->graph, "amax(real(x), axes, 1)", x, axes);
  top = TN_FORMULA(n->graph, "where(abs(top) < inf, top, 0)", top);
  return TN_FORMULA(n->graph, "sum(log(sum(exp(real(x) - top), axes, 1)) + top, axes, keeps)", x,
                    top, axes, keeps);
}

// With a new first axis among them, no axes reduce each element by itself. For a norm, that is not
// the identity.
static tn_value *reduce_over_any_number(tn_onnx_node *n, tn_value *x, tn_value *axes, bool keeps) {
  tn_graph *g = n->graph;
  axes = TN_FORMULA(g, axes ? "[0, axes + int64(axes >= 0)]" : "[0]", axes);
  tn_value *y = reduce_over(n, TN_FORMULA(g, "unsqueeze(x, 0)", x), axes, keeps);
  return keeps ? TN_FORMULA(g, "squeeze(y, 0)", y) : y;
}

static void reduce(tn_onnx_node *n) {
  tn_value *x = n->in[0], *axes = tn_ints_or_input(n, "axes", 1);
  const bool keeps = tn_int(n, "keepdims", 1), skips_empty = tn_int(n, "noop_with_empty_axes", 0);
  const bool may_be_empty = !axes || !axes->shape || (axes->rank == 1 && axes->shape[0] == 0);
  n->out[0] = tn_like_first_input(
      n, (skips_empty && may_be_empty ? reduce_over_any_number : reduce_over)(n, x, axes, keeps));
}

// These two reduce halves as they are, but have no kernel for integers.
static void reduce_floats(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  if (tn_is_integer(x)) n->in[0] = tn_real(n, x);
  reduce(n);
  if (tn_is_integer(x)) n->out[0] = tn_add_cast(n->graph, n->out[0], x->dtype);
}

// The least is the greatest once the order is reversed.
static void arg_best(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0];
  const int64_t axis = tn_int(n, "axis", 0);
  if (n->op) x = TN_FORMULA(g, tn_is_integer(x) ? "-x - 1" : "-x", x);
  tn_value *y = TN_FORMULA(g,
                           tn_int(n, "select_last_index", 0)
                               ? "size(x, axis) - 1 - argmax(flip(x, axis), axis)"
                               : "argmax(x, axis)",
                           x, axis);
  n->out[0] = tn_int(n, "keepdims", 1) ? TN_FORMULA(g, "unsqueeze(y, axis)", y, axis) : y;
}

static void top_k(tn_onnx_node *n) {
  const int64_t axis = tn_int(n, "axis", -1), k = n->in[1] ? 0 : tn_required_int(n, "k");
  const bool largest = tn_int(n, "largest", 1);
  tn_int(n, "sorted", 1);  // Sorted is one of the orders that are allowed.
  tn_value **out = tn_add_call(
      n->graph,
      &(tn_call){"topk", .inputs = {n->in, 1}, .output_count = 2, .bound = {{"k", n->in[1]}},
                 .attributes = TN_ATTRIBUTES(TN_INTEGER("k", k), TN_INTEGER("dim", axis),
                                             TN_FLAG("largest", largest))});
  n->out[0] = out[0];
  n->out[1] = out[1];
}

static void accumulate(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0], *axis = n->in[1];
  const bool is_reversed = tn_int(n, "reverse", 0), identity = strcmp(n->op, "cumprod") == 0;
  if (is_reversed) x = TN_FORMULA(g, "flip(x, axis)", x, axis);
  x = TN_CALL(g, n->op, .inputs = TN_VALUES(x), .bound = {{"dim", axis}});
  if (tn_int(n, "exclusive", 0))
    x = TN_FORMULA(g, "pad(x, identity, [1, -1], [axis])", x, identity, axis);
  n->out[0] = is_reversed ? TN_FORMULA(g, "flip(x, axis)", x, axis) : x;
}

static void negative_log_likelihood(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = tn_real(n, n->in[0]), *weights = tn_real(n, n->in[2]),
           *target = tn_add_cast(g, n->in[1], TENON_INT64);
  const bool ignores = tn_attribute(n, "ignore_index", onnx_AttributeProto_INT);
  tn_value *ignored =
      tn_add_values(g, &(int64_t){tn_int(n, "ignore_index", 0)}, TENON_INT64, 0, NULL);
  tn_value *counts = TN_FORMULA(g, "target != ignored | !bool(ignores)", target, ignored, ignores);
  target = TN_FORMULA(g, "where(counts, target, 0)", counts, target);
  tn_value *picked = TN_FORMULA(g, "reshape(movedim(x, 1, -1), [-1, size(x, 1)])", x);
  picked = TN_FORMULA(g, "reshape(gather_nd(picked, reshape(target, [-1, 1]), 1), shape(target))",
                      picked, target);
  tn_value *weight =
      TN_FORMULA(g, "like(counts, x) * gather(weights, target, 0)", counts, x, weights, target);
  tn_value *loss = TN_FORMULA(g, "where(counts, -picked * weight, 0)", counts, picked, weight);
  static const char *const totals[] = {"sum(loss) / sum(weight)", "sum(loss)", "loss"};
  const int total = tn_choice(n, "reduction", (const char *[]){"mean", "sum", "none", NULL});
  n->out[0] = tn_like_first_input(n, TN_FORMULA(g, totals[total], loss, weight));
}

static void cross_entropy(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  n->in[0] = n->out[1] = TN_FORMULA(n->graph, "log_softmax(x, 1)", x);
  negative_log_likelihood(n);
}

// clang-format off
const tn_onnx_op tn_reduction_ops[] = {
    {"ArgMax",                     1, 1, 1, arg_best, NULL},
    {"ArgMin",                     1, 1, 1, arg_best, "least"},
    {"CumProd",                   26, 2, 2, accumulate, "cumprod"},
    {"CumSum",                    11, 2, 2, accumulate, "cumsum"},
    {"NegativeLogLikelihoodLoss", 12, 2, 3, negative_log_likelihood, NULL},
    {"ReduceL1",                   1, 1, 2, reduce, "sum(abs(x), axes, keeps)"},
    {"ReduceL2",                   1, 1, 2, reduce_floats, "l2_norm(x, axes, keeps)"},
    {"ReduceLogSum",               1, 1, 2, reduce, "log(sum(real(x), axes, keeps))"},
    {"ReduceLogSumExp",            1, 1, 2, reduce, NULL},
    {"ReduceMax",                  1, 1, 2, reduce, "amax(x, axes, keeps)"},
    {"ReduceMean",                 1, 1, 2, reduce_floats, "mean(x, axes, keeps)"},
    {"ReduceMin",                  1, 1, 2, reduce, "amin(x, axes, keeps)"},
    {"ReduceProd",                 1, 1, 2, reduce, "prod(x, axes, keeps)"},
    {"ReduceSum",                  1, 1, 2, reduce, "sum(x, axes, keeps)"},
    {"ReduceSumSquare",            1, 1, 2, reduce, "sum(wide(x) * wide(x), axes, keeps)"},
    {"SoftmaxCrossEntropyLoss",   12, 2, 3, cross_entropy, NULL},
    {"TopK",                       1, 1, 2, top_k, NULL},
    {0}};
// clang-format on

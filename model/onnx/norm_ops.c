// Norms and softmax.
#include "model/onnx/node.h"

// x [N, C, ...] as [N, C, pixels].
static tn_value *as_planes(tn_graph *g, tn_value *x) {
  return TN_VIEW(g, TN_RESHAPE, x, tn_add_list(g, TN_INTS(0, 0, -1)));
}
// A vector [C] as [C, 1], which broadcasts with that.
static tn_value *as_column(tn_graph *g, tn_value *x) {
  return TN_VIEW(g, TN_UNSQUEEZE, x, tn_add_list(g, TN_INTS(1)));
}
static tn_value *shaped_like(tn_graph *g, tn_value *x, tn_value *like) {
  return tn_add_shape_op(g, TN_RESHAPE, TN_VALUES(x, tn_add_shape(g, like)), TN_INTS(true));
}

static void instance_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const double eps = tn_float(n, "epsilon", 1e-5F);
  tn_value *y = TN_CALL(
      g, "layer_norm",
      .inputs = TN_VALUES(as_planes(g, n->in[0]), as_column(g, n->in[1]), as_column(g, n->in[2])),
      .attributes = TN_ATTRIBUTES(TN_REAL("eps", eps)));
  n->out[0] = shaped_like(g, y, n->in[0]);
}

static void layer_norm(tn_onnx_node *n) {
  const bool has_statistics = tn_wants_output(n, 1) || tn_wants_output(n, 2);
  const int64_t axis = tn_int(n, "axis", -1);
  const double eps = tn_float(n, "epsilon", 1e-5F);
  const tenon_dtype stash = tn_dtype(n, "stash_type", TENON_FLOAT32);
  tn_value **out = tn_add_call(
      n->graph,
      &(tn_call){"layer_norm", .inputs = {n->in, n->input_count},
                 .output_count = has_statistics ? 3 : 1,
                 .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", axis), TN_REAL("eps", eps),
                                             TN_FLAG("return_statistics", has_statistics))});
  n->out[0] = out[0];
  for (int i = 1; has_statistics && i < 3; i++) n->out[i] = tn_add_cast(n->graph, out[i], stash);
}

// Unlike PyTorch, ONNX keeps the biased variance, and returns the running statistics.
static void train_batch_norm(tn_onnx_node *n, tenon_dtype wide, tn_value **parameters,
                             double momentum) {
  tn_graph *g = n->graph;
  tn_value *x = as_planes(g, tn_add_cast(g, n->in[0], wide));
  tn_value *centered = TN_FORMULA(g, "x - mean(x, [0, 2], 1)", x);
  tn_value *measured[] = {TN_FORMULA(g, "mean(x, [0, 2])", x),
                          TN_FORMULA(g, "mean(centered * centered, [0, 2])", centered)};
  for (int i = 0; i < 2; i++) {
    tn_value *kept = parameters[2 + i], *fresh = measured[i];
    n->out[1 + i] = tn_add_cast(
        g, TN_FORMULA(g, "kept * momentum + fresh * (1 - momentum)", kept, fresh, momentum),
        n->in[3 + i]->dtype);
    n->out[3 + i] = tn_add_cast(g, measured[i], n->in[3 + i]->dtype);
    parameters[2 + i] = measured[i];
  }
}

static void batch_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const tenon_dtype wide = n->in[0]->dtype == TENON_FLOAT64 ? TENON_FLOAT64 : TENON_FLOAT32;
  const double eps = tn_float(n, "epsilon", 1e-5F), momentum = tn_float(n, "momentum", 0.9F);
  if (n->reader->opset < 9 && !tn_int(n, "spatial", 1))
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "attribute 'spatial' must be 1");
  tn_value *in[5] = {n->in[0]};
  for (int i = 1; i < 5; i++) in[i] = tn_add_cast(g, n->in[i], wide);
  if (n->reader->opset < 14 ? n->output_count > 1 : tn_int(n, "training_mode", 0))
    train_batch_norm(n, wide, in + 1, momentum);
  const bool is_vector = in[0]->rank == 1;
  if (is_vector) in[0] = as_column(g, in[0]);
  tn_value *y =
      TN_CALL(g, "batch_norm", .inputs = {in, 5}, .attributes = TN_ATTRIBUTES(TN_REAL("eps", eps)));
  n->out[0] = is_vector ? shaped_like(g, y, n->in[0]) : y;
}

// Before opset 21, it has one scale and bias for each group, and since then for each channel.
static void group_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t groups = tn_required_int(n, "num_groups");
  const double eps = tn_float(n, "epsilon", 1e-5F);
  tn_int(n, "stash_type", 0);
  tn_value *x = n->in[0], *scale = as_column(g, n->in[1]), *bias = as_column(g, n->in[2]);
  tn_value *y =
      TN_FORMULA(g, "layer_norm(reshape(x, [size(x, 0), groups, -1]), none, none, none, -1, eps)",
                 x, groups, eps);
  y = TN_FORMULA(g, "reshape(y, [size(x, 0), size(scale, 0), -1]) * scale + bias", y, x, scale,
                 bias);
  n->out[0] = shaped_like(g, y, x);
}

tn_value *tn_rms_norm(tn_graph *g, tn_value *x, tn_value *scale, int64_t axis, double eps) {
  tn_value *w = TN_FORMULA(g, "wide(x)", x);
  tn_value *axes =
      TN_FORMULA(g, "slice(iota(rank(x)), gather(iota(rank(x)), axis, 0), inf, 0)", x, axis);
  return TN_FORMULA(g, "like(w / sqrt(mean(w * w, axes, 1) + eps) * like(scale, w), scale)", w,
                    axes, eps, scale);
}

static void rms_norm(tn_onnx_node *n) {
  tn_int(n, "stash_type", 0);
  n->out[0] = tn_rms_norm(n->graph, n->in[0], n->in[1], tn_int(n, "axis", -1),
                          tn_float(n, "epsilon", 1e-5F));
}

static void lp_norm(tn_onnx_node *n) {
  const int64_t axis = tn_int(n, "axis", -1), p = tn_int(n, "p", 2);
  if (p != 1 && p != 2) TN_REFUSE_NODE(n, TENON_BAD_FILE, "p must be 1 or 2");
  tn_value *x = tn_real(n, n->in[0]);
  tn_value *norm =
      TN_FORMULA(n->graph, p == 1 ? "sum(abs(x), [axis], 1)" : "l2_norm(x, [axis], 1)", x, axis);
  n->out[0] =
      tn_like_first_input(n, TN_FORMULA(n->graph, "x / where(norm == 0, 1, norm)", x, norm));
}

static void mean_variance_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const tenon_int_list listed = tn_ints(n, "axes");
  tn_value *x = tn_real(n, n->in[0]),
           *axes = tn_add_list(g, listed.count ? listed : TN_INTS(0, 2, 3));
  x = TN_FORMULA(g, "x - mean(x, axes, 1)", x, axes);
  n->out[0] = tn_like_first_input(
      n, TN_FORMULA(g, "x / (sqrt(mean(x * x, axes, 1)) + 0.000000001)", x, axes));
}

// The channels are pooled as an image's rows would be.
static void local_response_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t size = tn_required_int(n, "size");
  const double alpha = tn_float(n, "alpha", 1e-4F), beta = tn_float(n, "beta", 0.75),
               bias = tn_float(n, "bias", 1);
  tn_value *x = tn_real(n, n->in[0]), *squares = as_planes(g, TN_OP(g, "mul", x, x));
  squares =
      TN_CALL(g, "avg_pool", .inputs = TN_VALUES(TN_FORMULA(g, "unsqueeze(squares, 1)", squares)),
              .attributes = TN_ATTRIBUTES(TN_INT_LIST("kernel", TN_INTS(size, 1)),
                                          TN_CHOICE("auto_pad", "same_upper")));
  n->out[0] = tn_like_first_input(
      n, TN_FORMULA(g, "x / pow(reshape(squares, shape(x)) * alpha + bias, beta)", x, squares,
                    alpha, bias, beta));
}

// Before opset 13 it takes all the dimensions from `axis` on together.
static void softmax(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0];
  const bool is_old = n->reader->opset < 13;
  int64_t axis = tn_int(n, "axis", is_old ? 1 : -1);
  const bool flattens = is_old && axis != -1 && (axis < 0 || axis != x->rank - 1);
  if (flattens) x = tn_add_shape_op(g, TN_FLATTEN, TN_VALUES(x), TN_INTS(axis)), axis = -1;
  tn_value *y = TN_FORMULA(g, n->op, x, axis);
  n->out[0] = flattens ? shaped_like(g, y, n->in[0]) : y;
}

// clang-format off
const tn_onnx_op tn_norm_ops[] = {
    {"BatchNormalization",           7, 5, 5, batch_norm, NULL},
    {"GroupNormalization",          18, 3, 3, group_norm, NULL},
    {"Hardmax",                      1, 1, 1, softmax, "like(positions(x, axis) == unsqueeze(argmax(x, axis), axis), x)"},
    {"InstanceNormalization",        6, 3, 3, instance_norm, NULL},
    {"LRN",                          1, 1, 1, local_response_norm, NULL},
    {"LayerNormalization",           1, 2, 3, layer_norm, NULL},
    {"LogSoftmax",                   1, 1, 1, softmax, "log_softmax(x, axis)"},
    {"LpNormalization",              1, 1, 1, lp_norm, NULL},
    {"MeanVarianceNormalization",    9, 1, 1, mean_variance_norm, NULL},
    {"RMSNormalization",            23, 2, 2, rms_norm, NULL},
    {"SimplifiedLayerNormalization", 1, 2, 2, rms_norm, NULL},
    {"Softmax",                      1, 1, 1, softmax, "softmax(x, axis)"},
    {0}};
// clang-format on

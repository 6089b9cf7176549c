// Convolution, pooling, norms and softmax.
#include "model/onnx/node.h"

// What conv, max_pool and col2im share.
typedef struct window {
  tenon_int_list stride, dilation, padding;
  const char *auto_pad;
} window;

#define WINDOW_ATTRIBUTES(w)                                                \
  TN_INT_LIST("stride", (w).stride), TN_INT_LIST("dilation", (w).dilation), \
      TN_INT_LIST("padding", (w).padding), TN_CHOICE("auto_pad", (w).auto_pad)

static window read_window(tn_onnx_node *n, bool *is_valid_only) {
  const int mode = tn_choice(n, "auto_pad",
                             (const char *[]){"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL});
  window w = {tn_ints(n, "strides"), tn_ints(n, "dilations"), tn_ints(n, "pads"),
              (const char *[]){"none", "same_upper", "same_lower", "none"}[mode]};
  if (mode) w.padding = (tenon_int_list){0};
  if (is_valid_only) *is_valid_only = mode == 3;
  return w;
}

static void conv(tn_onnx_node *n) {
  const window w = read_window(n, NULL);
  const tn_value *weight = n->in[1];
  const tenon_int_list kernel = tn_ints(n, "kernel_shape");
  if (kernel.count && weight->shape &&
      (kernel.count != weight->rank - 2 ||
       memcmp(kernel.items, weight->shape + 2, (size_t)kernel.count * sizeof(int64_t)) != 0))
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "kernel_shape is not that of the weight %s",
                   tenon_format_shape(weight->rank, weight->shape).text);
  const int64_t groups = tn_int(n, "group", 1);
  n->out[0] =
      TN_CALL(n->graph, "conv", .inputs = {n->in, n->input_count},
              .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w), TN_INTEGER("groups", groups)));
}

static void max_pool(tn_onnx_node *n) {
  bool is_valid_only;
  const window w = read_window(n, &is_valid_only);
  const tenon_int_list kernel = tn_ints(n, "kernel_shape");
  const bool rounds_up = tn_int(n, "ceil_mode", 0) && !is_valid_only,
             is_column_major = tn_int(n, "storage_order", 0);
  const bool has_indices = tn_wants_output(n, 1), is_integer = tn_is_integer(n->in[0]);
  tn_value *x = is_integer ? tn_add_cast(n->graph, n->in[0], TENON_FLOAT32) : n->in[0];
  tn_value **out = tn_add_call(
      n->graph,
      &(tn_call){"max_pool", .inputs = TN_VALUES(x), .output_count = 1 + has_indices,
                 .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w), TN_INT_LIST("kernel", kernel),
                                             TN_FLAG("ceil_mode", rounds_up),
                                             TN_FLAG("return_indices", has_indices),
                                             TN_FLAG("column_major", is_column_major))});
  n->out[0] = is_integer ? tn_add_cast(n->graph, out[0], n->in[0]->dtype) : out[0];
  if (has_indices) n->out[1] = out[1];
}

static void col2im(tn_onnx_node *n) {
  const window w = read_window(n, NULL);
  const bool is_integer = tn_is_integer(n->in[0]);
  tn_value *x = is_integer ? tn_add_cast(n->graph, n->in[0], TENON_FLOAT64) : n->in[0];
  x = TN_CALL(n->graph, "col2im", .inputs = TN_VALUES(x),
              .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w)),
              .bound = {{"output_size", n->in[1]}, {"kernel", n->in[2]}});
  n->out[0] = is_integer ? tn_add_cast(n->graph, x, n->in[0]->dtype) : x;
}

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

static tn_value *mean_over(tn_graph *g, tn_value *x, tn_value *axes, bool keeps) {
  return TN_CALL(g, "mean", .inputs = TN_VALUES(x),
                 .attributes = TN_ATTRIBUTES(TN_FLAG("keepdim", keeps)), .bound = {{"dims", axes}});
}

static void global_average_pool(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *spatial = tn_add_shape_op(g, TN_SHAPE, TN_VALUES(n->in[0]), TN_INTS(2, TENON_MAX_RANK));
  tn_value *axes = TN_CALL(
      g, "arange",
      .inputs = TN_VALUES(tn_add_scalar(g, TENON_INT64, 2), tn_add_scalar(g, TENON_INT64, 1)),
      .bound = {{"count", tn_add_shape(g, spatial)}});
  n->out[0] = n->in[0]->rank == 2 ? n->in[0] : mean_over(g, n->in[0], axes, true);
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
  tenon_dtype stash = 0;
  const int64_t stash_type = tn_int(n, "stash_type", onnx_TensorProto_FLOAT);
  if (n->graph->status == TENON_OK) n->graph->status = tn_read_dtype(stash_type, &stash);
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
  tn_value *x = as_planes(g, tn_add_cast(g, n->in[0], wide)), *axes = tn_add_list(g, TN_INTS(0, 2));
  tn_value *mean = mean_over(g, x, axes, false), *centered = TN_OP(g, "sub", x, as_column(g, mean));
  tn_value *measured[] = {mean, mean_over(g, TN_OP(g, "mul", centered, centered), axes, false)};
  for (int i = 0; i < 2; i++) {
    tn_value *kept = TN_OP(g, "mul", parameters[2 + i], tn_add_scalar(g, wide, momentum));
    tn_value *fresh = TN_OP(g, "mul", measured[i], tn_add_scalar(g, wide, 1 - momentum));
    n->out[1 + i] = tn_add_cast(g, TN_OP(g, "add", kept, fresh), n->in[3 + i]->dtype);
    n->out[3 + i] = tn_add_cast(g, measured[i], n->in[3 + i]->dtype);
    parameters[2 + i] = measured[i];
  }
}

static void batch_norm(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const tenon_dtype wide = n->in[0]->dtype == TENON_FLOAT64 ? TENON_FLOAT64 : TENON_FLOAT32;
  const double eps = tn_float(n, "epsilon", 1e-5F), momentum = tn_float(n, "momentum", 0.9F);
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

// Before opset 13 it normalises all the dimensions from `axis` on together.
static void softmax(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0];
  const bool is_old = n->reader->opset < 13;
  const int64_t axis = tn_int(n, "axis", is_old ? 1 : -1);
  if (is_old && axis != -1 && (axis < 0 || axis != x->rank - 1)) {
    n->out[0] = shaped_like(
        g, TN_OP(g, "softmax", tn_add_shape_op(g, TN_FLATTEN, TN_VALUES(x), TN_INTS(axis))), x);
  } else {
    n->out[0] = TN_CALL(g, "softmax", .inputs = TN_VALUES(x),
                        .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", axis)));
  }
}

// clang-format off
const tn_onnx_op tn_layer_ops[] = {
    {"BatchNormalization",    11, 5, 5, batch_norm, NULL},
    {"Col2Im",                18, 3, 3, col2im, NULL},
    {"Conv",                  11, 2, 3, conv, NULL},
    {"GlobalAveragePool",     11, 1, 1, global_average_pool, NULL},
    {"InstanceNormalization", 11, 3, 3, instance_norm, NULL},
    {"LayerNormalization",    17, 2, 3, layer_norm, NULL},
    {"MaxPool",               11, 1, 1, max_pool, NULL},
    {"Softmax",               11, 1, 1, softmax, NULL},
    {0}};
// clang-format on

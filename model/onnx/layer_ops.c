// Convolution and pooling.
#include "model/onnx/node.h"

// What conv, max_pool and col2im share.
typedef struct window {
  tenon_int_list stride, dilation, padding;
  const char *auto_pad;
} window;

#define WINDOW_ATTRIBUTES(w)                                                \
  TN_INT_LIST("stride", (w).stride), TN_INT_LIST("dilation", (w).dilation), \
      TN_INT_LIST("padding", (w).padding), TN_CHOICE("auto_pad", (w).auto_pad)

enum { SAME_UPPER = 1, SAME_LOWER, VALID };

static int read_auto_pad(tn_onnx_node *n) {
  return tn_choice(n, "auto_pad",
                   (const char *[]){"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL});
}

static bool rounds_up(tn_onnx_node *n) {
  return tn_int(n, "ceil_mode", 0) && read_auto_pad(n) != VALID;
}

static window read_window(tn_onnx_node *n) {
  const int mode = read_auto_pad(n);
  window w = {tn_ints(n, "strides"), tn_ints(n, "dilations"), tn_ints(n, "pads"),
              (const char *[]){"none", "same_upper", "same_lower", "none"}[mode]};
  if (mode) w.padding = (tenon_int_list){0};
  return w;
}

tn_value *tn_convolve(tn_onnx_node *n, tn_value *x, tn_value *weight, tn_value *bias) {
  const window w = read_window(n);
  const tenon_int_list kernel = tn_ints(n, "kernel_shape");
  if (kernel.count && weight->shape &&
      (kernel.count != weight->rank - 2 ||
       memcmp(kernel.items, weight->shape + 2, (size_t)kernel.count * sizeof(int64_t)) != 0))
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "kernel_shape is not that of the weight %s",
                   tenon_format_shape(weight->rank, weight->shape).text);
  const int64_t groups = tn_int(n, "group", 1);
  return TN_CALL(n->graph, "conv", .inputs = TN_VALUES(x, weight, bias),
                 .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w), TN_INTEGER("groups", groups)));
}

static void conv(tn_onnx_node *n) { n->out[0] = tn_convolve(n, n->in[0], n->in[1], n->in[2]); }

static void max_pool(tn_onnx_node *n) {
  const window w = read_window(n);
  const tenon_int_list kernel = tn_ints(n, "kernel_shape");
  const bool is_rounded_up = rounds_up(n), is_column_major = tn_int(n, "storage_order", 0);
  const bool has_indices = tn_wants_output(n, 1), is_integer = tn_is_integer(n->in[0]);
  tn_value *x = is_integer ? tn_add_cast(n->graph, n->in[0], TENON_FLOAT32) : n->in[0];
  tn_value **out = tn_add_call(
      n->graph,
      &(tn_call){"max_pool", .inputs = TN_VALUES(x), .output_count = 1 + has_indices,
                 .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w), TN_INT_LIST("kernel", kernel),
                                             TN_FLAG("ceil_mode", is_rounded_up),
                                             TN_FLAG("return_indices", has_indices),
                                             TN_FLAG("column_major", is_column_major))});
  n->out[0] = is_integer ? tn_add_cast(n->graph, out[0], n->in[0]->dtype) : out[0];
  if (has_indices) n->out[1] = out[1];
}

static void col2im(tn_onnx_node *n) {
  const window w = read_window(n);
  const bool is_integer = tn_is_integer(n->in[0]);
  tn_value *x = is_integer ? tn_add_cast(n->graph, n->in[0], TENON_FLOAT64) : n->in[0];
  x = TN_CALL(n->graph, "col2im", .inputs = TN_VALUES(x),
              .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w)),
              .bound = {{"output_size", n->in[1]}, {"kernel", n->in[2]}});
  n->out[0] = is_integer ? tn_add_cast(n->graph, x, n->in[0]->dtype) : x;
}

static tn_value *average(tn_onnx_node *n, tn_value *x, bool counts_padding, int64_t divisor) {
  const window w = read_window(n);
  const tenon_int_list kernel = tn_ints(n, "kernel_shape");
  const bool is_rounded_up = rounds_up(n);
  return TN_CALL(n->graph, "avg_pool", .inputs = TN_VALUES(x),
                 .attributes = TN_ATTRIBUTES(WINDOW_ATTRIBUTES(w), TN_INT_LIST("kernel", kernel),
                                             TN_FLAG("ceil_mode", is_rounded_up),
                                             TN_FLAG("count_include_pad", counts_padding),
                                             TN_INTEGER("divisor_override", divisor)));
}

static void average_pool(tn_onnx_node *n) {
  n->out[0] = average(n, n->in[0], tn_int(n, "count_include_pad", 0), 0);
}

static void lp_pool(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  const int64_t p = tn_int(n, "p", 2);
  tn_value *sums = average(n, TN_FORMULA(n->graph, "pow(abs(wide(x)), p)", x, p), true, 1);
  n->out[0] = TN_FORMULA(n->graph, "like(pow(sums, 1 / p), x)", sums, p, x);
}

static void global_pool(tn_onnx_node *n) {
  tn_value *x = n->in[0], *axes = TN_FORMULA(n->graph, "iota(rank(x) - 2) + 2", x);
  const int64_t p = strstr(n->op, "pow") ? tn_int(n, "p", 2) : 0;
  n->out[0] = x->rank == 2 ? x : TN_FORMULA(n->graph, n->op, x, axes, p);
}

// The attribute's list, or else `otherwise` for each of the spatial axes.
static tn_value *per_axis(tn_onnx_node *n, const char *name, tn_value *axes, int otherwise) {
  const tenon_int_list list = tn_ints(n, name);
  return list.count ? tn_add_list(n->graph, list)
                    : TN_FORMULA(n->graph, "expand(int64(otherwise), axes)", otherwise, axes);
}

// The sizes of an image that has so many windows and no padding.
static tn_value *covered_sizes(tn_onnx_node *n, tn_value *windows, tn_value *kernel) {
  tn_value *axes = tn_add_shape(n->graph, kernel), *stride = per_axis(n, "strides", axes, 1),
           *dilation = per_axis(n, "dilations", axes, 1);
  return TN_FORMULA(n->graph, "(windows - 1) * stride + (kernel - 1) * dilation + 1", windows,
                    stride, kernel, dilation);
}

// What to crop from the whole of a transposed convolution: before each axis, and then after.
static tn_value *transposed_padding(tn_onnx_node *n, tn_value *whole, tn_value *windows) {
  tn_graph *g = n->graph;
  const int mode = read_auto_pad(n);
  const bool is_same = mode == SAME_UPPER || mode == SAME_LOWER, is_odd_first = mode != SAME_UPPER;
  tn_value *axes = tn_add_shape(g, whole), *extra = per_axis(n, "output_padding", axes, 0),
           *stride = per_axis(n, "strides", axes, 1),
           *pads = per_axis(n, "pads", TN_FORMULA(g, "2 * axes", axes), 0);
  const tenon_int_list given = tn_ints(n, "output_shape");
  if (!given.count && !is_same)
    return TN_FORMULA(g, mode ? "[0 * extra, -extra]" : "pads - [0 * extra, extra]", pads, extra);
  tn_value *wanted = given.count ? tn_add_list(g, given) : TN_OP(g, "mul", windows, stride);
  wanted = TN_FORMULA(g, "slice(wanted, -axes, inf, 0)", wanted, axes);
  tn_value *before = TN_FORMULA(g, "maximum(whole + extra - wanted + is_odd_first, 0) / 2", whole,
                                extra, wanted, is_odd_first);
  return TN_FORMULA(g, "[before, whole - wanted - before]", before, whole, wanted);
}

// A product gives each input pixel's window of the result, and col2im adds those up.
static void conv_transpose(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t groups = tn_int(n, "group", 1);
  tn_value *x = n->in[0], *w = n->in[1], *bias = n->in[2];
  tn_value *windows = TN_FORMULA(g, "shape(x, 2)", x), *kernel = TN_FORMULA(g, "shape(w, 2)", w);
  tn_value *whole = covered_sizes(n, windows, kernel),
           *crop = transposed_padding(n, whole, windows);
  tn_ints(n, "kernel_shape");  // The weight's shape has it.
  tn_value *depth = TN_FORMULA(g, "size(w, 0) / groups", w, groups);
  tn_value *y = TN_FORMULA(g,
                           "matmul(transpose(reshape(w, [groups, depth, -1]), [0, 2, 1]), "
                           "reshape(x, [size(x, 0), groups, depth, prod(windows)]))",
                           w, groups, depth, x, windows);
  y = TN_FORMULA(g, "reshape(y, [size(y, 0), size(y, 2) * groups, size(y, 3)])", y, groups);
  const tenon_int_list stride = tn_ints(n, "strides"), dilation = tn_ints(n, "dilations");
  y = TN_CALL(g, "col2im", .inputs = TN_VALUES(y),
              .bound = {{"output_size", whole}, {"kernel", kernel}},
              .attributes =
                  TN_ATTRIBUTES(TN_INT_LIST("stride", stride), TN_INT_LIST("dilation", dilation)));
  n->out[0] = TN_FORMULA(g, "pad(y, none, -crop, iota(rank(w) - 2) + 2) + along(bias, w, 1)", y,
                         crop, w, bias);
}

// The indices count in the sizes that the pooling implies, whatever the output's are.
static void max_unpool(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0], *indices = n->in[1], *wanted = n->in[2],
           *kernel = tn_add_list(g, tn_ints(n, "kernel_shape"));
  tn_value *whole = covered_sizes(n, TN_FORMULA(g, "shape(x, 2)", x), kernel),
           *pads = per_axis(n, "pads", TN_FORMULA(g, "2 * shape(kernel)", kernel), 0);
  tn_value *sizes =
      TN_FORMULA(g, "[shape(x, 0, 2), whole - sum(reshape(pads, [2, -1]), [0])]", x, whole, pads);
  tn_value *y = TN_FORMULA(
      g, "reshape(scatter_nd(expand(like(0, x), [prod(sizes)]), unsqueeze(indices, -1), x), sizes)",
      x, sizes, indices);
  n->out[0] =
      wanted ? TN_FORMULA(g, "pad(y, none, [0 * sizes, wanted - sizes])", y, sizes, wanted) : y;
}

static void causal_conv(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0], *w = n->in[1], *past = n->in[3];
  tn_value *all = TN_FORMULA(
      g, past ? "concat(past, x, 2)" : "pad(x, none, [size(w, 2) - 1, 0], [2])", past, x, w);
  if (!w->shape || w->rank != 3)
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "its weight must have a fixed shape of rank 3");
  if (!w->shape || g->status != TENON_OK) return;
  tn_value *y = TN_CALL(g, "conv", .inputs = TN_VALUES(all, w, n->in[2]),
                        .attributes = TN_ATTRIBUTES(TN_INTEGER("groups", w->shape[0])));
  const bool activates =
      tn_choice(n, "activation", (const char *[]){"none", "silu", "swish", NULL});
  n->out[0] = activates ? TN_FORMULA(g, "sigmoid(y) * y", y) : y;
  n->out[1] = TN_FORMULA(g, "slice(all, size(x, 2), inf, 2)", all, x);
}

// clang-format off
const tn_onnx_op tn_layer_ops[] = {
    {"AveragePool",          1, 1, 1, average_pool, NULL},
    {"CausalConvWithState", 27, 2, 4, causal_conv, NULL},
    {"Col2Im",              18, 3, 3, col2im, NULL},
    {"Conv",                 1, 2, 3, conv, NULL},
    {"ConvTranspose",        1, 2, 3, conv_transpose, NULL},
    {"GlobalAveragePool",    1, 1, 1, global_pool, "mean(x, axes, 1)"},
    {"GlobalLpPool",         2, 1, 1, global_pool, "like(pow(sum(pow(abs(wide(x)), p), axes, 1), 1 / p), x)"},
    {"GlobalMaxPool",        1, 1, 1, global_pool, "amax(x, axes, 1)"},
    {"LpPool",               2, 1, 1, lp_pool, NULL},
    {"MaxPool",              1, 1, 1, max_pool, NULL},
    {"MaxUnpool",            9, 2, 3, max_unpool, NULL},
    {0}};
// clang-format on

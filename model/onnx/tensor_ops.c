// Ops that make, view and join tensors.
#include "model/onnx/node.h"

static void cast(tn_onnx_node *n) {
  if (!n->in[1] && !tn_required_int(n, "to"))
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "0 is not one of ONNX's types");
  const tenon_dtype to = n->in[1] ? n->in[1]->dtype : tn_dtype(n, "to", 0);
  // These two concern only float8.
  tn_int(n, "saturate", 1);
  tn_attribute(n, "round_mode", onnx_AttributeProto_STRING);
  n->out[0] = tn_add_cast(n->graph, n->in[0], to);
}

static tn_value *tensor_attribute(tn_onnx_node *n, const char *name) {
  const onnx_AttributeProto *found = tn_attribute(n, name, onnx_AttributeProto_TENSOR);
  return found && onnx_AttributeProto_has_t(found)
             ? tn_read_tensor(n->reader, onnx_AttributeProto_t(found))
             : NULL;
}

static tn_value *read_constant(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const onnx_AttributeProto *found;
  size_t count;
  if (tn_attribute(n, "value_int", onnx_AttributeProto_INT))
    return tn_add_values(g, &(int64_t){tn_int(n, "value_int", 0)}, TENON_INT64, 0, NULL);
  if (tn_attribute(n, "value_ints", onnx_AttributeProto_INTS))
    return tn_add_list(g, tn_ints(n, "value_ints"));
  if (tn_attribute(n, "value_float", onnx_AttributeProto_FLOAT))
    return tn_add_scalar(g, TENON_FLOAT32, tn_float(n, "value_float", 0));
  if ((found = tn_attribute(n, "value_floats", onnx_AttributeProto_FLOATS))) {
    const float *items = onnx_AttributeProto_floats(found, &count);
    return tn_add_values(g, items, TENON_FLOAT32, TENON_DIMS((int64_t)count));
  }
  found = tn_attribute(n, "sparse_value", onnx_AttributeProto_SPARSE_TENSOR);
  if (found && onnx_AttributeProto_has_sparse_tensor(found))
    return tn_read_sparse_tensor(n->reader, onnx_AttributeProto_sparse_tensor(found));
  return tensor_attribute(n, "value");
}

static void constant(tn_onnx_node *n) { n->out[0] = read_constant(n); }

static void constant_of_shape(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *value = tensor_attribute(n, "value");
  value = value ? TN_VIEW(g, TN_RESHAPE, value, tn_add_list(g, (tenon_int_list){0}))
                : tn_add_scalar(g, TENON_FLOAT32, 0);
  n->out[0] = TN_VIEW(g, TN_EXPAND, value, n->in[0]);
}

static void range(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const tenon_dtype wide = tn_is_integer(n->in[0]) ? TENON_INT64 : TENON_FLOAT64;
  tn_int(n, "stash_type", 0);  // arange always works in float64.
  tn_value *count = TN_VIEW(g, TN_RANGE_LENGTH, tn_add_cast(g, n->in[0], wide),
                            tn_add_cast(g, n->in[1], wide), tn_add_cast(g, n->in[2], wide));
  n->out[0] =
      TN_CALL(g, "arange", .inputs = TN_VALUES(n->in[0], n->in[2]), .bound = {{"count", count}});
}

static void shape(tn_onnx_node *n) {
  const int64_t start = tn_int(n, "start", 0), end = tn_int(n, "end", TENON_MAX_RANK);
  n->out[0] = tn_add_shape_op(n->graph, TN_SHAPE, TN_VALUES(n->in[0]), TN_INTS(start, end));
}

static void reshape(tn_onnx_node *n) {
  const bool allows_zero = tn_int(n, "allowzero", 0);
  n->out[0] = tn_add_shape_op(n->graph, TN_RESHAPE, (tn_values){n->in, 2}, TN_INTS(allows_zero));
}

static void flatten(tn_onnx_node *n) {
  const int64_t axis = tn_int(n, "axis", 1);
  n->out[0] = tn_add_shape_op(n->graph, TN_FLATTEN, (tn_values){n->in, 1}, TN_INTS(axis));
}

static void squeeze(tn_onnx_node *n) {
  n->out[0] = TN_VIEW(n->graph, TN_SQUEEZE, n->in[0], tn_ints_or_input(n, "axes", 1));
}
static void unsqueeze(tn_onnx_node *n) {
  n->out[0] = TN_VIEW(n->graph, TN_UNSQUEEZE, n->in[0], tn_ints_or_input(n, "axes", 1));
}
static void transpose(tn_onnx_node *n) {
  n->out[0] = TN_VIEW(n->graph, TN_TRANSPOSE, n->in[0], tn_ints_or_input(n, "perm", 1));
}
static void expand(tn_onnx_node *n) {
  n->out[0] = TN_VIEW(n->graph, TN_EXPAND, n->in[0], n->in[1]);
}

static void slice(tn_onnx_node *n) {
  tn_value *starts = tn_ints_or_input(n, "starts", 1), *ends = tn_ints_or_input(n, "ends", 2),
           *axes = tn_ints_or_input(n, "axes", 3);
  if (!starts || !ends) TN_REFUSE_NODE(n, TENON_BAD_FILE, "its starts or ends are missing");
  n->out[0] = TN_VIEW(n->graph, TN_SLICE, n->in[0], starts, ends, axes, n->in[4]);
}

static void split(tn_onnx_node *n) {
  tn_value *sizes = tn_ints_or_input(n, "split", 1);
  const int64_t axis = tn_int(n, "axis", 0);
  if (tn_int(n, "num_outputs", n->output_count) != n->output_count)
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "num_outputs is not the number of its outputs");
  for (int i = 0; i < n->output_count; i++)
    n->out[i] = tn_add_shape_op(n->graph, TN_SPLIT, TN_VALUES(n->in[0], sizes),
                                TN_INTS(axis, i, n->output_count));
}

static void concat(tn_onnx_node *n) {
  const int64_t axis = tn_required_int(n, "axis");
  n->out[0] = TN_CALL(n->graph, "concat", .inputs = {n->in, n->input_count},
                      .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", axis)));
}

static void pad(tn_onnx_node *n) {
  static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
  const char *mode = modes[tn_choice(n, "mode", modes)];
  tn_value *pads = tn_ints_or_input(n, "pads", 1), *value = n->in[2];
  if (n->reader->opset < 11)
    value = tn_add_scalar(n->graph, n->in[0]->dtype, tn_float(n, "value", 0));
  n->out[0] = TN_CALL(n->graph, "pad", .inputs = TN_VALUES(n->in[0], value),
                      .attributes = TN_ATTRIBUTES(TN_CHOICE("mode", mode)),
                      .bound = {{"pads", pads}, {"dims", n->in[3]}});
}

static void trilu(tn_onnx_node *n) {
  tn_value *x = n->in[0], *k = n->in[1];
  tn_value *above = TN_FORMULA(
      n->graph, "iota(size(x, -1)) - unsqueeze(iota(size(x, -2)), 1) - reshape(k, [])", x, k);
  n->out[0] = TN_FORMULA(
      n->graph, tn_int(n, "upper", 1) ? "where(above >= 0, x, 0)" : "where(above <= 0, x, 0)",
      above, x);
}

static void eye_like(tn_onnx_node *n) {
  tn_value *x = n->in[0];
  const int64_t k = tn_int(n, "k", 0);
  const tenon_dtype dtype = tn_dtype(n, "dtype", x->dtype);
  n->out[0] = tn_add_cast(
      n->graph, TN_FORMULA(n->graph, "positions(x, 1) - positions(x, 0) == k", x, k), dtype);
}

// clang-format off
const tn_onnx_op tn_tensor_ops[] = {
    {"Cast",             6, 1, 1, cast, NULL},
    {"CastLike",        15, 2, 2, cast, NULL},
    {"Concat",           4, 1, TN_ANY_NUMBER, concat, NULL},
    {"Constant",         1, 0, 0, constant, NULL},
    {"ConstantOfShape",  9, 1, 1, constant_of_shape, NULL},
    {"Expand",           8, 2, 2, expand, NULL},
    {"EyeLike",          9, 1, 1, eye_like, NULL},
    {"Flatten",          1, 1, 1, flatten, NULL},
    {"Identity",         1, 1, 1, tn_lower_formula, "x"},
    {"Pad",              2, 1, 4, pad, NULL},
    {"Range",           11, 3, 3, range, NULL},
    {"Reshape",          5, 2, 2, reshape, NULL},
    {"Shape",            1, 1, 1, shape, NULL},
    {"Size",             1, 1, 1, tn_lower_formula, "prod(shape(x))"},
    {"Slice",            1, 1, 5, slice, NULL},
    {"Split",            2, 1, 2, split, NULL},
    {"Squeeze",          1, 1, 2, squeeze, NULL},
    {"Tile",             6, 2, 2, tn_lower_formula, "tile(x, y)"},
    {"Transpose",        1, 1, 1, transpose, NULL},
    {"Trilu",           14, 1, 2, trilu, NULL},
    {"Unsqueeze",        1, 1, 2, unsqueeze, NULL},
    {0}};
// clang-format on

// Ops that make, view, pick and place elements.
#include "model/onnx/node.h"
#include "tenon/ops.h"

static void identity(tn_onnx_node *n) { n->out[0] = n->in[0]; }

static void cast(tn_onnx_node *n) {
  tenon_dtype to = 0;
  const int64_t type = tn_required_int(n, "to");
  // These two concern only float8.
  tn_int(n, "saturate", 1);
  tn_attribute(n, "round_mode", onnx_AttributeProto_STRING);
  if (n->graph->status == TENON_OK) n->graph->status = tn_read_dtype(type, &to);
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
  n->out[0] = TN_VIEW(n->graph, TN_SLICE, n->in[0], n->in[1], n->in[2], n->in[3], n->in[4]);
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

static tn_value *take(tn_graph *g, tn_value *x, tn_value *indices, int64_t axis) {
  return TN_CALL(g, "gather", .inputs = TN_VALUES(x, indices),
                 .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", axis)));
}

static void gather(tn_onnx_node *n) {
  n->out[0] = take(n->graph, n->in[0], n->in[1], tn_int(n, "axis", 0));
}

static void gather_nd(tn_onnx_node *n) {
  const int64_t shared = tn_int(n, "batch_dims", 0);
  n->out[0] = TN_CALL(n->graph, "gather_nd", .inputs = {n->in, 2},
                      .attributes = TN_ATTRIBUTES(TN_INTEGER("batch_dims", shared)));
}

// Each element's own coordinates, but for that along `axis`, make a gather_nd.
static void gather_elements(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int rank = n->in[1]->rank < 0 ? n->in[0]->rank : n->in[1]->rank;
  const int64_t axis = tn_int(n, "axis", 0);
  if (rank < 0) TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "GatherElements needs inputs of a fixed rank");
  if (axis < -rank || axis >= rank || (n->in[0]->rank >= 0 && n->in[0]->rank != rank))
    TN_REFUSE_NODE(n, TENON_BAD_FILE,
                   "the data and the indices must have one rank, with the axis in it");
  if (g->status != TENON_OK) return;
  tn_value *indices = tn_add_cast(g, n->in[1], TENON_INT64), *coordinates[TENON_MAX_RANK];
  indices = TN_VIEW(g, TN_UNSQUEEZE, indices, tn_add_list(g, TN_INTS(-1)));
  tn_value *zero = tn_add_scalar(g, TENON_INT64, 0), *one = tn_add_scalar(g, TENON_INT64, 1);
  for (int dim = 0; dim < rank; dim++) {
    coordinates[dim] = indices;
    if (dim == (axis + rank) % rank) continue;
    static const int64_t along_first[TENON_MAX_RANK + 1] = {-1, 1, 1, 1, 1, 1, 1, 1, 1};
    tn_value *size = tn_add_shape_op(g, TN_SHAPE, TN_VALUES(indices), TN_INTS(dim, dim + 1));
    tn_value *own =
        TN_CALL(g, "arange", .inputs = TN_VALUES(zero, one), .bound = {{"count", size}});
    own =
        TN_VIEW(g, TN_RESHAPE, own, tn_add_list(g, (tenon_int_list){along_first, rank + 1 - dim}));
    coordinates[dim] = TN_VIEW(g, TN_EXPAND, own, tn_add_shape(g, indices));
  }
  tn_value *joined = TN_CALL(g, "concat", .inputs = {coordinates, rank},
                             .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", -1)));
  n->out[0] = TN_OP(g, "gather_nd", n->in[0], joined);
}

static void tile(tn_onnx_node *n) {
  n->out[0] = TN_CALL(n->graph, "tile", .inputs = {n->in, 1}, .bound = {{"repeats", n->in[1]}});
}

static void pad(tn_onnx_node *n) {
  static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
  const char *mode = modes[tn_choice(n, "mode", modes)];
  n->out[0] = TN_CALL(n->graph, "pad", .inputs = TN_VALUES(n->in[0], n->in[2]),
                      .attributes = TN_ATTRIBUTES(TN_CHOICE("mode", mode)),
                      .bound = {{"pads", n->in[1]}, {"dims", n->in[3]}});
}

static tn_value *first_occurrence(tn_graph *g, tn_value *ids, tn_value *count) {
  return TN_CALL(g, "first_occurrence", .inputs = TN_VALUES(ids), .bound = {{"count", count}});
}

// Returns the values, the inverse and the counts.
static tn_value **sorted_unique(tn_graph *g, tn_value *x, int64_t axis) {
  return tn_add_call(g, &(tn_call){"unique", .inputs = TN_VALUES(x), .output_count = 3,
                                   .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", axis),
                                                               TN_FLAG("return_inverse", true),
                                                               TN_FLAG("return_counts", true))});
}

// Unsorted, the values come in the order of their first occurrences.
static void unique(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t axis = tn_int(n, "axis", TENON_FLATTEN);
  tn_value **found = sorted_unique(g, n->in[0], axis), *count = tn_add_shape(g, found[2]);
  n->out[0] = found[0];
  n->out[2] = TN_VIEW(g, TN_RESHAPE, found[1], tn_add_list(g, TN_INTS(-1)));
  n->out[1] = first_occurrence(g, n->out[2], count);
  n->out[3] = found[2];
  if (tn_int(n, "sorted", 1)) return;
  tn_value **ranked = sorted_unique(g, n->out[1], TENON_FLATTEN),
           *order = first_occurrence(g, ranked[1], count);
  n->out[0] = take(g, found[0], order, axis == TENON_FLATTEN ? 0 : axis);
  n->out[1] = ranked[0];
  n->out[2] = take(g, ranked[1], n->out[2], 0);
  n->out[3] = take(g, found[2], order, 0);
}

// clang-format off
const tn_onnx_op tn_tensor_ops[] = {
    {"Cast",            11, 1, 1, cast, NULL},
    {"Concat",          11, 1, TN_ANY_NUMBER, concat, NULL},
    {"Constant",        11, 0, 0, constant, NULL},
    {"ConstantOfShape", 11, 1, 1, constant_of_shape, NULL},
    {"Expand",          11, 2, 2, expand, NULL},
    {"Flatten",         11, 1, 1, flatten, NULL},
    {"Gather",          11, 2, 2, gather, NULL},
    {"GatherElements",  11, 2, 2, gather_elements, NULL},
    {"GatherND",        11, 2, 2, gather_nd, NULL},
    {"Identity",        11, 1, 1, identity, NULL},
    {"Pad",             11, 2, 4, pad, NULL},
    {"Range",           11, 3, 3, range, NULL},
    {"Reshape",         11, 2, 2, reshape, NULL},
    {"Shape",           11, 1, 1, shape, NULL},
    {"Slice",           11, 3, 5, slice, NULL},
    {"Split",           11, 1, 2, split, NULL},
    {"Squeeze",         11, 1, 2, squeeze, NULL},
    {"Tile",            11, 2, 2, tile, NULL},
    {"Transpose",       11, 1, 1, transpose, NULL},
    {"Unique",          11, 1, 1, unique, NULL},
    {"Unsqueeze",       11, 1, 2, unsqueeze, NULL},
    {0}};
// clang-format on

// Ops that pick and place elements.
#include "model/onnx/node.h"
#include "tenon/ops.h"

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

// The coordinates in x of places in its flattened form. Those have a last axis of size 1.
static tn_value *unravel(tn_graph *g, tn_value *places, tn_value *x) {
  tn_value *strides = TN_FORMULA(g, "pad(flip(cumprod(flip(shape(x), 0), 0), 0), 1, [-1, 1])", x);
  return TN_FORMULA(g, "places / strides % shape(x)", places, strides, x);
}

// Each index with its own coordinates along the other axes, as gather_nd and scatter_nd take them.
// With a known rank, that needs no division.
static tn_value *coordinates_of(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int rank = n->in[n->in[0]->rank < 0]->rank;
  const int64_t axis = tn_int(n, "axis", 0);
  tn_value *indices = n->in[1], *coordinates[TENON_MAX_RANK];
  if (rank < 0) {
    tn_value *axes = TN_FORMULA(g, "iota(rank(indices))", indices);
    tn_value *own = unravel(
        g, TN_FORMULA(g, "reshape(iota(prod(shape(indices))), [shape(indices), 1])", indices),
        indices);
    return TN_FORMULA(g, "where(axes == gather(axes, axis, 0), unsqueeze(int64(indices), -1), own)",
                      axes, axis, indices, own);
  }
  if (axis < -rank || axis >= rank || (n->in[1]->rank >= 0 && n->in[1]->rank != rank))
    TN_REFUSE_NODE(n, TENON_BAD_FILE,
                   "the data and the indices must have one rank, with the axis in it");
  if (g->status != TENON_OK) return &g->stand_in;
  indices = TN_FORMULA(g, "unsqueeze(int64(indices), -1)", indices);
  for (int dim = 0; dim < rank; dim++)
    coordinates[dim] =
        dim == (axis + rank) % rank
            ? indices
            : TN_FORMULA(g, "expand(positions(indices, dim), shape(indices))", indices, dim);
  return TN_CALL(g, "concat", .inputs = {coordinates, rank},
                 .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", -1)));
}

static void gather_elements(tn_onnx_node *n) {
  n->out[0] = TN_OP(n->graph, "gather_nd", n->in[0], coordinates_of(n));
  if (n->out[0]->rank < 0) n->out[0]->rank = n->in[n->in[0]->rank < 0]->rank;
}

static void scatter_nd(tn_onnx_node *n) {
  static const char *const joins[] = {"none", "add", "mul", "max", "min", NULL};
  const int join = tn_choice(n, "reduction", joins);
  n->out[0] =
      TN_CALL(n->graph, "scatter_nd", .inputs = {n->in, 3},
              .attributes = TN_ATTRIBUTES(TN_CHOICE("join", join ? joins[join] : "replace")));
}

static void scatter_elements(tn_onnx_node *n) {
  n->in[1] = coordinates_of(n);
  scatter_nd(n);
}

static void one_hot(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *i = tn_add_cast(g, n->in[0], TENON_INT64), *depth = n->in[1], *values = n->in[2];
  const int64_t axis = tn_int(n, "axis", -1);
  depth = TN_FORMULA(g, "reshape(int64(depth), [])", depth);
  tn_value *is_hot =
      TN_FORMULA(g, "unsqueeze(where(i < 0, i + depth, i), -1) == iota(depth)", i, depth);
  n->out[0] =
      TN_FORMULA(g, "where(movedim(is_hot, -1, axis), gather(values, 1, 0), gather(values, 0, 0))",
                 is_hot, axis, values);
}

static void non_zero(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0],
           *places = TN_FORMULA(g, "unsqueeze(nonzero(reshape(bool(x), [-1])), 1)", x);
  n->out[0] = TN_VIEW(g, TN_TRANSPOSE, unravel(g, places, x));
}

static void compress(tn_onnx_node *n) {
  tn_value *x = n->in[0], *condition = n->in[1];
  if (!tn_attribute(n, "axis", onnx_AttributeProto_INT))
    x = TN_FORMULA(n->graph, "reshape(x, [-1])", x);
  n->out[0] = take(n->graph, x, TN_FORMULA(n->graph, "nonzero(bool(condition))", condition),
                   tn_int(n, "axis", 0));
}

tn_value *tn_reverse_sequences(tn_graph *g, tn_value *x, tn_value *lengths) {
  if (!lengths) return TN_FORMULA(g, "flip(x, 0)", x);
  tn_value *now = TN_FORMULA(g, "iota(size(x, 0))", x),
           *end = TN_FORMULA(g, "unsqueeze(int64(lengths), 1)", lengths);
  tn_value *y = TN_FORMULA(
      g, "gather_nd(movedim(x, 1, 0), unsqueeze(where(now < end, end - 1 - now, now), 2), 1)", x,
      now, end);
  if (y->rank < 0) y->rank = x->rank;
  return TN_FORMULA(g, "movedim(y, 0, 1)", y);
}

static void reverse_sequence(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const int64_t time = tn_int(n, "time_axis", 0);
  if ((time != 0 && time != 1) || tn_int(n, "batch_axis", 1) != 1 - time)
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "time_axis and batch_axis must be 0 and 1");
  tn_value *x = n->in[0],
           *y = tn_reverse_sequences(g, TN_FORMULA(g, "movedim(x, time, 0)", x, time), n->in[1]);
  n->out[0] = TN_FORMULA(g, "movedim(y, 0, time)", y, time);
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
const tn_onnx_op tn_index_ops[] = {
    {"Compress",         9, 2, 2, compress, NULL},
    {"Gather",           1, 2, 2, gather, NULL},
    {"GatherElements",  11, 2, 2, gather_elements, NULL},
    {"GatherND",        11, 2, 2, gather_nd, NULL},
    {"NonZero",          9, 1, 1, non_zero, NULL},
    {"OneHot",           9, 3, 3, one_hot, NULL},
    {"ReverseSequence", 10, 2, 2, reverse_sequence, NULL},
    {"Scatter",          9, 3, 3, scatter_elements, NULL},
    {"ScatterElements", 11, 3, 3, scatter_elements, NULL},
    {"ScatterND",       11, 3, 3, scatter_nd, NULL},
    {"Unique",          11, 1, 1, unique, NULL},
    {0}};
// clang-format on

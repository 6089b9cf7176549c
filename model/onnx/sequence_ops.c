// Sequences of tensors, as exporters use them to split and join. They exist only while the file is
// read, so none can enter or leave a model, a branch or a loop.
#include "model/ir/shape_ops.h"
#include "model/onnx/node.h"

// Either a list of tensors, or one that has yet to be split.
typedef struct tn_sequence {
  tn_value **items;
  int count;
  tn_value *whole, *sizes;  // The second is one size for all the parts, or a list.
  int64_t axis;
  bool drops_axis;
} tn_sequence;

static void set_result(tn_onnx_node *n, tn_sequence s) {
  tn_value *y = n->out[0] = tn_add_value(n->graph);
  if (n->graph->status == TENON_OK &&
      !(y->sequence = tn_region_copy(&n->reader->scratch, &s, sizeof s)))
    tn_fail_graph(n->graph, TENON_OUT_OF_MEMORY);
}

// NULL after a failure.
static const tn_sequence *given_sequence(tn_onnx_node *n, bool needs_list) {
  const tn_sequence *s = n->in[0]->sequence;
  if (!s) TN_REFUSE_NODE(n, TENON_BAD_FILE, "its first input is not a sequence");
  if (s && needs_list && s->whole)
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "the parts of a split can only be counted and picked");
  return n->graph->status == TENON_OK ? s : NULL;
}

// Of a position from -count up to `end`. It is 0 after a failure.
static int place_in(tn_onnx_node *n, const tn_value *position, int count, int end) {
  const tenon_tensor *known = position->constant;
  if (!known || tn_count(known) != 1 || tn_check_list("position", known, 1) != TENON_OK)
    TN_REFUSE_NODE(n, TENON_UNSUPPORTED, "a position in a sequence must be a constant integer");
  const int64_t place = n->graph->status == TENON_OK ? tn_item(known, 0) : 0;
  if (place < -count || place >= end)
    TN_REFUSE_NODE(n, TENON_BAD_FILE, "position %" PRId64 " is not in a sequence of %d", place,
                   count);
  return n->graph->status != TENON_OK ? 0 : (int)(place < 0 ? place + count : place);
}

static tn_value **new_items(tn_onnx_node *n, int count) {
  tn_value **items = TN_NEW(&n->reader->scratch, tn_value *, count);
  n->reader->parts_made += count / 16;
  if (!items) tn_fail_graph(n->graph, TENON_OUT_OF_MEMORY);
  return n->graph->status == TENON_OK ? items : NULL;
}

static void construct(tn_onnx_node *n) {
  tn_int(n, "dtype", 0);
  set_result(n, (tn_sequence){.items = n->in, .count = n->input_count});
}

static void insert(tn_onnx_node *n) {
  const tn_sequence *s = given_sequence(n, true);
  if (!s) return;
  const int place = n->in[2] ? place_in(n, n->in[2], s->count, s->count + 1) : s->count;
  tn_value **items = new_items(n, s->count + 1);
  for (int i = 0; items && i <= s->count; i++)
    items[i] = i == place ? n->in[1] : s->items[i - (i > place)];
  set_result(n, (tn_sequence){.items = items, .count = s->count + 1});
}

static void concat(tn_onnx_node *n) {
  const tn_sequence *s = given_sequence(n, true);
  const int64_t axis = tn_required_int(n, "axis");
  const bool stacks = tn_int(n, "new_axis", 0);
  if (s && s->count == 0) TN_REFUSE_NODE(n, TENON_BAD_FILE, "its sequence is empty");
  tn_value **parts = s ? new_items(n, s->count) : NULL;
  if (!parts) return;
  for (int i = 0; i < s->count; i++) {
    tn_value *x = s->items[i];
    parts[i] = stacks ? TN_FORMULA(n->graph, "unsqueeze(x, axis)", x, axis) : x;
  }
  n->out[0] = TN_CALL(n->graph, "concat", .inputs = {parts, s->count},
                      .attributes = TN_ATTRIBUTES(TN_INTEGER("dim", axis)));
}

static void split(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  tn_value *x = n->in[0], *sizes = tn_add_cast(g, n->in[1], TENON_INT64);
  const int64_t axis = tn_int(n, "axis", 0);
  const bool drops_axis = !tn_int(n, "keepdims", 1) && !sizes;
  if (!sizes) sizes = tn_add_scalar(g, TENON_INT64, 1);
  // The last may run past the end, where a slice stops anyway.
  if (tn_rank_of(n, sizes) == 0)
    sizes = TN_FORMULA(g, "expand(sizes, (size(x, axis) + sizes - 1) / sizes)", x, axis, sizes);
  set_result(n, (tn_sequence){NULL, 0, x, sizes, axis, drops_axis});
}

static void pick(tn_onnx_node *n) {
  tn_graph *g = n->graph;
  const tn_sequence *s = given_sequence(n, false);
  if (s && !s->whole) {
    const int place = place_in(n, n->in[1], s->count, s->count);
    if (g->status == TENON_OK) n->out[0] = s->items[place];
  } else if (s) {
    tn_value *x = s->whole, *sizes = s->sizes, *i = n->in[1];
    const int64_t axis = s->axis;
    tn_value *end = TN_FORMULA(g, "gather(cumsum(sizes, 0), i, 0)", sizes, i);
    x = TN_FORMULA(g, "slice(x, end - gather(sizes, i, 0), end, axis)", x, end, sizes, i, axis);
    n->out[0] = s->drops_axis ? TN_FORMULA(g, "squeeze(x, axis)", x, axis) : x;
  }
}

static void length(tn_onnx_node *n) {
  const tn_sequence *s = given_sequence(n, false);
  if (!s) return;
  tn_value *sizes = s->sizes;
  n->out[0] = sizes ? TN_FORMULA(n->graph, "size(sizes, 0)", sizes)
                    : tn_add_scalar(n->graph, TENON_INT64, s->count);
}

// clang-format off
const tn_onnx_op tn_sequence_ops[] = {
    {"ConcatFromSequence", 11, 1, 1, concat, TN_TAKES_SEQUENCE},
    {"SequenceAt",         11, 2, 2, pick, TN_TAKES_SEQUENCE},
    {"SequenceConstruct",  11, 1, TN_ANY_NUMBER, construct, NULL},
    {"SequenceEmpty",      11, 0, 0, construct, NULL},
    {"SequenceInsert",     11, 2, 3, insert, TN_TAKES_SEQUENCE},
    {"SequenceLength",     11, 1, 1, length, TN_TAKES_SEQUENCE},
    {"SplitToSequence",    11, 1, 2, split, NULL},
    {0}};
// clang-format on

// Views that would cost something: a transposition spelt with two reshapes, which would copy, and a
// weight that is a view, which could not be packed.
#include "model/ir/shape_ops.h"
#include "model/passes/match.h"
#include "tenon/nn_ops.h"

// An item of a shape: a number, or else one of a value's sizes.
typedef struct size {
  const tn_value *of;
  int64_t number;  // Or which size.
} size;

typedef struct sizes {
  size items[TENON_MAX_RANK];
  int count;
} sizes;

static size size_of(const tn_value *x, int64_t dim) {
  return x->shape ? (size){NULL, x->shape[dim]} : (size){x, dim};
}

// Finds the axes whose sizes are in a Shape, or in a Slice of one, by applying those to 0, 1, 2...
static const tn_value *find_axes(const tn_node *node, tn_shape_result *axes) {
  const tn_node *shape = node && node->shape_op == TN_SLICE ? node->inputs[0]->producer : node;
  if (!shape || shape->shape_op != TN_SHAPE || shape->inputs[0]->rank < 0) return NULL;
  const tenon_tensor numbered = {.rank = shape->inputs[0]->rank, .shape = {0, 1, 2, 3, 4, 5, 6, 7}};
  tn_shape_result all;
  if (tn_apply_shape_op(shape, (const tenon_tensor *[]){&numbered}, &all) != TENON_OK) return NULL;
  *axes = all;
  const tenon_tensor *inputs[5] = {&all.layout};
  for (int i = 1; i < node->input_count; i++) {
    if (node->inputs[i] && !(inputs[i] = node->inputs[i]->constant)) return NULL;
  }
  if (node != shape && tn_apply_shape_op(node, inputs, axes) != TENON_OK) return NULL;
  for (int i = 0; i < axes->layout.shape[0]; i++)
    axes->values[i] = all.values[axes->offset + i * axes->layout.strides[0]];
  return shape->inputs[0];
}

static bool append_part(const tn_value *list, sizes *out) {
  tn_shape_result axes = {0};
  const tn_value *x = list->constant ? NULL : find_axes(list->producer, &axes);
  if (!x && (!list->constant || tn_check_list("shape", list->constant, TENON_MAX_RANK) != TENON_OK))
    return false;
  const int64_t count = x ? axes.layout.shape[0] : tn_length(list->constant);
  if (out->count + count > TENON_MAX_RANK) return false;
  for (int i = 0; i < count; i++)
    out->items[out->count++] =
        x ? size_of(x, axes.values[i]) : (size){NULL, tn_item(list->constant, i)};
  return true;
}

// A count of 0 means that the list is not understood.
static sizes read_sizes(const tn_value *list) {
  sizes read = {0};
  const bool is_joined = tn_is_call_of(list->producer, "concat");
  for (int i = 0; i < (is_joined ? list->producer->input_count : 1); i++) {
    if (!append_part(is_joined ? list->producer->inputs[i] : list, &read)) return (sizes){0};
  }
  return read;
}

static bool is_size_of(size item, const tn_value *x, int64_t dim) {
  return item.of == size_of(x, dim).of && item.number == size_of(x, dim).number;
}

enum { X, FLAT, ORDER, WHOLE };

// x as [-1, rows, columns], transposed, and then with its batch dimensions back.
static tn_value *swap_last_axes(tn_graph *graph, const tn_match *match) {
  tn_value *x = match->slots[X];
  const tenon_tensor *swap = match->slots[ORDER]->constant;
  const sizes flat = read_sizes(match->slots[FLAT]), whole = read_sizes(match->slots[WHOLE]);
  const int rank = x->rank;
  if (rank < 2 || flat.count != 3 || whole.count != rank || tn_length(swap) != 3 ||
      tn_item(swap, 0) != 0 || tn_item(swap, 1) != 2 || !is_size_of(flat.items[1], x, rank - 2) ||
      !is_size_of(flat.items[2], x, rank - 1))
    return NULL;
  int64_t order[TENON_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    order[i] = i < rank - 2 ? i : 2 * rank - 3 - i;
    if (!is_size_of(whole.items[i], x, order[i])) return NULL;
  }
  return TN_VIEW(graph, TN_TRANSPOSE, x, tn_add_list(graph, (tenon_int_list){order, rank}));
}

// A broadcast stays a view, since a small file could describe a huge one.
static tn_value *as_weight(tn_graph *graph, tn_value *value) {
  if (!value || !value->constant || !value->producer) return value;
  for (int i = 0; i < value->rank; i++) {
    if (value->constant->strides[i] == 0 && value->shape[i] > 1) return value;
  }
  tenon_tensor view = tenon_tensor_retain(value->constant);
  return tn_add_constant(graph, &view);
}

static tn_value *own_weights(tn_graph *graph, const tn_match *match) {
  const tn_node *node = match->nodes[0];
  tn_value *weight = node->inputs[TN_WEIGHT], *bias = tn_input(node, TN_BIAS);
  if (!weight->constant) return NULL;
  tenon_any_options options;
  memcpy(&options, node->options, *(const size_t *)node->options);
  // A transposed matrix is used as it lies, so that tied weights stay one.
  if (tn_is_call_of(node, "matmul") && weight->rank == 2 && weight->producer &&
      weight->producer->shape_op == TN_TRANSPOSE &&
      weight->constant->strides[0] != weight->producer->inputs[0]->constant->strides[0]) {
    weight = weight->producer->inputs[0];
    ((tenon_matmul_options *)&options)->trans_b ^= true;
  }
  tn_value *inputs[] = {node->inputs[TN_X], as_weight(graph, weight), as_weight(graph, bias),
                        tn_input(node, TN_RESIDUAL)};
  return inputs[TN_WEIGHT] == node->inputs[TN_WEIGHT] && inputs[TN_BIAS] == bias
             ? NULL
             : tn_add_like(graph, node, inputs, &options)[0];
}

DEFINE(flat, OP("reshape", ANY(X), ANY(FLAT)));

static const tn_fusion fusions[] = {
    {OP("reshape", OP("transpose", flat, CONSTANT(ORDER)), ANY(WHOLE)), swap_last_axes},
    {EITHER(CALL("matmul"), CALL("conv")), own_weights},
    {0}};

tenon_status tn_simplify_views(tn_graph *graph, int64_t *changes) {
  return tn_fuse(graph, fusions, changes);
}

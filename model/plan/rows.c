#include "model/plan/rows.h"

#include "model/ir/evaluate.h"
#include "tenon/vision_ops.h"

// Masks and indices that follow from shapes alone are worked out, up to this many elements.
enum { MOST_KNOWN_INTEGERS = 1 << 20 };

enum { ONE, ALL, SIDES };  // The run with one row, and the run with all.

typedef enum relation { SHARED, STACKED, UNRELATED } relation;

typedef struct fact {
  tenon_tensor tensors[SIDES];  // Descriptions, with their elements where those are known.
  relation relation;
  // If stacked: the rows take turns along this axis, each with so many positions at a time.
  int axis;
  int64_t turn;
  const char *mixer;  // If unrelated, and it depends on an input's elements.
} fact;

typedef struct prover {
  const tn_plan_input *input;
  int64_t rows;
  tenon_request *host;
  tn_region region;
  fact *facts;  // By value id.
  // For the node at hand.
  const tn_node *node;
  const fact **given;
  const tenon_tensor **inputs[SIDES];
  const void *options[SIDES];
} prover;

static bool is_known(const fact *f) { return f->tensors[ONE].storage && f->tensors[ALL].storage; }

static int64_t elements_after(const tenon_tensor *x, int axis) {
  int64_t count = 1;
  for (int i = axis + 1; i < x->rank; i++) count *= x->shape[i];
  return count;
}

// The only axis that grows with the rows, or -1.
static int growing_axis(const prover *p, const fact *f) {
  const tenon_tensor *one = &f->tensors[ONE], *all = &f->tensors[ALL];
  int found = -1;
  if (one->rank != all->rank || tn_count(one) == 0) return -1;
  for (int i = 0; i < one->rank; i++) {
    if (one->shape[i] == all->shape[i]) continue;
    if (found >= 0 || all->shape[i] % p->rows || all->shape[i] / p->rows != one->shape[i])
      return -1;
    found = i;
  }
  return found;
}

// Where an element of a stack comes from: its row, and its place in that row's own tensor.
typedef struct source {
  int64_t row, index;
} source;

static source source_of(const prover *p, const fact *f, int64_t index) {
  const int64_t block = f->turn * elements_after(&f->tensors[ONE], f->axis);
  return (source){index / block % p->rows, index / block / p->rows * block + index % block};
}

static void assume_plain_stack(fact *f, int axis) {
  f->relation = STACKED;
  f->axis = axis;
  f->turn = f->tensors[ONE].shape[axis];
}

// ---- Ways to relate a node's result. Each leaves it unrelated if it cannot. ----

static void relate_by_elements(const prover *p, fact *y) {
  const tenon_tensor *one = &y->tensors[ONE], *all = &y->tensors[ALL];
  const size_t size = tenon_dtype_size(one->dtype);
  if (tn_have_same_shape(one, all) &&
      (tn_count(one) == 0 || memcmp(one->data, all->data, (size_t)tn_bytes(one)) == 0))
    y->relation = SHARED;
  const int axis = growing_axis(p, y);
  if (axis < 0) return;
  assume_plain_stack(y, axis);
  for (int64_t i = 0, count = tn_count(all); i < count && y->relation == STACKED; i++) {
    if (memcmp((char *)all->data + i * size, (char *)one->data + source_of(p, y, i).index * size,
               size) != 0)
      y->relation = UNRELATED;
  }
}

// A reshape keeps the order of the elements, and so the length of each row's turn among them.
static void relate_reshaped(const fact *x, int axis, fact *y) {
  const int64_t block = x->turn * elements_after(&x->tensors[ONE], x->axis),
                inner = elements_after(&y->tensors[ONE], axis);
  if (block % inner || y->tensors[ONE].shape[axis] % (block / inner)) return;
  assume_plain_stack(y, axis);
  y->turn = block / inner;
}

// Every stacked input must carry its rows to `axis`, and every shared one be broadcast along it.
static void relate_by_axis(const prover *p, int axis, fact *y) {
  const tenon_tensor *result = &y->tensors[ONE];
  int64_t turn = 0;
  for (int i = 0; i < p->node->first_host_input; i++) {
    const fact *x = p->given[i];
    for (int from = 0; x && from < x->tensors[ONE].rank; from++) {
      const bool arrives =
          tn_follow_axis(p->node, p->options[ALL], p->inputs[ALL], i, from, result->rank) == axis;
      const int64_t size = x->tensors[ONE].shape[from];
      if (x->relation == STACKED && from == x->axis) {
        if (!arrives || size != result->shape[axis] || (turn && turn != x->turn)) return;
        turn = x->turn;
      } else if (arrives && size != 1) {
        return;
      }
    }
  }
  assume_plain_stack(y, axis);
  if (turn) y->turn = turn;
}

static bool is_resized_to_sizes(const prover *p) {
  const tenon_resize_options *options = p->options[ALL];
  return tn_is_call_of(p->node, "resize") && p->given[0]->relation == STACKED &&
         options->sizes.count && !options->aspect && options->coordinates != TENON_CROP_AND_RESIZE;
}

static void relate_by_rule(const prover *p, bool is_first_output, fact *y) {
  const tn_node *node = p->node;
  const bool reshapes = node->shape_op && node->shape_op <= TN_UNSQUEEZE;
  // These nodes' host inputs show in their result's shape, and say nothing more.
  const bool takes_sizes = reshapes || is_resized_to_sizes(p) || node->shape_op == TN_EXPAND ||
                           tn_is_call_of(node, "tile");
  bool is_all_shared = true;
  for (int i = 0; i < (takes_sizes ? 1 : node->input_count); i++) {
    const fact *x = p->given[i];
    if (!x || x->relation == SHARED) continue;
    if (x->relation == UNRELATED || i >= node->first_host_input) return;
    is_all_shared = false;
  }
  const int axis = growing_axis(p, y);
  if (is_all_shared && tn_have_same_shape(&y->tensors[ONE], &y->tensors[ALL])) y->relation = SHARED;
  if (axis < 0 || !is_first_output) return;
  if (!reshapes) relate_by_axis(p, axis, y);
  if (reshapes && p->given[0]) relate_reshaped(p->given[0], axis, y);
}

// Exporters pick from a mask with indices that count the rows. So this gathers from a tensor whose
// elements say where they are, and sees whether each row gets its own.
static tenon_status relate_by_gathering(const prover *p, fact *y) {
  const fact *x = p->given[0], *indices = p->given[1];
  const int axis = growing_axis(p, y);
  if (x->relation != STACKED || !is_known(indices) || axis < 0 ||
      tn_count(&x->tensors[ALL]) > MOST_KNOWN_INTEGERS ||
      tn_count(&y->tensors[ALL]) > MOST_KNOWN_INTEGERS)
    return TENON_OK;
  TENON_SCOPED tenon_tensor one = {0}, all = {0};
  for (int side = ONE; side < SIDES; side++) {
    TENON_SCOPED tenon_tensor tags = {0};
    TENON_TRY(tenon_tensor_empty(p->host, TENON_INT64, x->tensors[side].rank,
                                 x->tensors[side].shape, &tags));
    for (int64_t i = 0, count = tn_count(&tags); i < count; i++) {
      const source s = side == ONE ? (source){0, i} : source_of(p, x, i);
      ((int64_t *)tags.data)[i] = s.index * p->rows + s.row;
    }
    TENON_TRY(tn_evaluate(p->host, p->node, p->options[side],
                          (const tenon_tensor *[]){&tags, &indices->tensors[side]},
                          side == ONE ? &one : &all));
  }
  assume_plain_stack(y, axis);
  for (int64_t i = 0, count = tn_count(&all); i < count; i++) {
    const source s = source_of(p, y, i);
    if (((int64_t *)all.data)[i] != ((int64_t *)one.data)[s.index] + s.row) y->relation = UNRELATED;
  }
  return TENON_OK;
}

// ---- The walk ----

static tenon_status find(prover *p, const tn_value *value, const fact **out) {
  const tn_held *held = p->input->held[value->id];
  if (!held && value->fallback) value = value->fallback;
  fact *f = &p->facts[value->id];
  *out = f;
  if (f->tensors[ONE].dtype) return TENON_OK;
  if (held) {
    f->tensors[ONE] = f->tensors[ALL] = tn_layout_of(held->on_device);
    f->tensors[ONE].shape[0] = 1;
    assume_plain_stack(f, 0);
    return TENON_OK;
  }
  const bool has_elements = value->constant && value->constant->storage;
  TENON_REQUIRE(has_elements || value->weight >= 0, "an input was not produced");
  for (int side = ONE; side < SIDES; side++)
    f->tensors[side] = has_elements ? tenon_tensor_retain(value->constant)
                                    : tn_layout_of(p->input->weights[value->weight]);
  return TENON_OK;
}

// Describes the node's outputs for one of the runs, and computes those that follow from shapes.
static tenon_status take_step(prover *p, int side) {
  const tn_node *node = p->node;
  const tenon_tensor **inputs = p->inputs[side] =
      TN_NEW(&p->region, const tenon_tensor *, node->input_count);
  tenon_tensor *layouts = TN_NEW(&p->region, tenon_tensor, node->input_count),
               *outputs = TN_NEW(&p->region, tenon_tensor, node->output_count);
  TN_TRY_MEMORY(inputs && layouts && outputs);
  bool is_computable = !node->is_opaque;
  for (int i = 0; i < node->input_count; i++) {
    if (!p->given[i]) continue;
    const tenon_tensor *x = &p->given[i]->tensors[side];
    TENON_REQUIRE(x->storage || i < node->first_host_input, "a size depends on the data");
    layouts[i] = tn_layout_of(*x);
    inputs[i] = i < node->first_host_input ? &layouts[i] : x;
    is_computable &= x->storage || tn_reads_only_shape(node);
  }
  TENON_TRY(tn_bind_options(&p->region, node, inputs, &p->options[side]));
  TENON_TRY(tn_infer_outputs(p->input->request, node, p->options[side], inputs, outputs));
  for (int i = 0; i < node->output_count; i++) {
    TENON_REQUIRE(!tn_depends_on_data(&outputs[i]), "a size depends on the data");
    is_computable &=
        tn_count(&outputs[i]) <=
        (outputs[i].dtype < TENON_FLOAT16 ? MOST_KNOWN_INTEGERS : TN_MOST_HOST_ELEMENTS);
  }
  for (int i = 0; is_computable && i < node->input_count; i++)
    inputs[i] = p->given[i] ? &p->given[i]->tensors[side] : NULL;
  if (is_computable) TENON_TRY(tn_evaluate(p->host, node, p->options[side], inputs, outputs));
  for (int i = 0; i < node->output_count; i++)
    p->facts[node->outputs[i]->id].tensors[side] = outputs[i];
  for (int i = 0; i < node->output_count; i++) {
    tenon_tensor *y = &p->facts[node->outputs[i]->id].tensors[side];
    if (y->storage) TENON_TRY(tenon_contiguous(p->host, y, y));
  }
  return TENON_OK;
}

static tenon_status relate_node(prover *p) {
  const tn_node *node = p->node;
  const char *mixer = NULL;
  TENON_REQUIRE(!node->control, "a body is not looked into");
  TN_TRY_MEMORY(p->given = TN_NEW(&p->region, const fact *, node->input_count));
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]) TENON_TRY(find(p, node->inputs[i], &p->given[i]));
    if (!mixer && p->given[i]) mixer = p->given[i]->mixer;
  }
  for (int side = ONE; side < SIDES; side++) TENON_TRY(take_step(p, side));
  for (int i = 0; i < node->output_count; i++) {
    fact *y = &p->facts[node->outputs[i]->id];
    y->relation = UNRELATED;
    relate_by_rule(p, i == 0, y);
    if (y->relation == UNRELATED && is_known(y)) {
      relate_by_elements(p, y);
    } else if (y->relation == UNRELATED) {
      if (TN_IS_CALL_AMONG(node, "gather", "gather_nd")) TENON_TRY(relate_by_gathering(p, y));
      if (y->relation == UNRELATED) y->mixer = mixer ? mixer : node->name;
    }
  }
  return TENON_OK;
}

static tenon_status prove(prover *p, const char **mixer) {
  const tn_graph *graph = p->input->graph;
  TENON_TRY(tn_begin_on(tenon_request_runtime(p->input->request), tenon_cpu(), &p->host));
  TN_TRY_MEMORY(p->facts = TN_NEW(&p->region, fact, graph->values.count));
  for (int i = 0; i < graph->nodes.count; i++) {
    p->node = graph->nodes.items[i];
    *mixer = p->node->name;
    TENON_TRY(relate_node(p));
  }
  *mixer = NULL;
  for (const tn_port *port = graph->outputs.items;
       port < graph->outputs.items + graph->outputs.count && !*mixer; port++) {
    const fact *y;
    TENON_TRY(find(p, port->value, &y));
    if (y->relation != STACKED || y->axis != 0 || y->turn != y->tensors[ONE].shape[0])
      *mixer = y->mixer ? y->mixer : port->about.name;
  }
  return TENON_OK;
}

tenon_status tn_prove_rows_apart(const tn_plan_input *input, int64_t rows, const char **mixer) {
  prover p = {.input = input, .rows = rows};
  *mixer = NULL;
  const tenon_status status = prove(&p, mixer);
  for (int i = 0; p.facts && i < input->graph->values.count; i++) {
    for (int side = ONE; side < SIDES; side++) tenon_tensor_release(&p.facts[i].tensors[side]);
  }
  tenon_request_end(p.host);
  tn_region_free(&p.region);
  // A node that cannot take a single row, say, only ends the proof.
  return status == TENON_INVALID_ARGUMENT && *mixer ? TENON_OK : status;
}

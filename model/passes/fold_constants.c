// Computes the nodes whose inputs are all constant. A small file can describe a huge constant, so
// a node that is too large is left to each run, whose budget then holds.
#include "model/ir/infer.h"
#include "model/ir/shape_ops.h"
#include "model/passes/rewrite.h"
#include "tenon/ops.h"

// What a node may read and write, and all of them together: this many times the bytes that are
// stored for it, and a little more. For all, a quantized weight counts as the float32 that it will
// be.
enum { GROWTH = 8, SLACK_FOR_A_NODE = 4 << 20, SLACK_FOR_ALL = 256 << 20, PRODUCTS_AS_A_BYTE = 4 };

typedef struct folding {
  int64_t most_bytes, *folded_bytes, *changes;
} folding;

// Without what broadcasting repeats.
static int64_t stored_bytes(tenon_tensor tensor) {
  for (int i = 0; i < tensor.rank; i++) {
    if (tensor.strides[i] == 0) tensor.shape[i] = 1;
  }
  return tn_bytes(&tensor);
}

static bool is_affordable(void *context, const tn_node *node, const tenon_tensor *outputs) {
  folding *f = context;
  double stored = 0, touched = 0;
  if (tn_reads_only_shape(node)) return true;
  if (tn_is_view(node) && node->shape_op >= TN_SQUEEZE) return true;  // These never copy.
  // Their work can grow with the square of their bytes, and loading has no deadline.
  if (TN_IS_CALL_AMONG(node, "conv", "max_pool", "avg_pool", "col2im", "nms")) return false;
  for (int i = 0; i < node->input_count; i++) {
    if (!node->inputs[i]) continue;
    stored += (double)stored_bytes(*node->inputs[i]->constant);
    touched += (double)tn_bytes(node->inputs[i]->constant);
  }
  for (int i = 0; i < node->output_count; i++) touched += (double)tn_bytes(&outputs[i]);
  if (touched > GROWTH * stored + SLACK_FOR_A_NODE) return false;
  if (tn_is_call_of(node, "matmul") && node->inputs[0]) {
    const tenon_tensor *a = node->inputs[0]->constant;
    touched += (double)tn_count(outputs) * (double)a->shape[a->rank - 1] / PRODUCTS_AS_A_BYTE;
  }
  if (touched > (double)(f->most_bytes - *f->folded_bytes)) return false;
  *f->folded_bytes += (int64_t)touched;
  return true;
}

static tenon_status fold(tn_graph *graph, tn_node *node, void *context) {
  TENON_TRY(tn_infer_node(graph, node, is_affordable, context));
  tenon_tensor *result = node->outputs[0]->constant;
  if (!result) return TENON_OK;
  if (tn_is_view(node) && result->storage == node->inputs[0]->constant->storage) {
    // A large view stays a node. It costs nothing to run, and shares its source on every device.
    if (!tn_is_small(result)) return TENON_OK;
    TENON_SCOPED tenon_tensor view = *result;
    *result = (tenon_tensor){0};
    TENON_TRY(tenon_copy(graph->host, &view, result));
  }
  for (int i = 0; i < node->output_count; i++) node->outputs[i]->producer = NULL;
  tn_remove(node);
  ++*((folding *)context)->changes;
  return TENON_OK;
}

tenon_status tn_fold_constants(tn_graph *graph, int64_t *changes) {
  tn_graph *whole = tn_outermost(graph);
  const size_t as_floats = whole->constant_elements * sizeof(float),
               bytes = whole->constant_bytes > as_floats ? whole->constant_bytes : as_floats;
  return tn_rewrite(
      graph, fold,
      &(folding){GROWTH * (int64_t)bytes + SLACK_FOR_ALL, &whole->folded_bytes, changes});
}

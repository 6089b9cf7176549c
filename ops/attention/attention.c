// Two matmuls and a softmax, on as many heads or queries at a time as keep the scores within a
// bounded scratch. Halves are widened first.
#include <math.h>

#include "ops/common/op_support.h"
#include "tenon/nn_ops.h"

enum { Q, K, V, MASK, OUT, OPERANDS };

// The shape of the scores: [..., queries, keys].
typedef struct score_shape {
  int rank;
  int64_t sizes[TENON_MAX_RANK];
} score_shape;

// `scores` with other last two sizes.
static score_shape with_matrix(score_shape scores, int64_t rows, int64_t columns) {
  scores.sizes[scores.rank - 2] = rows;
  scores.sizes[scores.rank - 1] = columns;
  return scores;
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *q = call->inputs[Q], *k = call->inputs[K], *v = call->inputs[V],
                     *mask = call->inputs[MASK];
  score_shape *scores = call->plan;
  *scores = (score_shape){0};
  TENON_TRY(tn_require_float(call, Q));
  for (int i = Q; i <= V; i++) {
    const tenon_tensor *x = call->inputs[i];
    TENON_TRY(tenon_call_require_dtype(call, i, q->dtype));
    TENON_REQUIRE(x->rank >= 2 && tn_broadcast_with(x, 2, &scores->rank, scores->sizes),
                  "q %s, k %s and v %s must be matrices whose batch dimensions broadcast",
                  TN_SHAPE_OF(q), TN_SHAPE_OF(k), TN_SHAPE_OF(v));
  }
  *scores = with_matrix(*scores, tn_size_from_end(q, 1), tn_size_from_end(k, 1));
  TENON_TRY(tenon_call_require_dtype(call, MASK, q->dtype));
  const score_shape unmasked = *scores;
  TENON_REQUIRE(!mask || tn_broadcast_with(mask, 0, &scores->rank, scores->sizes),
                "mask %s and the scores %s do not broadcast", TN_SHAPE_OF(mask),
                tenon_format_shape(unmasked.rank, unmasked.sizes).text);
  TENON_REQUIRE(tn_size_from_end(q, 0) == tn_size_from_end(k, 0) &&
                    tn_size_from_end(v, 1) == scores->sizes[scores->rank - 1],
                "q %s, k %s and v %s must be [..., L, D], [..., S, D] and [..., S, E]",
                TN_SHAPE_OF(q), TN_SHAPE_OF(k), TN_SHAPE_OF(v));
  const score_shape out =
      with_matrix(*scores, scores->sizes[scores->rank - 2], tn_size_from_end(v, 0));
  return tenon_call_declare_output(call, 0, q->dtype, out.rank, out.sizes);
}

static tenon_status attend_at_once(const tenon_call *call, tenon_tensor *x) {
  const tenon_attention_options *options = call->options;
  const double depth = (double)tn_max(tn_size_from_end(&x[Q], 0), 1);
  const tenon_matmul_options scaled = {
      sizeof scaled, options->scale != 0 ? options->scale : 1 / sqrt(depth), TENON_PRECISION_FP32};
  const tenon_softmax_options rows = {sizeof rows, -1, options->nan_to_zero};
  TENON_SCOPED tenon_tensor scores = {0}, wide = {0};
  TENON_TRY(tenon_matmul(call->request, &x[Q], &x[K], tn_if_set(&x[MASK]), &scaled, &scores));
  TENON_TRY(tenon_softmax(call->request, &scores, &rows, &scores));
  const bool is_narrow = x[OUT].dtype != scores.dtype;
  TENON_TRY(tenon_matmul(call->request, &scores, &x[V], NULL, NULL, is_narrow ? &wide : &x[OUT]));
  return is_narrow ? tenon_copy(call->request, &wide, &x[OUT]) : TENON_OK;
}

// Cuts along the first dimension that is longer than 1. The last to be cut is the queries'.
static tenon_status attend(const tenon_call *call, tenon_tensor *x) {
  const int queries = x[Q].rank - 2;
  double bytes = (double)tn_size_from_end(&x[K], 0) * (double)tenon_dtype_size(x[Q].dtype);
  int dim = -1;
  for (int i = queries; i >= 0; i--) {
    bytes *= (double)x[Q].shape[i];
    if (x[Q].shape[i] > 1) dim = i;
  }
  if (dim < 0 || bytes <= (double)tn_piece_bytes(call)) return attend_at_once(call, x);
  const int64_t length = x[Q].shape[dim];
  const int64_t step = tn_max((int64_t)((double)length * (double)tn_piece_bytes(call) / bytes), 1);
  tenon_status status = TENON_OK;
  for (int64_t first = 0; first < length && status == TENON_OK; first += step) {
    tenon_tensor piece[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
      piece[i] = x[i];  // A view in place takes no reference.
      if (status != TENON_OK || !x[i].storage || (dim == queries && (i == K || i == V))) continue;
      status =
          tenon_tensor_slice(&piece[i], dim, first, tn_min(first + step, length), 1, &piece[i]);
    }
    if (status == TENON_OK) status = attend(call, piece);
  }
  return status;
}

// Gives every operand the whole batch, and transposes k.
static tenon_status widen(const tenon_call *call, tenon_tensor *x) {
  const score_shape scores = *(const score_shape *)call->plan;
  const int64_t queries = scores.sizes[scores.rank - 2], keys = scores.sizes[scores.rank - 1];
  for (int i = Q; i <= MASK && call->inputs[i]; i++) {
    const score_shape whole = i == MASK ? scores
                                        : with_matrix(scores, i == Q ? queries : keys,
                                                      tn_size_from_end(call->inputs[i], 0));
    TENON_TRY(tn_widen_halves(call, call->inputs[i], &x[i]));
    TENON_TRY(tenon_tensor_broadcast(&x[i], whole.rank, whole.sizes, &x[i]));
  }
  score_shape order = {scores.rank, {0, 1, 2, 3, 4, 5}};
  order = with_matrix(order, -1, -2);
  return tenon_tensor_permute(&x[K], order.rank, order.sizes, &x[K]);
}

static tenon_status run(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  tenon_tensor x[OPERANDS] = {[OUT] = tenon_tensor_retain(call->outputs[0])};
  tenon_status status = widen(call, x);
  if (status == TENON_OK) status = attend(call, x);
  for (int i = 0; i < OPERANDS; i++) tenon_tensor_release(&x[i]);
  return status;
}

const tenon_op tn_attention_op = {
    .struct_size = sizeof(tenon_op),
    .name = "attention",
    .summary = "softmax(scale * q * k' + mask) * v.",
    .inputs = {{"q", TENON_ARG_ANY_STRIDES},
               {"k", TENON_ARG_ANY_STRIDES},
               {"v", TENON_ARG_ANY_STRIDES},
               {"mask", TENON_ARG_ANY_STRIDES | TENON_ARG_OPTIONAL}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES}},
    .attributes = {TENON_ATTRIBUTE(tenon_attention_options, scale, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_attention_options, nan_to_zero, TENON_ATTR_BOOL)},
    .default_options = &(const tenon_attention_options)TENON_ATTENTION_DEFAULTS,
    .shape = shape,
    .cpu = run,
    .cuda = TN_CUDA_KERNEL(run),
};

tenon_status tenon_attention(tenon_request *request, const tenon_tensor *q, const tenon_tensor *k,
                             const tenon_tensor *v, const tenon_tensor *mask,
                             const tenon_attention_options *options, tenon_tensor *out) {
  return tenon_op_call(request, &tn_attention_op, (const tenon_tensor *[]){q, k, v, mask}, 4,
                       options, &out, 1);
}

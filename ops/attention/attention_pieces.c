// Two matmuls and a softmax, on as many heads or queries at a time as keep the scores within a
// bounded scratch. Halves are widened first.
#include <math.h>
#include <string.h>

#include "ops/attention/attention.h"
#include "tenon/host.h"

enum { Q = TN_Q, K = TN_K, V = TN_V, MASK = TN_MASK, OUT = TN_OUT, CAUSAL, OPERANDS };

static tenon_status attend_at_once(const tenon_call *call, const tenon_attention_options *options,
                                   tenon_tensor *x) {
  const tenon_matmul_options scaled = {
      .struct_size = sizeof scaled, .alpha = options->scale, .trans_b = true};
  const tenon_softmax_options rows = {sizeof rows, -1, options->nan_to_zero};
  TENON_SCOPED tenon_tensor scores = {0}, wide = {0};
  TENON_TRY(tenon_matmul(call->request, &x[Q], &x[K], tn_if_set(&x[MASK]), tn_if_set(&x[CAUSAL]),
                         &scaled, &scores));
  TENON_TRY(tenon_softmax(call->request, &scores, &rows, &scores));
  const bool is_narrow = x[OUT].dtype != scores.dtype;
  TENON_TRY(
      tenon_matmul(call->request, &scores, &x[V], NULL, NULL, NULL, is_narrow ? &wide : &x[OUT]));
  return is_narrow ? tenon_copy(call->request, &wide, &x[OUT]) : TENON_OK;
}

// Cuts along the first dimension that is longer than 1. The last to be cut is the queries'.
static tenon_status attend(const tenon_call *call, const tenon_attention_options *options,
                           tenon_tensor *x) {
  const int queries = x[Q].rank - 2;
  double bytes = (double)tn_size_from_end(&x[K], 1) * (double)tenon_dtype_size(x[Q].dtype);
  int dim = -1;
  for (int i = queries; i >= 0; i--) {
    bytes *= (double)x[Q].shape[i];
    if (x[Q].shape[i] > 1) dim = i;
  }
  if (dim < 0 || bytes <= (double)tn_piece_bytes(call)) return attend_at_once(call, options, x);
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
    if (status == TENON_OK) status = attend(call, options, piece);
  }
  return status;
}

// Its diagonals are constant, so it is a view of one row and one column.
static tenon_status make_causal_mask(const tenon_call *call, const tenon_tensor *q, int64_t keys,
                                     tenon_tensor *out) {
  const int64_t queries = tn_size_from_end(q, 1), count = queries + keys;
  double *values = tenon_host_alloc((size_t)count, sizeof *values);
  if (!values) return TENON_OUT_OF_MEMORY;
  for (int64_t i = queries; i < count; i++) values[i] = -INFINITY;
  TENON_SCOPED tenon_tensor wide = {0};
  const tenon_status status =
      tenon_tensor_from_values(call->request, values, TENON_FLOAT64, 1, &count, &wide);
  tenon_host_free(values);
  TENON_TRY(status);
  TENON_TRY(tenon_cast(call->request, &wide, q->dtype, out));
  tenon_tensor view = {.rank = q->rank};
  memcpy(view.shape, q->shape, sizeof view.shape);
  view.shape[q->rank - 1] = keys;
  view.strides[q->rank - 1] = 1;
  view.strides[q->rank - 2] = -1;
  return tenon_tensor_as_strided(out, queries - 1, view.rank, view.shape, view.strides, out);
}

// Makes a dimension of the heads within a group. Only the description changes.
static void split_heads(tenon_tensor *x, int64_t group, bool is_shared) {
  const int heads = x->rank++ - 3;
  for (int i = x->rank - 1; i > heads; i--)
    x->shape[i] = x->shape[i - 1], x->strides[i] = x->strides[i - 1];
  x->shape[heads + 1] = group;
  x->strides[heads + 1] *= !is_shared;
  x->shape[heads] /= is_shared ? 1 : group;
  x->strides[heads] *= is_shared ? 1 : group;
}

static tenon_status arrange(const tenon_call *call, const tn_attention *job, tenon_tensor *x) {
  for (int i = Q; i <= OUT; i++) {
    x[i] = tenon_tensor_retain(i >= MASK ? &job->x[i] : NULL);
    if (i < MASK) TENON_TRY(tn_widen_halves(call, &job->x[i], &x[i]));
    if (job->group > 1 && x[i].storage) split_heads(&x[i], job->group, i == K || i == V);
  }
  return job->options.is_causal
             ? make_causal_mask(call, &x[Q], tn_size_from_end(&x[K], 1), &x[CAUSAL])
             : TENON_OK;
}

tenon_status tn_attend_in_pieces(const tenon_call *call, const tn_attention *job) {
  tenon_tensor x[OPERANDS] = {0};
  tenon_status status = arrange(call, job, x);
  if (status == TENON_OK) status = attend(call, &job->options, x);
  for (int i = 0; i < OPERANDS; i++) tenon_tensor_release(&x[i]);
  return status;
}

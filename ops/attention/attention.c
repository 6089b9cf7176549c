#include "ops/attention/attention.h"

#include <math.h>

enum { Q = TN_Q, K = TN_K, V = TN_V, MASK = TN_MASK, OUT = TN_OUT };

typedef struct plan {
  int rank;
  int64_t scores[TENON_MAX_RANK];  // [..., queries, keys]
  int64_t group;
} plan;

// How many of q's heads share one of k's and v's, unless they simply broadcast.
static int64_t count_group(const tenon_tensor *q, const tenon_tensor *k, const tenon_tensor *v) {
  const int64_t heads = tn_size_from_end(q, 2), shared = tn_size_from_end(k, 2);
  return shared > 1 && heads > shared && heads % shared == 0 && tn_size_from_end(v, 2) == shared
             ? heads / shared
             : 1;
}

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *q = call->inputs[Q], *k = call->inputs[K], *v = call->inputs[V],
                     *mask = call->inputs[MASK];
  plan *p = call->plan;
  *p = (plan){.group = count_group(q, k, v)};
  TENON_TRY(tn_require_float(call, Q));
  for (int i = Q; i <= V; i++) {
    tenon_tensor x = *call->inputs[i];
    if (i != Q && p->group > 1) x.shape[x.rank - 3] *= p->group;
    TENON_TRY(tenon_call_require_dtype(call, i, q->dtype));
    TENON_REQUIRE(x.rank >= 2 && tn_broadcast_with(&x, 2, &p->rank, p->scores),
                  "q %s, k %s and v %s must be matrices whose batch dimensions broadcast",
                  TN_SHAPE_OF(q), TN_SHAPE_OF(k), TN_SHAPE_OF(v));
  }
  p->scores[p->rank - 2] = tn_size_from_end(q, 1);
  p->scores[p->rank - 1] = tn_size_from_end(k, 1);
  if (mask && !(tn_is_half(q->dtype) && mask->dtype == TENON_FLOAT32))
    TENON_TRY(tenon_call_require_dtype(call, MASK, q->dtype));
  const plan unmasked = *p;
  TENON_REQUIRE(!mask || tn_broadcast_with(mask, 0, &p->rank, p->scores),
                "mask %s and the scores %s do not broadcast", TN_SHAPE_OF(mask),
                tenon_format_shape(unmasked.rank, unmasked.scores).text);
  TENON_REQUIRE(tn_size_from_end(q, 0) == tn_size_from_end(k, 0) &&
                    tn_size_from_end(v, 1) == p->scores[p->rank - 1],
                "q %s, k %s and v %s must be [..., L, D], [..., S, D] and [..., S, E]",
                TN_SHAPE_OF(q), TN_SHAPE_OF(k), TN_SHAPE_OF(v));
  TENON_REQUIRE(p->group == 1 || p->rank < TENON_MAX_RANK, "grouped heads need a rank under %d",
                TENON_MAX_RANK);
  // The result lies as q does, so that joining the heads again moves nothing.
  if (q->rank >= 3 && q->shape[q->rank - 3] > 1 &&
      q->strides[q->rank - 3] < q->strides[q->rank - 2])
    tenon_call_set_output_layout(call, 0, TENON_LAYOUT_HEADS_INSIDE);
  plan out = *p;
  out.scores[out.rank - 1] = tn_size_from_end(v, 0);
  return tenon_call_declare_output(call, 0, q->dtype, out.rank, out.scores);
}

// Each gets a rank of at least 4.
static tenon_status broadcast_operands(const tenon_call *call, tn_attention *job) {
  const plan *p = call->plan;
  const int rank = (int)tn_max(p->rank, 4);
  for (int i = Q; i <= OUT; i++) {
    const tenon_tensor *given = i == OUT ? call->outputs[0] : call->inputs[i];
    if (!given) continue;
    int64_t sizes[TENON_MAX_RANK];
    for (int d = 0; d < rank; d++)
      sizes[d] = d < rank - p->rank ? 1 : p->scores[d - (rank - p->rank)];
    if (i == K || i == V) sizes[rank - 3] /= p->group, sizes[rank - 2] = sizes[rank - 1];
    if (i != MASK) sizes[rank - 1] = tn_size_from_end(given, 0);
    job->x[i] = tenon_tensor_retain(i == MASK ? NULL : given);
    if (i == MASK) TENON_TRY(tn_widen_halves(call, given, &job->x[i]));
    TENON_TRY(tenon_tensor_broadcast(&job->x[i], rank, sizes, &job->x[i]));
  }
  return TENON_OK;
}

// These kernels round the weights to the inputs' type. A head of halves that is too shallow to fill
// one step of the tensor cores gains little by them, and so keeps float32's accuracy.
static bool suits_flash(const tenon_call *call, const tn_attention *job) {
  enum { HALVES_IN_A_STEP = 16 };
  const tenon_tensor *q = &job->x[Q];
  const int64_t depth = q->shape[3], keys = job->x[K].shape[2];
  if (tn_is_half(q->dtype) && depth < HALVES_IN_A_STEP) return false;
  return tn_is_on_gpu(call) && tn_is_narrow_float(q->dtype) && q->rank == 4 && depth % 8 == 0 &&
         depth <= TN_DEEPEST_FLASH_HEAD && depth == job->x[V].shape[3] && keys > 0 &&
         keys < INT32_MAX / 2 && tenon_tensor_count(q) / depth < INT32_MAX / 2 &&
         tn_has_aligned_rows(&job->x[OUT], 3);
}

static bool suits_cpu(const tenon_call *call, const tn_attention *job) {
  const tenon_tensor *k = &job->x[K];
  return !tn_is_on_gpu(call) && tn_is_narrow_float(k->dtype) && k->rank == 4 && k->shape[2] > 0 &&
         k->shape[3] > 0 && tn_max(k->shape[3], job->x[V].shape[3]) <= TN_DEEPEST_CPU_HEAD;
}

static tenon_status attend(tenon_call *call, tn_attention *job) {
  TENON_TRY(broadcast_operands(call, job));
  if (suits_cpu(call, job)) return tn_flash_attention_cpu(call, job);
  if (!TN_HAS_CUDA || !suits_flash(call, job)) return tn_attend_in_pieces(call, job);
  for (int i = Q; i <= MASK; i++) {
    const int64_t stride = job->x[i].strides[3];
    if (i == MASK ? stride == 0 || stride == 1 : tn_has_aligned_rows(&job->x[i], 3)) continue;
    TENON_SCOPED tenon_tensor strided = job->x[i];
    job->x[i] = (tenon_tensor){0};
    TENON_TRY(tenon_copy(call->request, &strided, &job->x[i]));
  }
  return job->x[Q].shape[3] <= TN_DEEPEST_WGMMA_HEAD && tn_has_warpgroup_mma(call)
             ? tn_flash_attention_wgmma(call, job)
             : tn_flash_attention_mma(call, job);
}

static tenon_status run(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  tn_attention job = {.group = ((const plan *)call->plan)->group,
                      .options = *(const tenon_attention_options *)call->options};
  if (job.options.scale == 0)
    job.options.scale = 1 / sqrt((double)tn_max(tn_size_from_end(call->inputs[Q], 0), 1));
  const tenon_status status = attend(call, &job);
  for (int i = Q; i <= OUT; i++) tenon_tensor_release(&job.x[i]);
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
                   TENON_ATTRIBUTE(tenon_attention_options, nan_to_zero, TENON_ATTR_BOOL),
                   TENON_ATTRIBUTE(tenon_attention_options, is_causal, TENON_ATTR_BOOL)},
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

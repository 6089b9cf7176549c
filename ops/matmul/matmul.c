#include "ops/matmul/matmul.h"

#include "tenon/nn_ops.h"

enum { A, B, BIAS };

// A vector is a row on the left, and a column on the right. Only the description changes.
static tenon_tensor as_matrix(const tenon_tensor *x, int side) {
  tenon_tensor matrix = *x;
  if (x->rank > 1) return matrix;
  matrix.rank = 2;
  matrix.shape[side] = matrix.strides[side] = 1;
  matrix.shape[!side] = x->shape[0];
  matrix.strides[!side] = x->strides[0];
  return matrix;
}

// The result's shape before a vector's dimension is dropped.
typedef struct product_shape {
  int rank;
  int64_t sizes[TENON_MAX_RANK];
} product_shape;

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *a = call->inputs[A], *b = call->inputs[B];
  const tenon_matmul_options *options = call->options;
  product_shape *full = call->plan;
  TENON_TRY(tenon_call_require_dtype(call, B, a->dtype));
  TENON_TRY(tenon_call_require_dtype(call, BIAS, a->dtype));
  TENON_REQUIRE(options->alpha == 1 || tn_is_float(a->dtype),
                "alpha is %g, but must be 1 for integers", options->alpha);
  TENON_REQUIRE(a->rank > 0 && b->rank > 0, "a %s and b %s must each have a dimension",
                TN_SHAPE_OF(a), TN_SHAPE_OF(b));
  const tenon_tensor left = as_matrix(a, A), right = as_matrix(b, B);
  TENON_REQUIRE(tn_size_from_end(&left, 0) == tn_size_from_end(&right, 1),
                "the inner sizes of a %s and b %s must match", TN_SHAPE_OF(a), TN_SHAPE_OF(b));
  full->rank = 0;
  TENON_REQUIRE(tn_broadcast_with(&left, 2, &full->rank, full->sizes) &&
                    tn_broadcast_with(&right, 2, &full->rank, full->sizes),
                "the batch dimensions of a %s and b %s do not broadcast", TN_SHAPE_OF(a),
                TN_SHAPE_OF(b));
  full->sizes[full->rank - 2] = tn_size_from_end(&left, 1);
  full->sizes[full->rank - 1] = tn_size_from_end(&right, 0);
  product_shape result = *full;
  if (a->rank == 1) result.sizes[--result.rank - 1] = full->sizes[full->rank - 1];
  if (b->rank == 1) result.rank--;
  TENON_TRY(tn_require_broadcast(call, BIAS, result.rank, result.sizes));
  return tenon_call_declare_output(call, 0, a->dtype, result.rank, result.sizes);
}

typedef struct cpu_job {
  const tn_loop *loop;
  const tn_dots *dots;
} cpu_job;

static void dot_range(void *context, int64_t begin, int64_t end) {
  const cpu_job *job = context;
  for (int64_t i = begin, offsets[TN_LOOP_OPERANDS]; i < end; i++) {
    for (int t = 0; t < TN_LOOP_OPERANDS; t++) offsets[t] = tn_loop_offset(job->loop, t, i);
    tn_dot(job->dots, offsets);
  }
}

static tenon_status dots_cpu(const tenon_call *call, const tn_loop *loop, const tn_dots *dots) {
  tenon_call_parallel_for(call, dots->count, TN_ELEMENTS_FOR_A_THREAD / (dots->k + 1) + 1,
                          dot_range, &(cpu_job){loop, dots});
  return TENON_OK;
}

typedef tenon_status (*dots_method)(const tenon_call *call, const tn_loop *loop,
                                    const tn_dots *job);

static tenon_status by_dots(const tenon_call *call, dots_method method, tenon_tensor a,
                            tenon_tensor b, const tenon_tensor *bias, const tenon_tensor *out) {
  const int64_t size = (int64_t)tenon_dtype_size(a.dtype);
  const tn_dots dots = {{out->data, a.data, b.data, tn_data_or_null(bias)},
                        tenon_tensor_count(out),
                        a.shape[a.rank - 1],
                        a.strides[a.rank - 1] * size,
                        b.strides[b.rank - 2] * size,
                        ((const tenon_matmul_options *)call->options)->alpha,
                        a.dtype};
  a.shape[a.rank - 1] = b.shape[b.rank - 2] = 1;
  const tn_loop loop = tn_plan_loop(out, &a, &b, bias);
  return method(call, &loop, &dots);
}

static tenon_status by_sgemm(const tenon_call *call, const tenon_tensor *a, const tenon_tensor *b,
                             const tenon_tensor *bias, tenon_tensor *out) {
  const tenon_matmul_options *given = call->options;
  const tenon_sgemm_options options = {sizeof options, given->alpha, 1,
                                       false,          false,        given->precision};
  if (!tn_is_half(a->dtype)) return tenon_sgemm(call->request, a, b, bias, &options, out);
  TENON_SCOPED tenon_tensor wide_a = {0}, wide_b = {0}, product = {0};
  TENON_TRY(tn_widen_halves(call, a, &wide_a));
  TENON_TRY(tn_widen_halves(call, b, &wide_b));
  TENON_TRY(tn_widen_halves(call, bias, &product));
  TENON_TRY(tenon_sgemm(call->request, &wide_a, &wide_b, tn_if_set(&product), &options, &product));
  return tenon_copy(call->request, &product, out);
}

static tenon_status run(tenon_call *call, dots_method method) {
  const product_shape *full = call->plan;
  const tenon_tensor a = as_matrix(call->inputs[A], A), b = as_matrix(call->inputs[B], B),
                     *result = call->outputs[0];
  if (tenon_tensor_count(result) == 0) return TENON_OK;
  TENON_SCOPED tenon_tensor out = {0}, bias = {0};
  TENON_TRY(tenon_tensor_reshape(result, full->rank, full->sizes, &out));
  if (call->inputs[BIAS]) {
    TENON_TRY(tenon_tensor_broadcast(call->inputs[BIAS], result->rank, result->shape, &bias));
    TENON_TRY(tenon_tensor_reshape(&bias, full->rank, full->sizes, &bias));
  }
  return tn_is_float(a.dtype) && a.dtype != TENON_FLOAT64
             ? by_sgemm(call, &a, &b, tn_if_set(&bias), &out)
             : by_dots(call, method, a, b, tn_if_set(&bias), &out);
}

static tenon_status on_cpu(tenon_call *call) { return run(call, dots_cpu); }
static tenon_status on_gpu(tenon_call *call) { return run(call, TN_CUDA_KERNEL(tn_dots_cuda)); }

const tenon_op tn_matmul_op = {
    .struct_size = sizeof(tenon_op),
    .name = "matmul",
    .summary = "alpha * a * b + bias, for vectors, matrices or batches of any type.",
    .inputs = {{"a", TENON_ARG_ANY_STRIDES},
               {"b", TENON_ARG_ANY_STRIDES},
               {"bias", TENON_ARG_ANY_STRIDES | TENON_ARG_OPTIONAL}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES}},
    .attributes = {TENON_ATTRIBUTE(tenon_matmul_options, alpha, TENON_ATTR_FLOAT),
                   TENON_CHOICE_ATTRIBUTE(tenon_matmul_options, precision, tn_precision_names)},
    .default_options = &(const tenon_matmul_options)TENON_MATMUL_DEFAULTS,
    .shape = shape,
    .cpu = on_cpu,
    .cuda = on_gpu,
};

tenon_status tenon_matmul(tenon_request *request, const tenon_tensor *a, const tenon_tensor *b,
                          const tenon_tensor *bias, const tenon_matmul_options *options,
                          tenon_tensor *out) {
  return tenon_op_call(request, &tn_matmul_op, (const tenon_tensor *[]){a, b, bias}, 3, options,
                       &out, 1);
}

#include "ops/matmul/matmul.h"

#include "ops/common/stoppable.h"
#include "ops/gemm/gemm.h"
#include "ops/sgemm/sgemm.h"

enum { A = TN_GEMM_X, B = TN_GEMM_WEIGHT, BIAS = TN_GEMM_BIAS };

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

static tenon_tensor right_matrix(const tenon_call *call) {
  tenon_tensor b = as_matrix(call->inputs[B], B);
  if (!((const tenon_matmul_options *)call->options)->trans_b || call->inputs[B]->rank < 2)
    return b;
  for (int i = 1; i <= 2; i++) {
    b.shape[b.rank - i] = call->inputs[B]->shape[b.rank - 3 + i];
    b.strides[b.rank - i] = call->inputs[B]->strides[b.rank - 3 + i];
  }
  return b;
}

typedef struct product_shape {
  int rank;
  int64_t sizes[TENON_MAX_RANK];
} product_shape;

typedef struct plan {
  product_shape full, result;  // Before and after a vector's dimension is dropped.
} plan;

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *a = call->inputs[A], *b = call->inputs[B];
  const tenon_matmul_options *options = call->options;
  product_shape *full = &((plan *)call->plan)->full, *result = &((plan *)call->plan)->result;
  TENON_REQUIRE(options->alpha == 1 || tn_is_float(a->dtype),
                "alpha is %g, but must be 1 for integers", options->alpha);
  TENON_REQUIRE(a->rank > 0 && b->rank > 0, "a %s and b %s must each have a dimension",
                TN_SHAPE_OF(a), TN_SHAPE_OF(b));
  const tenon_tensor left = as_matrix(a, A), right = right_matrix(call);
  TENON_REQUIRE(tn_size_from_end(&left, 0) == tn_size_from_end(&right, 1),
                "the inner sizes of a %s and b %s must match", TN_SHAPE_OF(a), TN_SHAPE_OF(b));
  full->rank = 0;
  TENON_REQUIRE(tn_broadcast_with(&left, 2, &full->rank, full->sizes) &&
                    tn_broadcast_with(&right, 2, &full->rank, full->sizes),
                "the batch dimensions of a %s and b %s do not broadcast", TN_SHAPE_OF(a),
                TN_SHAPE_OF(b));
  full->sizes[full->rank - 2] = tn_size_from_end(&left, 1);
  full->sizes[full->rank - 1] = tn_size_from_end(&right, 0);
  *result = *full;
  if (a->rank == 1) result->sizes[--result->rank - 1] = full->sizes[full->rank - 1];
  if (b->rank == 1) result->rank--;
  TENON_TRY(tn_require_broadcast(call, BIAS, result->rank, result->sizes));
  return tn_declare_result(call, options->epilogue, result->rank, result->sizes);
}

// Packs a matrix b, with a bias for its columns. Anything else is left to the other methods.
static tenon_status prepare(tenon_call *call) {
  const tenon_matmul_options *options = call->options;
  const tenon_tensor *b = call->inputs[B], *bias = call->inputs[BIAS];
  if (!b || b->rank != 2 || options->alpha != 1 || options->precision == TENON_PRECISION_IEEE)
    return TENON_OK;
  const tenon_tensor right = right_matrix(call);
  const int64_t k = right.shape[0], n = right.shape[1];
  if (!tn_can_pack(call, b->dtype, 1, n, 1, k) ||
      (bias && (bias->dtype != b->dtype || tenon_tensor_count(bias) != n ||
                tn_size_from_end(bias, 0) != n)))
    return TENON_OK;
  TENON_SCOPED tenon_tensor filters = {0};
  TENON_TRY(tenon_tensor_as_strided(b, 0, TENON_DIMS(n, 1, k),
                                    (int64_t[]){right.strides[1], 0, right.strides[0]}, &filters));
  return tn_pack_weights(call, &filters, 1, false);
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
  tn_parallel_until_stopped(call, dots->count, TN_ELEMENTS_FOR_A_THREAD / (dots->k + 1) + 1,
                            dot_range, &(cpu_job){loop, dots});
  return TENON_OK;
}

typedef tenon_status (*dots_method)(const tenon_call *call, const tn_loop *loop,
                                    const tn_dots *job);

static tenon_status by_dots(const tenon_call *call, dots_method method, tenon_tensor a,
                            tenon_tensor b, const tenon_tensor *out) {
  const int64_t size = (int64_t)tenon_dtype_size(a.dtype);
  const tn_dots dots = {{out->data, a.data, b.data},
                        tenon_tensor_count(out),
                        a.shape[a.rank - 1],
                        a.strides[a.rank - 1] * size,
                        b.strides[b.rank - 2] * size,
                        ((const tenon_matmul_options *)call->options)->alpha,
                        a.dtype};
  a.shape[a.rank - 1] = b.shape[b.rank - 2] = 1;
  const tn_loop loop = tn_plan_loop(out, &a, &b, NULL);
  return method(call, &loop, &dots);
}

static tenon_status half_gemm(tenon_call *call, const tenon_gemm *gemm) {
  return tenon_call_half_gemm(call, call->inputs[A]->dtype, gemm);
}

static tenon_status by_blas(tenon_call *call, const tenon_tensor *a, const tenon_tensor *b,
                            tenon_tensor *out) {
  const tenon_matmul_options *given = call->options;
  const tenon_sgemm_options options = {sizeof options, given->alpha, 1,
                                       false,          false,        given->precision};
  if (!tn_is_half(a->dtype)) return tenon_sgemm(call->request, a, b, NULL, &options, out);
  if (tn_is_on_gpu(call))
    return tn_multiply_with(call, &(tn_sgemm_arguments){a, b, NULL, out, &options}, half_gemm);
  TENON_SCOPED tenon_tensor wide_a = {0}, wide_b = {0}, product = {0};
  TENON_TRY(tn_widen_halves(call, a, &wide_a));
  TENON_TRY(tn_widen_halves(call, b, &wide_b));
  TENON_TRY(tenon_sgemm(call->request, &wide_a, &wide_b, NULL, &options, &product));
  return tenon_copy(call->request, &product, out);
}

// `dense` may get a copy of a.
static tenon_status find_rows(tenon_call *call, tenon_tensor *dense, tn_pixels *out) {
  const tenon_tensor *a = call->inputs[A];
  const int64_t k = tn_size_from_end(a, 0), rows = tenon_tensor_count(a) / k;
  tenon_tensor matrix = {.data = a->data, .dtype = a->dtype, .rank = 2, .shape = {rows, k}};
  if (!tenon_reshape_strides(a, &matrix) || !tn_has_aligned_rows(&matrix, 1) || rows == 1 ||
      matrix.strides[0] <= 0) {
    TENON_TRY(tenon_contiguous(call->request, a, dense));
    matrix.data = dense->data;
    matrix.strides[0] = k;
  }
  const int64_t stride = matrix.strides[0];
  *out = (tn_pixels){matrix.data, 1,     {1, 1, 1, 0, 1, 1}, {rows, 1, 1, 0, 1, rows}, stride,
                     stride,      stride};
  return TENON_OK;
}

static tenon_status run(tenon_call *call, dots_method method) {
  const plan *p = call->plan;
  const tenon_matmul_options *options = call->options;
  const tenon_tensor a = as_matrix(call->inputs[A], A), b = right_matrix(call),
                     *y = call->outputs[0];
  if (tenon_tensor_count(y) == 0) return TENON_OK;
  TENON_SCOPED tenon_tensor dense = {0}, product = {0}, matrices = {0};
  tn_pixels rows;
  bool is_done = false;
  if (call->state) TENON_TRY(find_rows(call, &dense, &rows));
  if (call->state && tenon_tensor_is_contiguous(y))
    TENON_TRY(tn_try_implicit_gemm(call, &rows, options->precision, options->epilogue, &is_done));
  if (is_done) return TENON_OK;
  if (!tn_has_only_packed(call) && tn_fits_output(call, p->result.rank, p->result.sizes)) {
    product = tenon_tensor_retain(y);
  } else {
    TENON_TRY(
        tenon_tensor_empty(call->request, a.dtype, p->result.rank, p->result.sizes, &product));
  }
  TENON_TRY(tenon_tensor_reshape(&product, p->full.rank, p->full.sizes, &matrices));
  TENON_TRY(tn_has_only_packed(call)
                ? tn_implicit_gemm_cpu(call, &rows, NULL, (tenon_epilogue){0}, product.data)
            : tn_is_narrow_float(a.dtype) ? by_blas(call, &a, &b, &matrices)
                                          : by_dots(call, method, a, b, &matrices));
  return tn_finish_product(call, &product, tn_unpacked_bias(call), options->epilogue);
}

static tenon_status on_cpu(tenon_call *call) { return run(call, dots_cpu); }
static tenon_status on_gpu(tenon_call *call) { return run(call, TN_CUDA_KERNEL(tn_dots_cuda)); }

const tenon_op tn_matmul_op = {
    .struct_size = sizeof(tenon_op),
    .name = "matmul",
    .summary = "alpha * a * b with an epilogue, for vectors, matrices or batches of any type.",
    .inputs = {{"a", TENON_ARG_ANY_STRIDES},
               {"b", TENON_ARG_ANY_STRIDES},
               {"bias", TENON_ARG_ANY_STRIDES | TENON_ARG_OPTIONAL},
               {"residual", TENON_ARG_ANY_STRIDES | TENON_ARG_OPTIONAL | TENON_ARG_IN_PLACE}},
    .outputs = {{"out", TENON_ARG_ANY_STRIDES}},
    .attributes = {TENON_ATTRIBUTE(tenon_matmul_options, alpha, TENON_ATTR_FLOAT),
                   TENON_CHOICE_ATTRIBUTE(tenon_matmul_options, precision, tn_precision_names),
                   TENON_ATTRIBUTE(tenon_matmul_options, trans_b, TENON_ATTR_BOOL),
                   TN_EPILOGUE_ATTRIBUTES(tenon_matmul_options)},
    .default_options = &(const tenon_matmul_options)TENON_MATMUL_DEFAULTS,
    .shape = shape,
    .cpu = on_cpu,
    .cuda = on_gpu,
    .prepare = prepare,
    .release = tn_release_packed,
};

tenon_status tenon_matmul(tenon_request *request, const tenon_tensor *a, const tenon_tensor *b,
                          const tenon_tensor *bias, const tenon_tensor *residual,
                          const tenon_matmul_options *options, tenon_tensor *out) {
  return tenon_op_call(request, &tn_matmul_op, (const tenon_tensor *[]){a, b, bias, residual}, 4,
                       options, &out, 1);
}

// From tensors to BLAS calls. A matrix is copied only if neither of its strides is 1, and the batch
// dimensions collapse into as few calls as their strides allow.
#include "ops/sgemm/sgemm.h"

enum { OPERANDS = 3 };  // a, b and the result, indexed as a, b and c.

// Whether BLAS can take the tensor's matrices as they lie, and in that case how.
static bool describe(const tenon_tensor *tensor, tenon_gemm_operand *out) {
  const int64_t rows = tensor->shape[tensor->rank - 2], columns = tensor->shape[tensor->rank - 1];
  const int64_t row_step = tensor->strides[tensor->rank - 2];
  const int64_t column_step = tensor->strides[tensor->rank - 1];
  *out = (tenon_gemm_operand){.data = tensor->data, .leading = tn_max(columns, 1)};
  if (rows == 0 || columns == 0) return true;
  if ((columns == 1 || column_step == 1) && (rows == 1 || row_step >= columns)) {
    if (rows > 1) out->leading = row_step;
    return true;
  }
  out->column_major = true;
  out->leading = column_step;
  return (rows == 1 || row_step == 1) && columns > 1 && column_step >= rows;
}

static bool suits_blas(const tenon_tensor *tensor) {
  for (int i = 0; i < tensor->rank - 2; i++) {
    if (tensor->strides[i] < 0) return false;
  }
  tenon_gemm_operand unused;
  return describe(tensor, &unused);
}

typedef struct batch_dimension {
  int64_t size;
  int64_t strides[OPERANDS];
} batch_dimension;

// Lists the batch dimensions from the last, merging those that step evenly into each other.
static int collapse_batches(const tenon_tensor *const operands[OPERANDS], batch_dimension *dims) {
  const tenon_tensor *result = operands[TN_SGEMM_C];
  int count = 0;
  for (int from_end = 3; from_end <= result->rank; from_end++) {
    batch_dimension next = {.size = result->shape[result->rank - from_end]};
    bool merges = count > 0;
    for (int i = 0; i < OPERANDS; i++) {
      const int dim = operands[i]->rank - from_end;
      if (dim >= 0 && operands[i]->shape[dim] > 1) next.strides[i] = operands[i]->strides[dim];
      merges = merges && next.strides[i] == dims[count - 1].strides[i] * dims[count - 1].size;
    }
    if (merges) {
      dims[count - 1].size *= next.size;
    } else if (next.size > 1) {
      dims[count++] = next;
    }
  }
  return count;
}

// A batch of a against one b is a single taller product, if its rows follow on evenly.
static void stack_rows(tenon_gemm *g) {
  if (g->batch == 1 || g->b.batch_stride != 0 || g->a.column_major || g->c.column_major) return;
  if (g->m == 1 && g->a.batch_stride >= g->a.leading && g->c.batch_stride >= g->c.leading) {
    g->a.leading = g->a.batch_stride;
    g->c.leading = g->c.batch_stride;
  }
  if (g->a.batch_stride != g->m * g->a.leading || g->c.batch_stride != g->m * g->c.leading) return;
  g->m *= g->batch;
  g->batch = 1;
}

static tenon_status multiply(tenon_call *call, const tenon_tensor *const operands[OPERANDS],
                             const tenon_sgemm_options *options, float beta,
                             tn_gemm_method method) {
  const int64_t size = (int64_t)tenon_dtype_size(operands[0]->dtype);
  tenon_gemm gemm = {.struct_size = sizeof gemm,
                     .m = tn_matrix_size(operands[TN_SGEMM_C], false, 0),
                     .n = tn_matrix_size(operands[TN_SGEMM_C], false, 1),
                     .k = tn_matrix_size(operands[TN_SGEMM_A], options->trans_a, 1),
                     .alpha = (float)options->alpha,
                     .beta = beta,
                     .allow_tf32 = options->precision == TENON_PRECISION_TF32};
  // With nothing to add up the product is 0, even times an infinite alpha.
  if (gemm.k == 0) gemm.alpha = 0;
  tenon_gemm_operand *matrices[OPERANDS] = {&gemm.a, &gemm.b, &gemm.c};
  batch_dimension dims[TENON_MAX_RANK] = {{.size = 1}};
  const int dim_count = collapse_batches(operands, dims);
  for (int i = 0; i < OPERANDS; i++) {
    describe(operands[i], matrices[i]);
    matrices[i]->batch_stride = dims[0].strides[i];
  }
  gemm.a.column_major ^= options->trans_a;
  gemm.b.column_major ^= options->trans_b;
  if (gemm.k == 0) gemm.a.leading = gemm.b.leading = tn_max(gemm.m, gemm.n);
  gemm.batch = dims[0].size;
  if (gemm.k > 0) stack_rows(&gemm);

  int64_t calls = 1;
  for (int d = 1; d < dim_count; d++) calls *= dims[d].size;
  for (int64_t index = 0; index < calls; index++) {
    for (int i = 0; i < OPERANDS; i++) {
      int64_t offset = 0, rest = index;
      for (int d = 1; d < dim_count; rest /= dims[d++].size) {
        offset += rest % dims[d].size * dims[d].strides[i];
      }
      if (operands[i]->data) matrices[i]->data = (char *)operands[i]->data + offset * size;
    }
    TENON_TRY(method(call, &gemm));
  }
  return TENON_OK;
}

static tenon_status run(tenon_call *call, const tn_sgemm_arguments *given, tn_gemm_method method,
                        tenon_tensor copies[OPERANDS]) {
  tenon_tensor out = *given->out;
  const tenon_tensor *operands[OPERANDS] = {given->a, given->b, &out};
  for (int i = 0; i < OPERANDS; i++) {
    if (suits_blas(operands[i])) continue;
    TENON_TRY(i == TN_SGEMM_C
                  ? tenon_tensor_empty(call->request, out.dtype, out.rank, out.shape, &copies[i])
                  : tenon_copy(call->request, operands[i], &copies[i]));
    operands[i] = &copies[i];
  }
  tenon_tensor result = *operands[TN_SGEMM_C];
  const float beta = given->c ? (float)given->options->beta : 0;
  if (beta != 0) TENON_TRY(tenon_copy(call->request, given->c, &result));
  TENON_TRY(multiply(call, operands, given->options, beta, method));
  return copies[TN_SGEMM_C].storage ? tenon_copy(call->request, &result, &out) : TENON_OK;
}

tenon_status tn_multiply_with(tenon_call *call, const tn_sgemm_arguments *given,
                              tn_gemm_method method) {
  if (tenon_tensor_count(given->out) == 0) return TENON_OK;
  tenon_tensor copies[OPERANDS] = {0};
  const tenon_status status = run(call, given, method, copies);
  for (int i = 0; i < OPERANDS; i++) tenon_tensor_release(&copies[i]);
  return status;
}

tenon_status tn_sgemm_with(tenon_call *call, tn_gemm_method method) {
  const tn_sgemm_arguments given = {call->inputs[TN_SGEMM_A], call->inputs[TN_SGEMM_B],
                                    call->inputs[TN_SGEMM_C], call->outputs[0], call->options};
  return tn_multiply_with(call, &given, method);
}

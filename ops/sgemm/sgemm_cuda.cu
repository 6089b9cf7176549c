// Chooses sgemm's method. A few rows are bound by reading the other operand, small results by how
// much of the GPU they occupy, and large products by the tensor cores. cuBLAS takes the rest, and
// all that is not at the precision fp32.
#include "ops/sgemm/sgemm.cuh"

namespace {

tn_lines rows_of(const tenon_gemm_operand &matrix, int64_t rows) {
  return {static_cast<float *>(matrix.data), rows, matrix.column_major ? 1 : matrix.leading,
          matrix.column_major ? matrix.leading : 1, matrix.batch_stride};
}

tn_lines columns_of(tenon_gemm_operand matrix, int64_t columns) {
  matrix.column_major = !matrix.column_major;
  return rows_of(matrix, columns);
}

tenon_status multiply(tenon_call *call, const tenon_gemm *g) {
  const auto *options = static_cast<const tenon_sgemm_options *>(call->options);
  // With alpha 0, BLAS reads neither operand.
  if (options->precision != TENON_PRECISION_FP32 || g->alpha == 0) return tenon_call_gemm(call, g);
  const tn_product product = {rows_of(g->a, g->m),
                              columns_of(g->b, g->n),
                              rows_of(g->c, g->m),
                              g->batch,
                              g->k,
                              g->alpha,
                              g->beta};
  const tn_product flat = g->m <= g->n ? product : product.transposed();
  if (tn_suits_few_rows(call, flat)) return tn_multiply_few_rows(call, flat);
  if (tn_suits_small_tiles(call, flat)) return tn_multiply_small_tiles(call, flat);
  const tn_product row_major = g->c.column_major ? product.transposed() : product;
  if (tn_suits_tensor_cores(call, row_major)) {
    const tenon_status status = tn_multiply_on_tensor_cores(call, row_major);
    if (status != TENON_OUT_OF_MEMORY) return status;
  }
  return tenon_call_gemm(call, g);
}

}  // namespace

tenon_status tn_sgemm_cuda(tenon_call *call) { return tn_sgemm_with(call, multiply); }

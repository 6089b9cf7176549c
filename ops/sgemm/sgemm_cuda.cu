// Chooses sgemm's method: the first that suits of the kernels for a few rows, split float16,
// float64 tensor cores and cuBLAS, which also has every precision but fp32.
#include "ops/sgemm/sgemm_split.cuh"

namespace {

tn_lines rows_of(const tenon_gemm_operand &matrix, int64_t rows) {
  return {static_cast<float *>(matrix.data), rows, matrix.column_major ? 1 : matrix.leading,
          matrix.column_major ? matrix.leading : 1, matrix.batch_stride};
}

tn_lines columns_of(tenon_gemm_operand matrix, int64_t columns) {
  matrix.column_major = !matrix.column_major;
  return rows_of(matrix, columns);
}

// Splitting is a pass over both operands, so each element must serve a tile's side of results.
// Those must fill a quarter of the GPU. The method is three times as fast, which pays for as much
// padding.
bool suits_split_float16(const tenon_call *call, const tn_product &p) {
  const auto lines = [&](const tn_lines &of) {
    return 1.0 * of.count * (of.batch_stride ? p.batch : 1);
  };
  const double results = 1.0 * p.batch * p.a.count * p.b.count;
  const double tiles =
      1.0 * p.batch * tn_ceil_div(p.a.count, TN_TILE) * tn_ceil_div(p.b.count, TN_TILE);
  return results >= TN_TILE * (lines(p.a) + lines(p.b)) &&
         4 * results >= call->device->multiprocessors * TN_TILE * TN_TILE &&
         tiles * TN_TILE * TN_TILE <= 3 * results && tn_can_split(call, p);
}

// Small tiles pay where cuBLAS's would leave the GPU idle. They do not once the arithmetic takes
// far longer than a launch, or where many results each have too short a k to fill the pipeline.
// Both come four times sooner without vector accesses. cuBLAS fills the GPU by splitting k, but
// not in a batch, and it has kernels of its own for a vector.
bool suits_float64(const tenon_call *call, const tn_product &p) {
  constexpr double MOST_PRODUCTS = 1 << 23, MANY_RESULTS = 1 << 10;  // For each multiprocessor.
  constexpr int SHORT_K = 32;
  const int cost = p.a.has_vectors() && p.b.has_vectors() ? 1 : 4;
  const double results = 1.0 * p.batch * p.a.count * p.b.count / call->device->multiprocessors;
  return p.a.count > 1 && p.b.count > 1 &&
         results * p.k * cost < MOST_PRODUCTS * (p.batch > 1 ? 2 : 1) &&
         (results <= MANY_RESULTS || p.k >= SHORT_K * cost) && tn_can_multiply_in_float64(call, p);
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
  const tn_product row_major = g->c.column_major ? product.transposed() : product;
  if (suits_split_float16(call, row_major)) {
    const tenon_status status = tn_split_and_multiply(call, row_major);
    return status == TENON_OUT_OF_MEMORY ? tenon_call_gemm(call, g) : status;
  }
  return suits_float64(call, row_major) ? tn_multiply_in_float64(call, row_major)
                                        : tenon_call_gemm(call, g);
}

}  // namespace

tenon_status tn_sgemm_cuda(tenon_call *call) { return tn_sgemm_with(call, multiply); }

// What sgemm's CUDA methods share.
#ifndef TENON_OPS_SGEMM_SGEMM_CUH_
#define TENON_OPS_SGEMM_SGEMM_CUH_

#include "ops/common/kernel_support.cuh"
#include "ops/sgemm/sgemm.h"

// A batch of matrices, of which each line goes with one row of the result, or with one column.
struct tn_lines {
  float *data;
  int64_t count;
  int64_t line_stride, k_stride, batch_stride;

  __device__ float *line(int64_t batch, int64_t index) const {
    return data + batch * batch_stride + index * line_stride;
  }

  bool starts_aligned() const { return tn_is_vector_aligned(data) && batch_stride % 4 == 0; }
  bool has_vectors_along_k() const {
    return k_stride == 1 && starts_aligned() && (line_stride % 4 == 0 || count == 1);
  }
  // Along k or across the lines, whichever is contiguous.
  bool has_vectors() const {
    return starts_aligned() && (k_stride == 1 ? line_stride : k_stride) % 4 == 0;
  }
};

// c[i][j] = alpha * (line i of a) . (line j of b) + beta * c[i][j]. A line of c is a row.
struct tn_product {
  tn_lines a, b, c;
  int64_t batch, k;
  float alpha, beta;

  __device__ float scaled(float sum, const float *old) const {
    return beta == 0 ? alpha * sum : fmaf(alpha, sum, beta * *old);
  }

  __device__ void store(int64_t batch_index, int64_t row, int64_t column, float sum) const {
    float *out = c.line(batch_index, row) + column * c.k_stride;
    *out = scaled(sum, out);
  }

  tn_product transposed() const {
    return {b,     a,   {c.data, b.count, c.k_stride, c.line_stride, c.batch_stride}, batch, k,
            alpha, beta};
  }
};

constexpr int TN_FEW_ROWS = 8;

// For at most TN_FEW_ROWS lines of a.
bool tn_suits_few_rows(const tenon_call *call, const tn_product &product);
tenon_status tn_multiply_few_rows(tenon_call *call, const tn_product &product);

// For both of these, the product's rows are contiguous.

bool tn_can_split(const tenon_call *call, const tn_product &product);
// Has queued nothing if it runs out of memory.
tenon_status tn_split_and_multiply(tenon_call *call, const tn_product &product);

bool tn_can_multiply_in_float64(const tenon_call *call, const tn_product &product);
tenon_status tn_multiply_in_float64(tenon_call *call, const tn_product &product);

#endif  // TENON_OPS_SGEMM_SGEMM_CUH_

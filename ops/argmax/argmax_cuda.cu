// A block takes a row: each thread finds its own best, and the block settles it. Memory bounds it.
#include "ops/argmax/argmax.h"
#include "ops/common/block_reduce.cuh"

namespace {

__global__ void __launch_bounds__(TN_MOST_ROW_THREADS)
    argmax(tenon_dtype dtype, const void *x, int64_t *indices, tn_axis axis) {
  for (int64_t row = blockIdx.x, index; row < axis.outer * axis.inner; row += gridDim.x) {
    const uint64_t own = tn_find_greatest(dtype, x, &axis, row, threadIdx.x, blockDim.x, &index);
    const uint64_t best = tn_block_reduce(own, [](uint64_t a, uint64_t b) { return max(a, b); });
    index = tn_block_reduce(own == best ? index : INT64_MAX,
                            [](int64_t a, int64_t b) { return tn_min(a, b); });
    if (threadIdx.x == 0) indices[row] = index;
  }
}

}  // namespace

tenon_status tn_argmax_cuda(tenon_call *call) {
  const tn_axis axis = *static_cast<const tn_axis *>(call->plan);
  const tenon_tensor *x = call->inputs[0];
  const int64_t rows = axis.outer * axis.inner;
  if (rows == 0) return TENON_OK;
  return tenon_launch(call, argmax, {tenon_grid_size(rows, 1), tn_row_threads(axis.length)},
                      x->dtype, x->data, static_cast<int64_t *>(call->outputs[0]->data), axis);
}

// A block takes a row and passes over it three times, the last two from cache. The second pass also
// sums the distances from the first one's mean, which recovers its rounding. Memory bounds it.
#include "ops/common/block_reduce.cuh"
#include "ops/layer_norm/layer_norm.h"

namespace {

template <typename T>
__global__ void __launch_bounds__(TN_MOST_ROW_THREADS) layer_norm(const tn_layer_norm j) {
  using S = tn_sum_t<T>;
  const auto at = [](const void *data, int64_t i) {
    return static_cast<S>(static_cast<const T *>(data)[i]);
  };
  const auto width = static_cast<S>(j.width);
  for (int64_t row = blockIdx.x; row < j.rows; row += gridDim.x) {
    const int64_t first = row * j.width;
    S sum = 0, distances = 0, squares = 0;
    for (int64_t i = threadIdx.x; i < j.width; i += blockDim.x) sum += at(j.x, first + i);
    const S center = tn_block_sum(sum) / width;
    for (int64_t i = threadIdx.x; i < j.width; i += blockDim.x) {
      const S distance = at(j.x, first + i) - center;
      distances += distance;
      squares += distance * distance;
    }
    const S rest = tn_block_sum(distances) / width;
    const S variance = tn_block_sum(squares) / width - rest * rest;
    const S invstd = 1 / sqrt((variance < 0 ? 0 : variance) + static_cast<S>(j.eps));
    for (int64_t i = threadIdx.x; i < j.width; i += blockDim.x) {
      const S plain = (at(j.x, first + i) - center - rest) * invstd;
      static_cast<T *>(j.y)[first + i] =
          static_cast<T>(plain * (j.weight ? at(j.weight, i) : 1) + (j.bias ? at(j.bias, i) : 0));
    }
    if (!j.mean || threadIdx.x > 0) continue;
    static_cast<S *>(j.mean)[row] = center + rest;
    static_cast<S *>(j.invstd)[row] = invstd;
  }
}

template <typename T>
tenon_status launch(const tenon_call *call, const tn_layer_norm &job) {
  return tenon_launch(call, layer_norm<T>,
                      {tenon_grid_size(job.rows, 1), tn_row_threads(job.width)}, job);
}

}  // namespace

tenon_status tn_normalize_rows_cuda(const tenon_call *call, const tn_layer_norm *job) {
  return TN_DISPATCH_FLOAT(job->dtype, launch, call, *job);
}

// A block takes a list. For each box that it keeps, its threads strike out the later ones that
// overlap it. One barrier for each kept box bounds the speed.
#include "ops/common/kernel_support.cuh"
#include "ops/nms/nms.h"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    suppress(const float *boxes, const uint8_t *candidates, bool *kept, int64_t total,
             int64_t count, float threshold, int64_t limit) {
  for (int64_t first = blockIdx.x * count; first < total; first += gridDim.x * count) {
    const int64_t end = first + count;
    for (int64_t j = first + threadIdx.x; j < end; j += THREADS)
      kept[j] = candidates[j] && limit > 0;
    __syncthreads();
    for (int64_t i = first, taken = 0; i < end && taken < limit; i++) {
      if (!kept[i]) continue;
      taken++;
      for (int64_t j = i + 1 + threadIdx.x; j < end; j += THREADS) {
        if (kept[j] && (taken == limit || tn_overlap(&boxes[4 * i], &boxes[4 * j], threshold)))
          kept[j] = false;
      }
      __syncthreads();
    }
  }
}

}  // namespace

tenon_status tn_nms_cuda(tenon_call *call) {
  const auto &options = *static_cast<const tenon_nms_options *>(call->options);
  const int64_t total = tenon_tensor_count(call->inputs[1]),
                count = tn_size_from_end(call->inputs[1], 0);
  if (total == 0) return TENON_OK;
  return tenon_launch(call, suppress, {tenon_grid_size(total / count, 1), THREADS},
                      static_cast<const float *>(call->inputs[0]->data),
                      static_cast<const uint8_t *>(call->inputs[1]->data),
                      static_cast<bool *>(call->outputs[0]->data), total, count,
                      static_cast<float>(options.iou_threshold), options.limit);
}

// The finishing pass, a thread an element. It runs on what sgemm has just left in the cache, and
// the products bound the op's speed.
#include "ops/common/kernel_support.cuh"
#include "ops/conv2d/conv2d.h"

namespace {

constexpr int THREADS = 256;

__global__ void __launch_bounds__(THREADS)
    finish_products(const tn_conv_finish finish, tn_divisor area, tn_divisor channels) {
  for (int64_t i = tn_thread_index(); i < finish.count; i += tn_thread_count()) {
    int64_t plane = i / area;
    tn_conv_finish_one(&finish, i, tn_peel(plane, channels));
  }
}

}  // namespace

tenon_status tn_conv2d_cuda(tenon_call *call) {
  tn_conv_finish finish;
  TENON_TRY(tn_conv_multiply(call, &finish));
  if (finish.count == 0) return TENON_OK;
  return tenon_launch(call, finish_products, {tenon_grid_size(finish.count, THREADS), THREADS},
                      finish, tn_make_divisor(finish.area), tn_make_divisor(finish.channels));
}

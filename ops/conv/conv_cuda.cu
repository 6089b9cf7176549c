// im2col for what unfold does not cover, and the finishing pass, each with a thread an element. The
// products between them bound the op's speed.
#include "ops/common/kernel_support.cuh"
#include "ops/conv/conv.h"

namespace {

constexpr int THREADS = 256;

struct divisors {
  tn_divisor row, taps[TN_GRID_AXES], windows[TN_GRID_AXES];
};

__global__ void __launch_bounds__(THREADS) write_columns(const tn_im2col j, const divisors by) {
  for (int64_t i = tn_thread_index(); i < j.rows * j.windows; i += tn_thread_count()) {
    int64_t plane = i, window = j.first_window + tn_peel(plane, by.row), offset = 0, stride = 1;
    bool is_on_image = true;
#pragma unroll
    for (int dim = TN_GRID_AXES - 1; dim >= 0; dim--) {
      const tn_window_axis &axis = j.grid.axes[dim];
      const int64_t pixel =
          tn_pixel_under(&axis, tn_peel(window, by.windows[dim]), tn_peel(plane, by.taps[dim]));
      is_on_image &= pixel >= 0 && pixel < axis.pixels;
      offset += is_on_image ? pixel * stride : 0;
      stride *= axis.pixels;
    }
    tn_move_element(j.size, is_on_image ? j.planes + (plane * stride + offset) * j.size : nullptr,
                    j.columns + i * j.size);
  }
}

tenon_status im2col(const tenon_call *call, const tn_im2col *job) {
  divisors by = {tn_make_divisor(job->windows), {}, {}};
  for (int dim = 0; dim < TN_GRID_AXES; dim++) {
    by.taps[dim] = tn_make_divisor(job->grid.axes[dim].taps);
    by.windows[dim] = tn_make_divisor(job->grid.axes[dim].windows);
  }
  return tenon_launch(call, write_columns,
                      {tenon_grid_size(job->rows * job->windows, THREADS), THREADS}, *job, by);
}

template <typename T>
__global__ void __launch_bounds__(THREADS)
    finish_products(const tn_conv_finish f, tn_divisor area, tn_divisor channels) {
  using S = tn_sum_t<T>;
  const auto at = [](const void *data, int64_t i) {
    return data ? static_cast<S>(static_cast<const T *>(data)[i]) : S{0};
  };
  for (int64_t i = tn_thread_index(); i < f.count; i += tn_thread_count()) {
    int64_t plane = i / area;
    const S sum = at(f.y, i) + at(f.bias, tn_peel(plane, channels)) + at(f.residual, i);
    static_cast<T *>(f.y)[i] = static_cast<T>(f.relu && sum < 0 ? 0 : sum);
  }
}

template <typename T>
tenon_status finish_in(const tenon_call *call, const tn_conv_finish &finish) {
  return tenon_launch(call, finish_products<T>, {tenon_grid_size(finish.count, THREADS), THREADS},
                      finish, tn_make_divisor(finish.area), tn_make_divisor(finish.channels));
}

}  // namespace

tenon_status tn_conv_cuda(tenon_call *call) {
  tn_conv_finish finish;
  TENON_TRY(tn_conv_multiply(call, im2col, &finish));
  if (finish.count == 0) return TENON_OK;
  return TN_DISPATCH_FLOAT(call->outputs[0]->dtype, finish_in, call, finish);
}

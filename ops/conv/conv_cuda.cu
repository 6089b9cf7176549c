// The two ways to lay out a convolution's input: im2col for what unfold does not cover, with a
// thread an element, and stacked rows, with a thread for eight. The products after them bound the
// speed.
#include "ops/common/dependent_launch.cuh"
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

constexpr int PIECE = 8;

struct stacking {
  tenon_tensor x;
  tn_window_axis y;
  int64_t left, to_next_level;
  tn_divisor channels, pieces, columns, rows;
  int64_t count;
  void *out;
};

template <typename Bits>
__global__ void __launch_bounds__(THREADS) stack_rows(const __grid_constant__ stacking j) {
  tn_await_primary_in_turn();
  const int64_t *sizes = j.x.shape, *strides = j.x.strides;
  for (int64_t index = tn_thread_index(); index < j.count; index += tn_thread_count()) {
    int64_t image = index;
    int level = PIECE * tn_peel(image, j.pieces), channel = tn_peel(level, j.channels);
    const int64_t x = tn_peel(image, j.columns) - j.left;
    const int64_t top = tn_pixel_under(&j.y, tn_peel(image, j.rows), 0);
    int64_t y = top + level * j.y.dilation;
    const Bits *from = static_cast<const Bits *>(j.x.data) + image * strides[0] +
                       channel * strides[1] + y * strides[2] + x * strides[3];
    const auto is_on_image = [&] {
      return level < j.y.taps && y >= 0 && y < sizes[2] && x >= 0 && x < sizes[3];
    };
    bool is_read = is_on_image();
    tn_vector<Bits, PIECE> piece;
#pragma unroll
    for (Bits &element : piece.at) {
      element = is_read ? *from : 0;
      from += strides[1];
      if (++channel < static_cast<int>(sizes[1])) continue;
      channel = 0, level++, y += j.y.dilation, from += j.to_next_level;
      is_read = is_on_image();
    }
    static_cast<tn_vector<Bits, PIECE> *>(j.out)[index] = piece;
  }
}

}  // namespace

tenon_status tn_im2col_cuda(const tenon_call *call, const tn_im2col *job) {
  divisors by = {tn_make_divisor(job->windows), {}, {}};
  for (int dim = 0; dim < TN_GRID_AXES; dim++) {
    by.taps[dim] = tn_make_divisor(job->grid.axes[dim].taps);
    by.windows[dim] = tn_make_divisor(job->grid.axes[dim].windows);
  }
  return tenon_launch(call, write_columns,
                      {tenon_grid_size(job->rows * job->windows, THREADS), THREADS}, *job, by);
}

tenon_status tn_stack_rows_cuda(const tenon_call *call, const tenon_tensor *x,
                                const tn_window_axis *rows, int64_t left, const tenon_tensor *out) {
  const stacking j = {*x,
                      *rows,
                      left,
                      rows->dilation * x->strides[2] - x->shape[1] * x->strides[1],
                      tn_make_divisor(x->shape[1]),
                      tn_make_divisor(out->shape[1] / PIECE),
                      tn_make_divisor(out->shape[3]),
                      tn_make_divisor(out->shape[2]),
                      tenon_tensor_count(out) / PIECE,
                      out->data};
  return tn_launch_dependent(
      call, x->dtype == TENON_FLOAT32 ? stack_rows<uint32_t> : stack_rows<uint16_t>,
      {tenon_grid_size(j.count, THREADS), THREADS}, j);
}

// Applies the coefficients in one flat pass of 16-byte accesses, whatever the layout or the size of
// a plane. The data is cut into rows whose length is a multiple of both the vector and the period
// of the channels. A thread keeps to one column, so it finds its coefficients once for several
// vectors. One read and one write bound the speed.
#include <numeric>

#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int THREADS = 256;
constexpr int ROWS = 4;

struct apply_job {
  int64_t count, row_length, items;
  int rows;  // Of each item: a multiple of ROWS.
  tn_divisor row_vectors, inner, channels;
  const void *lines;
};

template <typename S>
__device__ tn_norm_line<S> line_of(const tn_norm &norm, const void *lines, int64_t channel) {
  if (lines) return static_cast<const tn_norm_line<S> *>(lines)[channel];
  const auto parameter = [channel](const void *values, S absent) {
    return values ? static_cast<const S *>(values)[channel] : absent;
  };
  const S deviation = sqrt(parameter(norm.running_var, 0) + static_cast<S>(norm.plan.eps));
  return {parameter(norm.running_mean, 0), parameter(norm.weight, 1) / deviation, 0,
          parameter(norm.bias, 0)};
}

template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(THREADS) apply(const tn_norm norm, const apply_job job) {
  using vector = tn_vector<T, WIDTH>;
  for (int64_t item = tn_thread_index(); item < job.items; item += tn_thread_count()) {
    // From the end, because that is what a summing pass has just left in the cache.
    int64_t band = job.lines ? job.items - 1 - item : item;
    const int64_t column = tn_peel(band, job.row_vectors) * WIDTH;
    int64_t first = band * job.rows * job.row_length + column;
    tn_norm_operands<T, WIDTH, BACKWARD> in[ROWS];
    const auto load = [&] {
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int64_t offset = first + r * job.row_length;
        if (offset + WIDTH <= job.count) in[r].load(norm, offset);
      }
    };
    load();

    if (job.lines) tn_await_previous();
    tn_norm_line<tn_sum_t<T>> lines[WIDTH];
    int64_t plane = column, within = tn_peel(plane, job.inner);
    int64_t channel = tn_peel(plane, job.channels);
    lines[0] = line_of<tn_sum_t<T>>(norm, job.lines, channel);
#pragma unroll
    for (int i = 1; i < WIDTH; i++) {
      lines[i] = lines[i - 1];
      if (++within < job.inner.value) continue;
      within = 0;
      if (++channel == job.channels.value) channel = 0;
      lines[i] = line_of<tn_sum_t<T>>(norm, job.lines, channel);
    }

    for (int left = job.rows; left > 0; left -= ROWS, first += ROWS * job.row_length) {
      if (left < job.rows) load();
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        const int64_t offset = first + r * job.row_length;
        if (offset + WIDTH > job.count) break;
        vector out;
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
          out.at[i] = tn_norm_evaluate<BACKWARD>(lines[i], norm.plan.training, in[r].x.at[i],
                                                 in[r].grad_y.at[i]);
        }
        *reinterpret_cast<vector *>(static_cast<T *>(norm.out) + offset) = out;
      }
    }
  }
  // The elements after the last whole vector.
  const int64_t offset = job.count / WIDTH * WIDTH + tn_thread_index();
  if (WIDTH > 1 && offset < job.count) {
    if (job.lines) tn_await_previous();
    tn_norm_operands<T, 1, BACKWARD> in;
    in.load(norm, offset);
    int64_t plane = offset / job.inner;
    const auto line = line_of<tn_sum_t<T>>(norm, job.lines, tn_peel(plane, job.channels));
    static_cast<T *>(norm.out)[offset] =
        tn_norm_evaluate<BACKWARD>(line, norm.plan.training, in.x.at[0], in.grad_y.at[0]);
  }
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm, const void *lines) {
  const tn_norm_plan &plan = norm.plan;
  const int64_t period = std::lcm<int64_t>(plan.channels * plan.inner, WIDTH);
  const int64_t count = plan.outer * plan.channels * plan.inner;
  // Short periods repeat within a row, so that a warp's accesses stay side by side.
  const int64_t row_length =
      tn_min(tn_ceil_div(THREADS * WIDTH, period) * period, tn_ceil_div(count, WIDTH) * WIDTH);
  // Where each element of a vector has coefficients of its own, they cost more than a few rows do.
  const int64_t to_fill = int64_t{call->device->multiprocessors} * THREADS * 8 * ROWS * WIDTH;
  const int rows =
      ROWS *
      static_cast<int>(plan.inner < WIDTH ? tn_min(tn_ceil_div(count, to_fill), WIDTH / 2) : 1);
  const apply_job job = {count,
                         row_length,
                         tn_ceil_div(count, row_length * rows) * (row_length / WIDTH),
                         rows,
                         tn_make_divisor(row_length / WIDTH),
                         tn_make_divisor(plan.inner),
                         tn_make_divisor(plan.channels),
                         lines};
  const tenon_launch_shape shape = {tenon_grid_size(job.items, THREADS), THREADS};
  return lines ? tn_launch_next(call, apply<T, WIDTH, BACKWARD>, shape, norm, job)
               : tenon_launch(call, apply<T, WIDTH, BACKWARD>, shape, norm, job);
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm, const void *lines) {
  return TN_DISPATCH_NORM(launch, tn_norm_is_aligned(norm), call, norm, lines);
}

}  // namespace

tenon_status tn_norm_apply(tenon_call *call, const tn_norm &norm, const void *lines) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm, lines);
}

// The statistics of channels-last data. A thread takes a few adjacent channels over a run of
// pixels, and then a warp joins a channel's runs by Chan's formula. One read of the data bounds the
// speed.
#include "ops/common/dependent_launch.cuh"
#include "ops/common/float_vectors.cuh"
#include "ops/layer_norm/layer_norm.h"

namespace {

constexpr int THREADS = 128, RUN = 64;

struct job {
  const void *x;
  float2 *moments;  // [image][run][channel]: the mean, and the squared distances from it.
  int64_t images, length, channels, runs;
};

__device__ int length_of(const job &j, int64_t run) {
  return static_cast<int>(tn_min(RUN, j.length - run * RUN));
}

template <typename T, int WIDTH>
__global__ void __launch_bounds__(THREADS) measure_runs(const job j) {
  tn_await_primary_in_turn();
  const int64_t vectors = j.channels / WIDTH;
  for (int64_t index = tn_thread_index(); index < j.images * j.runs * vectors;
       index += tn_thread_count()) {
    const int64_t channel = index % vectors * WIDTH, run = index / vectors % j.runs,
                  image = index / vectors / j.runs;
    const T *x =
        static_cast<const T *>(j.x) + (image * j.length + run * RUN) * j.channels + channel;
    const int length = length_of(j, run);
    float pivots[WIDTH], values[WIDTH], sums[WIDTH] = {}, squares[WIDTH] = {};
    tn_load_floats<T>(x, pivots);
#pragma unroll 8
    for (int pixel = 0; pixel < length; pixel++) {
      tn_load_floats<T>(x + pixel * j.channels, values);
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        sums[i] += values[i] -= pivots[i];
        squares[i] += values[i] * values[i];
      }
    }
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      j.moments[(image * j.runs + run) * j.channels + channel + i] = {
          pivots[i] + sums[i] / length, squares[i] - sums[i] * sums[i] / length};
    }
  }
}

__global__ void __launch_bounds__(THREADS)
    join_runs(const job j, const float *weight, const float *bias, float eps, float *scale,
              float *shift) {
  tn_await_primary_in_turn();
  for (int64_t line = tn_thread_index() / TN_WARP; line < j.images * j.channels;
       line += tn_thread_count() / TN_WARP) {
    const int64_t channel = line % j.channels;
    const float2 *moments = j.moments + line / j.channels * j.runs * j.channels + channel;
    const float pivot = moments->x;
    const auto mean_of = [&](auto term) {
      float sum = 0;
#pragma unroll 8
      for (int64_t run = threadIdx.x % TN_WARP; run < j.runs; run += TN_WARP)
        sum += term(moments[run * j.channels], length_of(j, run));
      return tn_warp_sum(sum) / j.length;
    };
    const float mean =
        pivot + mean_of([&](float2 run, int length) { return (run.x - pivot) * length; });
    const float variance = mean_of(
        [&](float2 run, int length) { return run.y + (run.x - mean) * (run.x - mean) * length; });
    if (threadIdx.x % TN_WARP > 0) continue;
    const float factor =
        (weight ? weight[channel] : 1) / sqrtf((variance < 0 ? 0 : variance) + eps);
    scale[line] = factor;
    shift[line] = (bias ? bias[channel] : 0) - mean * factor;
  }
}

template <typename T>
tenon_status launch(const tenon_call *call, const job &j) {
  constexpr int WIDTH = tn_vector_width<T>;
  return tn_launch_dependent(
      call, tn_is_vector_aligned(j.x) ? measure_runs<T, WIDTH> : measure_runs<T, 1>,
      {tenon_grid_size(j.images * j.runs * j.channels / WIDTH, THREADS), THREADS}, j);
}

}  // namespace

tenon_status tn_measure_columns_cuda(tenon_call *call, const tenon_tensor *x, const float *weight,
                                     const float *bias, double eps, float *scale, float *shift) {
  job j = {x->data, nullptr, x->shape[0], x->shape[2], x->shape[1], tn_ceil_div(x->shape[2], RUN)};
  TENON_TRY(tn_scratch_array(call, j.images * j.runs * j.channels, &j.moments));
  TENON_TRY(TN_DISPATCH_NARROW_FLOAT(x->dtype, launch, call, j));
  return tn_launch_dependent(call, join_runs,
                             {tenon_grid_size(j.images * j.channels, THREADS / TN_WARP), THREADS},
                             j, weight, bias, static_cast<float>(eps), scale, shift);
}

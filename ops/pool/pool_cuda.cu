// A thread a window. Neighbours share their pixels through the cache, so one read bounds the speed.
#include "ops/common/dependent_launch.cuh"
#include "ops/common/float_vectors.cuh"
#include "ops/pool/pool.h"

namespace {

constexpr int THREADS = 128;

struct job {
  tn_pool_plan plan;
  tenon_dtype dtype;
  const void *images;
  void *y;
  int64_t *indices, count;
  tn_divisor windows[TN_GRID_AXES];
};

__global__ void __launch_bounds__(THREADS) pool(const __grid_constant__ job j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count()) {
    int64_t plane = i, window[TN_GRID_AXES];
#pragma unroll
    for (int dim = TN_GRID_AXES - 1; dim >= 0; dim--) window[dim] = tn_peel(plane, j.windows[dim]);
    TN_SPECIALIZE_FLOAT(j.dtype, tn_pool_window, &j.plan, j.images, plane, window, i, j.y,
                        j.indices);
  }
}

// A thread takes a few adjacent channels of its window. Planes count as images of one channel.
template <typename T, int WIDTH>
__global__ void __launch_bounds__(THREADS)
    max_pool_channels_last(const __grid_constant__ job j, tn_divisor channels) {
  tn_await_primary_in_turn();
  const tn_window_axis *a = j.plan.grid.axes;
  for (int64_t i = tn_thread_index() * WIDTH; i < j.count; i += tn_thread_count() * WIDTH) {
    int64_t image = i;
    const int64_t channel = tn_peel(image, channels);
    tn_window_range under[TN_GRID_AXES];
#pragma unroll
    for (int dim = TN_GRID_AXES - 1; dim >= 0; dim--)
      under[dim] = tn_pixels_under(&a[dim], tn_peel(image, j.windows[dim]));
    const T *pixels =
        static_cast<const T *>(j.images) + image * j.plan.grid.pixels * channels.value + channel;
    float greatest[WIDTH], values[WIDTH];
#pragma unroll
    for (float &value : greatest) value = -INFINITY;
    for (int64_t z = under[0].first; z < under[0].end; z += a[0].dilation) {
      for (int64_t y = under[1].first; y < under[1].end; y += a[1].dilation) {
        const T *row = pixels + (z * a[1].pixels + y) * a[2].pixels * channels.value;
        for (int64_t x = under[2].first; x < under[2].end; x += a[2].dilation) {
          tn_load_floats<T>(row + x * channels.value, values);
#pragma unroll
          for (int k = 0; k < WIDTH; k++) greatest[k] = tn_max_or_nan(greatest[k], values[k]);
        }
      }
    }
    tn_store_floats<T>(static_cast<T *>(j.y) + i, greatest);
  }
}

template <typename T>
tenon_status launch_channels_last(const tenon_call *call, const job &j) {
  constexpr int WIDTH = 8;
  const int64_t channels = j.plan.is_channels_last ? call->outputs[0]->shape[1] : 1;
  const bool has_vectors =
      channels % WIDTH == 0 && tn_is_vector_aligned(j.images) && tn_is_vector_aligned(j.y);
  return tn_launch_dependent(
      call, has_vectors ? max_pool_channels_last<T, WIDTH> : max_pool_channels_last<T, 1>,
      {tenon_grid_size(j.count, THREADS * (has_vectors ? WIDTH : 1)), THREADS}, j,
      tn_make_divisor(channels));
}

}  // namespace

tenon_status tn_pool_cuda(tenon_call *call) {
  const tenon_tensor *y = call->outputs[0];
  job j = {*static_cast<const tn_pool_plan *>(call->plan),
           y->dtype,
           call->inputs[0]->data,
           y->data,
           static_cast<int64_t *>(tn_data_or_null(call->outputs[1])),
           tenon_tensor_count(y),
           {}};
  if (j.count == 0) return TENON_OK;
  for (int dim = 0; dim < TN_GRID_AXES; dim++)
    j.windows[dim] = tn_make_divisor(j.plan.grid.axes[dim].windows);
  const bool has_only_maxima = !j.plan.averages && !j.indices && j.plan.grid.pixels > 0;
  if (has_only_maxima && tn_is_narrow_float(j.dtype))
    return TN_DISPATCH_NARROW_FLOAT(j.dtype, launch_channels_last, call, j);
  return tenon_launch(call, pool, {tenon_grid_size(j.count, THREADS), THREADS}, j);
}

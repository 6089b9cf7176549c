// A row stays in registers between its mean, its variance and its result. Up to 1,024 elements take
// one warp, which needs no barrier. Memory bounds many rows, and latency a few.
#include "ops/common/block_reduce.cuh"
#include "ops/common/dependent_launch.cuh"
#include "ops/common/float_vectors.cuh"
#include "ops/layer_norm/layer_norm.h"

namespace {

constexpr int WIDTH = 8, MOST_VECTORS = 4,
              MOST_THREADS = TN_WIDEST_MIXED_ROW / (WIDTH * MOST_VECTORS);
constexpr int WARPS_ON_PROCESSOR = 16;
constexpr int WARPS = 4;  // In a block whose rows take one each.

// blockDim.x threads share a row, and keep their weights from one row to the next.
template <typename T, typename Parameter, int VECTORS>
__global__ void __launch_bounds__(MOST_THREADS, 2)
    layer_norm_in_registers(const __grid_constant__ tn_mixed_norm job,
                            const tn_range_check check_range) {
  const tn_layer_norm &j = job.rows;
  const int width = static_cast<int>(j.width);
  const auto column = [](int v) { return static_cast<int>(v * blockDim.x + threadIdx.x) * WIDTH; };
  // Past the row's end a thread reads its last vector again, so that its loads need no branch.
  const auto load = [&](auto *row, int v, float (&to)[WIDTH]) {
    tn_load_floats<std::decay_t<decltype(*row)>>(row + min(column(v), width - WIDTH), to);
  };
  const auto *weight = static_cast<const Parameter *>(j.weight),
             *bias = static_cast<const Parameter *>(j.bias);
  const auto load_or = [&](const Parameter *row, float absent, float (&to)[VECTORS][WIDTH]) {
#pragma unroll
    for (int i = 0; i < VECTORS * WIDTH; i++) to[i / WIDTH][i % WIDTH] = absent;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
      if (row) load(row, v, to[v]);
    }
  };
  // It is short, so the kernel after it needs the head start.
  tn_await_primary();
  float scales[VECTORS][WIDTH], shifts[VECTORS][WIDTH];
  load_or(weight, 1, scales);
  load_or(bias, -0.0F, shifts);
  for (int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y; row < j.rows;
       row += int64_t{gridDim.x} * blockDim.y) {
    float x[VECTORS][WIDTH];
    const int64_t next = row + int64_t{gridDim.x} * blockDim.y;
    if (const int own = threadIdx.x * WIDTH * VECTORS; next < j.rows && own < width)
      asm volatile("prefetch.global.L1 [%0];"
                   :
                   : "l"(static_cast<const T *>(j.x) + next * width + own));
    const auto mean_of = [&](auto function) {
      float total = 0;
#pragma unroll
      for (int v = 0; v < VECTORS; v++) {
        float sum = 0;
#pragma unroll
        for (float &value : x[v]) sum += function(value);
        total += column(v) < width ? sum : 0;
      }
      return tn_block_sum(total) / width;
    };
#pragma unroll
    for (int v = 0; v < VECTORS; v++) load(static_cast<const T *>(j.x) + row * width, v, x[v]);
#pragma unroll
    for (int v = 0; v < VECTORS && job.residual; v++) {
      float residual[WIDTH];
      load(static_cast<const T *>(job.residual) + row * width, v, residual);
#pragma unroll
      for (int i = 0; i < WIDTH; i++) x[v][i] += residual[i];
    }
    const float center = mean_of([](float value) { return value; });
    const float squares = mean_of([&](float &value) { return value -= center, value * value; });
    // What is left of the mean recovers its rounding, which matters only beside float32's.
    const float rest = std::is_same_v<T, float> ? mean_of([](float value) { return value; }) : 0;
    const float variance = squares - rest * rest;
    const float invstd = 1 / sqrtf((variance < 0 ? 0 : variance) + static_cast<float>(j.eps));
    float largest = 0;
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
      if (column(v) >= width) break;
#pragma unroll
      for (int i = 0; i < WIDTH; i++)
        x[v][i] = fmaf((x[v][i] - rest) * invstd, scales[v][i], shifts[v][i]);
      char *y = static_cast<char *>(j.y) +
                (row * width + column(v)) * (job.y_dtype == TENON_FLOAT32 ? 4 : 2);
      TN_DISPATCH_NARROW_FLOAT(job.y_dtype, tn_store_floats, y, x[v]);
      largest = tn_largest_magnitude(x[v], largest);
    }
    check_range(largest);
  }
}

template <typename T, typename Parameter>
tenon_status launch_with(const tenon_call *call, const tn_mixed_norm &job) {
  const auto warps =
      static_cast<unsigned>(tn_ceil_div(job.rows.width, TN_WARP * WIDTH * MOST_VECTORS));
  const int processors = call->device->multiprocessors;
  const unsigned rows = warps == 1 && job.rows.rows > WARPS * processors ? WARPS : 1;
  const int64_t at_once = tn_min(job.rows.rows, processors * tn_max(WARPS_ON_PROCESSOR / warps, 1));
  const bool needs_all = job.rows.width > warps * TN_WARP * WIDTH * (MOST_VECTORS - 1);
  return tn_launch_dependent(call,
                             needs_all ? layer_norm_in_registers<T, Parameter, MOST_VECTORS>
                                       : layer_norm_in_registers<T, Parameter, MOST_VECTORS - 1>,
                             {tenon_grid_size(at_once, rows), {warps * TN_WARP, rows}}, job,
                             tn_range_check(call, job.checks_range));
}

template <typename T>
tenon_status launch(const tenon_call *call, const tn_mixed_norm &job) {
  return job.parameter_dtype == TENON_FLOAT32 ? launch_with<T, float>(call, job)
                                              : launch_with<T, T>(call, job);
}

}  // namespace

tenon_status tn_normalize_in_registers(const tenon_call *call, const tn_mixed_norm *job) {
  return TN_DISPATCH_NARROW_FLOAT(job->rows.dtype, launch, call, *job);
}

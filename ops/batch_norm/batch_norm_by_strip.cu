// For many channels with narrow planes: one launch, and no scratch. The data is a matrix with a row
// for each sample. A block sums a strip of whole channels, and then reads it again from the cache
// to normalise it. One read and one write bound the speed.
#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int THREADS = 256, ROWS_IN_FLIGHT = 8;

// Calls visit(operands, offset) for this thread's share of a column's rows.
template <typename T, bool BACKWARD, typename Visit>
__device__ void walk_column(const tn_norm &norm, int64_t column, Visit visit) {
  const int64_t row_length = norm.plan.channels * norm.plan.inner;
  const int64_t stride = blockDim.y * row_length, end = norm.plan.outer * row_length;
  for (int64_t first = threadIdx.y * row_length + column; first < end;
       first += ROWS_IN_FLIGHT * stride) {
    tn_norm_operands<T, 1, BACKWARD> in[ROWS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
      if (first + i * stride < end) in[i].load(norm, first + i * stride);
    }
#pragma unroll
    for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
      if (first + i * stride < end) visit(in[i], first + i * stride);
    }
  }
}

// Threads lie blockDim.x across the columns, and the rest down the rows.
template <typename T, bool BACKWARD>
__global__ void __launch_bounds__(THREADS)
    normalize_strips(const tn_norm norm, tn_divisor inner, int channels_per_strip) {
  __shared__ tn_norm_sums of_thread[THREADS];
  __shared__ tn_norm_line<tn_sum_t<T>> lines[THREADS];
  int in_strip = threadIdx.x;
  const int in_plane = tn_peel(in_strip, inner);
  const int64_t channel = int64_t{blockIdx.x} * channels_per_strip + in_strip,
                column = channel * inner.value + in_plane;
  const bool has_column = in_strip < channels_per_strip && channel < norm.plan.channels,
             finishes = has_column && in_plane == 0 && threadIdx.y == 0;
  if (finishes) tn_norm_prefetch_parameters<tn_sum_t<T>>(norm, channel);

  tn_norm_sums sums = {};
  const double pivot = has_column ? tn_norm_pivot(&norm, tn_dtype_of<T>, channel) : 0;
  if (has_column) {
    walk_column<T, BACKWARD>(norm, column, [&](const auto &in, int64_t) {
      tn_norm_accumulate<BACKWARD>(sums, pivot, in.x[0], in.grad_y[0]);
    });
  }
  of_thread[threadIdx.y * blockDim.x + threadIdx.x] = sums;
  __syncthreads();
  if (threadIdx.y == 0) {
    for (unsigned y = 1; y < blockDim.y; y++) sums += of_thread[y * blockDim.x + threadIdx.x];
    of_thread[threadIdx.x] = sums;
  }
  __syncthreads();
  if (finishes) {
    for (int i = 1; i < inner.value; i++) sums += of_thread[threadIdx.x + i];
    lines[in_strip] = tn_norm_finish_line<T, BACKWARD>(norm, channel, pivot, sums);
  }
  __syncthreads();

  if (!has_column) return;
  const auto line = lines[in_strip];
  walk_column<T, BACKWARD>(norm, column, [&](const auto &in, int64_t offset) {
    static_cast<T *>(norm.out)[offset] =
        tn_norm_evaluate<BACKWARD>(line, norm.plan.training, in.x[0], in.grad_y[0]);
  });
}

template <typename T>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  const tn_norm_plan &plan = norm.plan;
  unsigned down = 1;
  while (down * ROWS_IN_FLIGHT < plan.outer && THREADS / down > TN_WARP) down *= 2;
  const dim3 block(THREADS / down, down);
  const auto channels_per_strip = static_cast<int>(block.x / plan.inner);
  return tenon_launch(call, plan.backward ? normalize_strips<T, true> : normalize_strips<T, false>,
                      {tenon_grid_size(plan.channels, channels_per_strip), block}, norm,
                      tn_make_divisor(plan.inner), channels_per_strip);
}

}  // namespace

tenon_status tn_norm_by_strip(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, launch, call, norm);
}

// What batch norm's CUDA methods share.
#ifndef TENON_OPS_BATCH_NORM_BATCH_NORM_CUH_
#define TENON_OPS_BATCH_NORM_BATCH_NORM_CUH_

#include "ops/batch_norm/batch_norm.h"
#include "ops/common/chain.cuh"

// Each needs a tensor that is not empty.

// Sums, finishes and applies, with a block for each channel.
bool tn_norm_stays_on_chip(const tenon_call *call, const tn_norm &norm);
tenon_status tn_norm_by_channel(tenon_call *call, const tn_norm &norm);
// Sums and finishes, with many blocks for each channel. Gives a tn_norm_line for each.
tenon_status tn_norm_sum(tenon_call *call, const tn_norm &norm, const void **lines);
// Applies `lines`, or with none, the running statistics.
tenon_status tn_norm_apply(tenon_call *call, const tn_norm &norm, const void *lines);

// A channel's coefficients, in the type that they are applied in.
template <typename S>
struct alignas(16) tn_norm_line {
  S center, x_scale, grad_scale, offset;
};

template <typename S>
__device__ tn_norm_line<S> tn_norm_round(const tn_norm_coefficients &exact) {
  return {static_cast<S>(exact.center), static_cast<S>(exact.x_scale),
          static_cast<S>(exact.grad_scale), static_cast<S>(exact.offset)};
}

template <bool BACKWARD, typename T>
__device__ T tn_norm_evaluate(const tn_norm_line<tn_sum_t<T>> &line, bool training, T x, T grad_y) {
  using S = tn_sum_t<T>;
  const S of_x = (static_cast<S>(x) - line.center) * line.x_scale + line.offset;
  if (!BACKWARD) return static_cast<T>(of_x);
  return static_cast<T>(static_cast<S>(grad_y) * line.grad_scale + (training ? of_x : 0));
}

template <bool BACKWARD, typename T>
__device__ void tn_norm_accumulate(tn_norm_sums &sums, double pivot, T x, T grad_y) {
  const double deviation = static_cast<tn_sum_t<T>>(x) - pivot;
  const double grad = BACKWARD ? static_cast<tn_sum_t<T>>(grad_y) : 0;
  sums.deviation += deviation;
  sums.product += deviation * (BACKWARD ? grad : deviation);
  if (BACKWARD) sums.grad += grad;
}

__device__ inline void operator+=(tn_norm_sums &sums, const tn_norm_sums &more) {
  sums.deviation += more.deviation;
  sums.product += more.product;
  sums.grad += more.grad;
}

__device__ inline tn_norm_sums tn_norm_warp_sum(const tn_norm_sums &sums) {
  return {tn_warp_sum(sums.deviation), tn_warp_sum(sums.product), tn_warp_sum(sums.grad)};
}

// Every thread calls it, once for each barrier of the caller's. The first warp gets the total.
__device__ inline tn_norm_sums tn_norm_block_sum(const tn_norm_sums &sums) {
  __shared__ tn_norm_sums of_warp[TN_WARP];
  const tn_norm_sums mine = tn_norm_warp_sum(sums);
  if (threadIdx.x % TN_WARP == 0) of_warp[threadIdx.x / TN_WARP] = mine;
  __syncthreads();
  if (threadIdx.x >= TN_WARP) return {};
  return tn_norm_warp_sum(threadIdx.x < blockDim.x / TN_WARP ? of_warp[threadIdx.x]
                                                             : tn_norm_sums{});
}

// One thread reads these to finish a channel, while all the others wait.
template <typename S>
__device__ void tn_norm_prefetch_parameters(const tn_norm &norm, int64_t channel) {
  const void *const parameters[] = {norm.weight, norm.bias, norm.running_mean, norm.running_var,
                                    norm.invstd};
#pragma unroll
  for (const void *values : parameters) {
    if (values)
      asm volatile("prefetch.global.L1 [%0];" : : "l"(static_cast<const S *>(values) + channel));
  }
}

template <typename T>
constexpr tenon_dtype tn_dtype_of = std::is_same_v<T, float>    ? TENON_FLOAT32
                                    : std::is_same_v<T, double> ? TENON_FLOAT64
                                    : std::is_same_v<T, __half> ? TENON_FLOAT16
                                                                : TENON_BFLOAT16;

// Loads x, and backward grad_y too, at an offset in elements.
template <typename T, int WIDTH, bool BACKWARD>
struct tn_norm_operands {
  tn_vector<T, WIDTH> x, grad_y;

  __device__ void load(const tn_norm &norm, int64_t offset) {
    using vector = tn_vector<T, WIDTH>;
    x = *reinterpret_cast<const vector *>(static_cast<const T *>(norm.x) + offset);
    grad_y = BACKWARD
                 ? *reinterpret_cast<const vector *>(static_cast<const T *>(norm.grad_y) + offset)
                 : x;
  }
};

inline bool tn_norm_is_aligned(const tn_norm &norm) {
  return tn_is_vector_aligned(norm.x) && tn_is_vector_aligned(norm.grad_y) &&
         tn_is_vector_aligned(norm.out);
}

// Yields function<T, WIDTH, BACKWARD>(call, norm, ...), with 16-byte vectors if `wide`.
#define TN_DISPATCH_NORM(function, wide, call, norm, ...)                             \
  ((wide) ? ((norm).plan.backward                                                     \
                 ? function<T, tn_vector_width<T>, true>(call, norm, ##__VA_ARGS__)   \
                 : function<T, tn_vector_width<T>, false>(call, norm, ##__VA_ARGS__)) \
          : ((norm).plan.backward ? function<T, 1, true>(call, norm, ##__VA_ARGS__)   \
                                  : function<T, 1, false>(call, norm, ##__VA_ARGS__)))

// The vectors of one channel, which lie in `outer` planes.
struct tn_channel_walk {
  int64_t count;  // Of the whole channel.
  tn_divisor per_plane;
};

inline tn_channel_walk tn_make_channel_walk(const tn_norm_plan &plan, int width) {
  return {plan.outer * plan.inner / width, tn_make_divisor(plan.inner / width)};
}

// Calls visit(operands, offset) for this thread's share of `first` up to `end`.
template <typename T, int WIDTH, bool BACKWARD, typename Visit>
__device__ void tn_walk_channel(const tn_norm &norm, const tn_channel_walk &walk, int64_t channel,
                                int64_t first, int64_t end, Visit visit) {
  constexpr int IN_FLIGHT = 4;
  for (int64_t base = first + threadIdx.x; base < end; base += IN_FLIGHT * blockDim.x) {
    tn_norm_operands<T, WIDTH, BACKWARD> operands[IN_FLIGHT];
    int64_t offsets[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      int64_t plane = base + i * blockDim.x;
      if (plane >= end) continue;
      const int64_t within = tn_peel(plane, walk.per_plane);
      offsets[i] = (plane * norm.plan.channels + channel) * norm.plan.inner + within * WIDTH;
      operands[i].load(norm, offsets[i]);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (base + i * blockDim.x < end) visit(operands[i], offsets[i]);
    }
  }
}

// The first warp gets the block's sums over that stretch of the channel.
template <typename T, int WIDTH, bool BACKWARD>
__device__ tn_norm_sums tn_sum_channel(const tn_norm &norm, const tn_channel_walk &walk,
                                       int64_t channel, int64_t first, int64_t end, double pivot) {
  tn_norm_sums sums = {};
  tn_walk_channel<T, WIDTH, BACKWARD>(
      norm, walk, channel, first, end, [&](const auto &in, int64_t) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
          tn_norm_accumulate<BACKWARD>(sums, pivot, in.x.at[i], in.grad_y.at[i]);
        }
      });
  return tn_norm_block_sum(sums);
}

#endif  // TENON_OPS_BATCH_NORM_BATCH_NORM_CUH_

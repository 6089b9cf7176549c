// What batch norm's CUDA methods share.
#ifndef TENON_OPS_BATCH_NORM_BATCH_NORM_CUH_
#define TENON_OPS_BATCH_NORM_BATCH_NORM_CUH_

#include "ops/batch_norm/batch_norm.h"
#include "ops/common/dependent_launch.cuh"

// Each method needs a tensor that is not empty.

// Sums, finishes and applies, with a block for each channel.
bool tn_norm_stays_on_chip(const tenon_call *call, const tn_norm &norm);
tenon_status tn_norm_by_channel(tenon_call *call, const tn_norm &norm);
// The same with a block, or a cluster of them, for each tile of channels. The first gives how many
// times a thread would fill its registers.
int64_t tn_norm_tile_batches(const tenon_call *call, const tn_norm &norm);
tenon_status tn_norm_by_tile(tenon_call *call, const tn_norm &norm);
// The same with a block for each multiprocessor.
bool tn_norm_can_persist(const tenon_call *call, const tn_norm &norm);
tenon_status tn_norm_persistent(tenon_call *call, const tn_norm &norm);

// The first pass of two leaves each channel's tn_norm_affine in scratch. The second is also the
// whole of inference, for which `affines` is NULL.
tenon_status tn_norm_sum(tenon_call *call, const tn_norm &norm, void **affines);
tenon_status tn_norm_apply(tenon_call *call, const tn_norm &norm, const void *affines);

// A channel's scale and shift, in the type that they are applied in.
template <typename S>
struct alignas(16) tn_norm_affine {
  S center, x_scale, grad_scale, offset;
};

template <typename T>
constexpr tenon_dtype tn_dtype_of = std::is_same_v<T, float>    ? TENON_FLOAT32
                                    : std::is_same_v<T, double> ? TENON_FLOAT64
                                    : std::is_same_v<T, __half> ? TENON_FLOAT16
                                                                : TENON_BFLOAT16;

// Tells the compiler the types and the direction. A whole block waits on the code that this trims.
template <typename T, bool BACKWARD>
__device__ tn_norm tn_norm_specialized(tn_norm norm) {
  norm.plan.parameter_dtype = tn_dtype_of<tn_sum_t<T>>;
  norm.plan.backward = BACKWARD;
  return norm;
}

template <typename T, bool BACKWARD>
__device__ double tn_norm_pivot_of(const tn_norm &norm, int64_t channel) {
  const tn_norm known = tn_norm_specialized<T, BACKWARD>(norm);
  return tn_norm_pivot(&known, tn_dtype_of<T>, channel);
}

// One thread reads these to finish a channel, while all the others wait.
template <typename T, bool BACKWARD>
__device__ void tn_norm_prefetch_parameters(const tn_norm &norm, int64_t channel) {
  const auto prefetch = [&](const void *values) {
    const auto *address = static_cast<const tn_sum_t<T> *>(values) + channel;
    if (values) asm volatile("prefetch.global.L1 [%0];" : : "l"(address));
  };
  prefetch(norm.weight);
  if (BACKWARD) return prefetch(norm.invstd);
  prefetch(norm.bias);
  prefetch(norm.running_mean);
  prefetch(norm.running_var);
}

// Several blocks may finish a channel, but exactly one thread of them all `records` its statistics.
template <typename T, bool BACKWARD>
__device__ tn_norm_affine<tn_sum_t<T>> tn_norm_finish_affine(const tn_norm &norm, int64_t channel,
                                                             double pivot, const tn_norm_sums &sums,
                                                             bool records = true) {
  using S = tn_sum_t<T>;
  tn_norm known = tn_norm_specialized<T, BACKWARD>(norm);
  if (!records)
    known.running_mean = known.running_var = known.grad_weight = known.grad_bias = nullptr;
  if (!records && !BACKWARD) known.mean = known.invstd = nullptr;
  const tn_norm_coefficients exact = tn_norm_finish(&known, channel, pivot, sums);
  return {static_cast<S>(exact.center), static_cast<S>(exact.x_scale),
          static_cast<S>(exact.grad_scale), static_cast<S>(exact.offset)};
}

template <bool BACKWARD, typename T>
__device__ T tn_norm_evaluate(const tn_norm_affine<tn_sum_t<T>> &affine, bool training, T x,
                              T grad_y) {
  using S = tn_sum_t<T>;
  const S of_x = (static_cast<S>(x) - affine.center) * affine.x_scale + affine.offset;
  if (!BACKWARD) return static_cast<T>(of_x);
  return static_cast<T>(static_cast<S>(grad_y) * affine.grad_scale + (training ? of_x : 0));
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

// Adds up the lanes whose numbers differ only in the bits from `first` to below `end`.
template <bool BACKWARD>
__device__ tn_norm_sums tn_norm_lane_sum(tn_norm_sums sums, unsigned first = 1,
                                         unsigned end = TN_WARP) {
  for (unsigned distance = first; distance < end; distance *= 2) {
    const auto across = [&](double value) {
      return __shfl_xor_sync(TN_ALL_LANES, value, distance);
    };
    sums += {across(sums.deviation), across(sums.product), BACKWARD ? across(sums.grad) : 0};
  }
  return sums;
}

// Every thread calls it, once for each barrier of the caller's. The first thread gets the total.
template <bool BACKWARD>
__device__ tn_norm_sums tn_norm_block_sum(const tn_norm_sums &sums) {
  __shared__ tn_norm_sums of_warp[TN_WARP];
  const unsigned warps = blockDim.x / TN_WARP;
  const tn_norm_sums mine = tn_norm_lane_sum<BACKWARD>(sums);
  if (threadIdx.x % TN_WARP == 0) of_warp[threadIdx.x / TN_WARP] = mine;
  __syncthreads();
  if (threadIdx.x >= TN_WARP) return {};
  return tn_norm_lane_sum<BACKWARD>(threadIdx.x < warps ? of_warp[threadIdx.x] : tn_norm_sums{}, 1,
                                    warps);
}

// A vector whose 16-bit elements stay two to a register until they are used.
template <typename T, int WIDTH>
struct tn_packed {
  static constexpr bool PAIRS = sizeof(T) == 2 && WIDTH > 1;
  std::conditional_t<PAIRS, tn_vector<uint32_t, (WIDTH + 1) / 2>, tn_vector<T, WIDTH>> words;

  __device__ T operator[](int i) const {
    if constexpr (PAIRS) {
      const auto bits = static_cast<uint16_t>(words.at[i / 2] >> i % 2 * 16);
      return reinterpret_cast<const T &>(bits);
    } else {
      return words.at[i];
    }
  }
};

// A vector of x, and backward of grad_y too. Offsets are in elements.
template <typename T, int WIDTH, bool BACKWARD>
struct tn_norm_operands {
  using packed = tn_packed<T, WIDTH>;
  using affine = tn_norm_affine<tn_sum_t<T>>;
  packed x, grad_y;

  __device__ void load(const tn_norm &norm, int64_t offset) {
    x = *reinterpret_cast<const packed *>(static_cast<const T *>(norm.x) + offset);
    grad_y = BACKWARD
                 ? *reinterpret_cast<const packed *>(static_cast<const T *>(norm.grad_y) + offset)
                 : x;
  }

  __device__ void add_to(tn_norm_sums &sums, double pivot) const {
#pragma unroll
    for (int i = 0; i < WIDTH; i++) tn_norm_accumulate<BACKWARD>(sums, pivot, x[i], grad_y[i]);
  }

  __device__ void write(const tn_norm &norm, const affine &of_all, int64_t offset) const {
    write_with(norm, offset, [&](int) { return of_all; });
  }

  __device__ void write(const tn_norm &norm, const affine (&of_each)[WIDTH], int64_t offset) const {
    write_with(norm, offset, [&](int i) { return of_each[i]; });
  }

  template <typename LineOf>
  __device__ void write_with(const tn_norm &norm, int64_t offset, LineOf affine_of) const {
    tn_vector<T, WIDTH> out;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
      out.at[i] = tn_norm_evaluate<BACKWARD>(affine_of(i), norm.plan.training, x[i], grad_y[i]);
    T *to = static_cast<T *>(norm.out) + offset;
    if constexpr (sizeof out == sizeof(int4)) {
      // nvcc 13 splits a plain assignment into narrow stores in some kernels.
      int4 words;
      memcpy(&words, &out, sizeof out);
      __stwb(reinterpret_cast<int4 *>(to), words);
    } else {
      *reinterpret_cast<decltype(out) *>(to) = out;
    }
  }
};

inline bool tn_norm_is_aligned(const tn_norm &norm) {
  return tn_is_vector_aligned(norm.x) && tn_is_vector_aligned(norm.grad_y) &&
         tn_is_vector_aligned(norm.out);
}

inline bool tn_norm_is_in_place(const tn_norm &norm) {
  return norm.out == norm.x || norm.out == norm.grad_y;
}

// Yields function<T, WIDTH, BACKWARD>(call, norm, ...), with 16-byte vectors if `wide`.
#define TN_DISPATCH_NORM(function, wide, call, norm, ...)                             \
  ((wide) ? ((norm).plan.backward                                                     \
                 ? function<T, tn_vector_width<T>, true>(call, norm, ##__VA_ARGS__)   \
                 : function<T, tn_vector_width<T>, false>(call, norm, ##__VA_ARGS__)) \
          : ((norm).plan.backward ? function<T, 1, true>(call, norm, ##__VA_ARGS__)   \
                                  : function<T, 1, false>(call, norm, ##__VA_ARGS__)))

#endif  // TENON_OPS_BATCH_NORM_BATCH_NORM_CUH_

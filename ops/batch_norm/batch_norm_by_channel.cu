// For channels that fit in a block's registers: one launch, in which a block loads a whole channel
// at once, sums it, and normalises what it holds. One read and one write bound the speed.
#include "ops/batch_norm/batch_norm.cuh"

namespace {

constexpr int MOST_THREADS = 1024;

// Accesses that a thread holds. They take 16 registers for each input.
template <typename T, int WIDTH>
constexpr int HELD = 64 / (sizeof(T) * WIDTH < 4 ? 4 : sizeof(T) * WIDTH);

// One thread reads these between the two halves, while all the others wait.
template <typename S>
__device__ void prefetch_parameters(const tn_norm &norm, int64_t channel) {
  const void *const parameters[] = {norm.weight, norm.bias, norm.running_mean, norm.running_var,
                                    norm.invstd};
#pragma unroll
  for (const void *values : parameters) {
    if (values)
      asm volatile("prefetch.global.L1 [%0];" : : "l"(static_cast<const S *>(values) + channel));
  }
}

template <typename T, int WIDTH, bool BACKWARD>
__global__ void __launch_bounds__(MOST_THREADS)
    normalize_channels(const tn_norm norm, const tn_channel_walk walk) {
  __shared__ tn_norm_line<tn_sum_t<T>> shared_line;
  const int64_t channel = blockIdx.x;
  const int count = static_cast<int>(walk.count), inner = static_cast<int>(norm.plan.inner);
  const int row = static_cast<int>(norm.plan.channels) * inner;
  const auto offset_of = [&](int access) {
    const int within = tn_peel(access, walk.per_plane);
    return access * row + static_cast<int>(channel) * inner + within * WIDTH;
  };
  tn_norm_operands<T, WIDTH, BACKWARD> held[HELD<T, WIDTH>];
#pragma unroll
  for (int i = 0; i < HELD<T, WIDTH>; i++) {
    const int access = i * blockDim.x + threadIdx.x;
    if (access < count) held[i].load(norm, offset_of(access));
  }
  if (threadIdx.x == 0) prefetch_parameters<tn_sum_t<T>>(norm, channel);
  const double pivot = tn_norm_pivot(&norm, tn_dtype_of<T>, channel);

  tn_norm_sums sums = {};
#pragma unroll
  for (int i = 0; i < HELD<T, WIDTH>; i++) {
    if (static_cast<int>(i * blockDim.x + threadIdx.x) >= count) break;
#pragma unroll
    for (int j = 0; j < WIDTH; j++)
      tn_norm_accumulate<BACKWARD>(sums, pivot, held[i].x.at[j], held[i].grad_y.at[j]);
  }
  sums = tn_norm_block_sum(sums);
  if (threadIdx.x == 0) {
    shared_line =
        tn_norm_round<tn_sum_t<T>>(BACKWARD ? tn_norm_finish_backward(&norm, channel, pivot, sums)
                                            : tn_norm_finish_forward(&norm, channel, pivot, sums));
  }
  __syncthreads();

  const auto line = shared_line;
#pragma unroll
  for (int i = 0; i < HELD<T, WIDTH>; i++) {
    int access = i * blockDim.x + threadIdx.x;
    if (access >= count) break;
    asm volatile("" : "+r"(access));  // Finding the offset again is cheaper than a register for it.
    tn_vector<T, WIDTH> out;
#pragma unroll
    for (int j = 0; j < WIDTH; j++)
      out.at[j] = tn_norm_evaluate<BACKWARD>(line, norm.plan.training, held[i].x.at[j],
                                             held[i].grad_y.at[j]);
    *reinterpret_cast<tn_vector<T, WIDTH> *>(static_cast<T *>(norm.out) + offset_of(access)) = out;
  }
}

template <typename T, int WIDTH, bool BACKWARD>
tenon_status launch(tenon_call *call, const tn_norm &norm) {
  const tn_channel_walk walk = tn_make_channel_walk(norm.plan, WIDTH);
  const auto threads =
      static_cast<unsigned>(tn_ceil_div(walk.count, HELD<T, WIDTH> * TN_WARP) * TN_WARP);
  return tenon_launch(call, normalize_channels<T, WIDTH, BACKWARD>,
                      {static_cast<unsigned>(norm.plan.channels), threads}, norm, walk);
}

template <typename T>
bool is_wide(const tn_norm &norm) {
  return norm.plan.inner % tn_vector_width<T> == 0 && tn_norm_is_aligned(norm);
}

template <typename T>
bool fits(const tn_norm &norm) {
  constexpr int WIDTH = tn_vector_width<T>;
  const int64_t per_channel = norm.plan.outer * norm.plan.inner;
  return per_channel <= MOST_THREADS * (is_wide<T>(norm) ? HELD<T, WIDTH> * WIDTH : HELD<T, 1>) &&
         per_channel * norm.plan.channels <= INT32_MAX;
}

template <typename T>
tenon_status dispatch(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_NORM(launch, is_wide<T>(norm), call, norm);
}

}  // namespace

bool tn_norm_fits_one_block(const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, fits, norm);
}

tenon_status tn_norm_by_channel(tenon_call *call, const tn_norm &norm) {
  return TN_DISPATCH_FLOAT(norm.plan.dtype, dispatch, call, norm);
}

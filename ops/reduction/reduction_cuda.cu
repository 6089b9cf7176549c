// A tree reduction. Each thread joins a strided share of an output's terms, and the block joins its
// threads' totals in shared memory. Where outputs are too few to fill the GPU, blocks leave partial
// sums in the workspace for a second kernel. The order is fixed, and one read bounds the speed.
#include "ops/common/dependent_launch.cuh"
#include "ops/common/loop.cuh"
#include "ops/reduction/reduction.h"

namespace {

constexpr int THREADS = TN_REDUCTION_THREADS, IN_FLIGHT = 8;

struct job {
  tn_reduction_plan plan;
  tn_device_loop<2> outputs;
  tn_device_loop<1> terms;
  const char *x;
  char *y;
  void *partial_sums;  // [output][split]
};

template <typename Formula, typename T>
__device__ void store(const job &j, int64_t output, tn_sum_t<T> total) {
  *reinterpret_cast<T *>(j.y + j.outputs.locate(output).offsets[TN_Y]) =
      static_cast<T>(Formula::finish(total, static_cast<tn_sum_t<T>>(j.plan.terms)));
}

template <typename Formula, typename T>
__device__ tn_sum_t<T> join_terms(const job &j, int64_t output, int64_t first, int64_t step) {
  using S = tn_sum_t<T>;
  const char *x = j.x + j.outputs.locate(output).offsets[TN_X];
  S totals[IN_FLIGHT];
  for (S &total : totals) total = Formula::template identity<S>();
  for (; first < j.plan.terms; first += IN_FLIGHT * step) {
    T terms[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const int64_t term = tn_min(first + i * step, j.plan.terms - 1);
      terms[i] = *reinterpret_cast<const T *>(x + j.terms.locate(term).offsets[TN_X]);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (first + i * step < j.plan.terms)
        totals[i] = Formula::join(totals[i], Formula::term(static_cast<S>(terms[i])));
    }
  }
#pragma unroll
  for (int i = 1; i < IN_FLIGHT; i++) totals[0] = Formula::join(totals[0], totals[i]);
  return totals[0];
}

// The grid is groups of outputs by splits.
template <typename Formula, typename T>
__global__ void __launch_bounds__(THREADS) reduce(const __grid_constant__ job j) {
  using S = tn_sum_t<T>;
  __shared__ S totals[THREADS];
  tn_trigger_dependents();
  const int sharers = j.plan.threads, group = THREADS / sharers;
  const bool along = j.plan.is_along_rows;
  const int sharer = along ? threadIdx.x % sharers : threadIdx.x / group;
  const int in_group = along ? threadIdx.x / sharers : threadIdx.x % group;
  for (int64_t first = int64_t{blockIdx.x} * group; first < j.plan.outputs;
       first += int64_t{gridDim.x} * group) {
    const int64_t output = first + in_group;
    const bool exists = output < j.plan.outputs;
    S total = exists ? join_terms<Formula, T>(j, output, blockIdx.y * sharers + sharer,
                                              gridDim.y * sharers)
                     : 0;
    for (int half = sharers / 2; half > 0; half /= 2) {
      if (sharer >= half && sharer < 2 * half) totals[threadIdx.x] = total;
      __syncthreads();
      if (sharer < half)
        total = Formula::join(total, totals[threadIdx.x + half * (along ? 1 : group)]);
    }
    __syncthreads();
    if (!exists || sharer > 0) continue;
    if (gridDim.y == 1) {
      store<Formula, T>(j, output, total);
    } else {
      static_cast<S *>(j.partial_sums)[output * gridDim.y + blockIdx.y] = total;
    }
  }
}

// A warp for each output.
template <typename Formula, typename T>
__global__ void __launch_bounds__(THREADS) join_splits(const job j) {
  using S = tn_sum_t<T>;
  tn_await_primary();
  const int64_t output = tn_thread_index() / TN_WARP;
  if (output >= j.plan.outputs) return;
  const S *partial_sums = static_cast<const S *>(j.partial_sums) + output * j.plan.splits;
  S total = Formula::template identity<S>();
#pragma unroll 8
  for (int i = threadIdx.x % TN_WARP; i < j.plan.splits; i += TN_WARP)
    total = Formula::join(total, partial_sums[i]);
  for (int distance = TN_WARP / 2; distance > 0; distance /= 2) {
    total = Formula::join(total, __shfl_down_sync(TN_ALL_LANES, total, distance));
  }
  if (threadIdx.x % TN_WARP == 0) store<Formula, T>(j, output, total);
}

tenon_status launch(tenon_call *call, void (*first)(job), void (*second)(job)) {
  const auto &plan = *static_cast<const tn_reduction_plan *>(call->plan);
  if (plan.outputs == 0) return TENON_OK;
  tn_loop outputs, terms;
  tn_plan_reduction_loops(call, &outputs, &terms);
  const job j = {plan,
                 tn_device_loop<2>(outputs),
                 tn_device_loop<1>(terms),
                 static_cast<const char *>(call->inputs[0]->data),
                 static_cast<char *>(call->outputs[0]->data),
                 call->workspace};
  const dim3 grid(tenon_grid_size(plan.outputs, THREADS / plan.threads), plan.splits);
  TENON_TRY(tenon_launch(call, first, {grid, THREADS}, j));
  if (plan.splits == 1) return TENON_OK;
  return tn_launch_dependent(call, second,
                             {tenon_grid_size(plan.outputs, THREADS / TN_WARP), THREADS}, j);
}

template <typename Formula>
struct launcher {
  template <typename T>
  static tenon_status run(tenon_call *call) {
    return launch(call, reduce<Formula, T>, join_splits<Formula, T>);
  }
};

}  // namespace

#define DEFINE_KERNEL(op, summary, nothing, alone, joined, result)                  \
  struct tn_##op {                                                                  \
    template <typename S>                                                           \
    __device__ static S identity() {                                                \
      return nothing;                                                               \
    }                                                                               \
    template <typename S>                                                           \
    __device__ static S term(S x) {                                                 \
      return alone;                                                                 \
    }                                                                               \
    template <typename S>                                                           \
    __device__ static S join(S a, S b) {                                            \
      return joined;                                                                \
    }                                                                               \
    template <typename S>                                                           \
    __device__ static S finish(S total, [[maybe_unused]] S count) {                 \
      return result;                                                                \
    }                                                                               \
  };                                                                                \
  tenon_status tn_##op##_cuda(tenon_call *call) {                                   \
    return TN_DISPATCH_FLOAT(call->inputs[0]->dtype, launcher<tn_##op>::run, call); \
  }

TENON_REDUCTION_OPS(DEFINE_KERNEL)

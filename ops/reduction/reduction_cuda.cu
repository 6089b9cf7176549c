// A tree reduction. Each thread joins a strided share of an output's terms, 16 bytes at a time
// where they are aligned neighbours, and the block joins its threads' totals. Where outputs are too
// few to fill the GPU, blocks leave partial sums in the workspace for a second kernel. The order is
// fixed, and one read bounds the speed.
#include "ops/common/dependent_launch.cuh"
#include "ops/common/loop.cuh"
#include "ops/reduction/reduction_integers.h"

namespace {

constexpr int THREADS = TN_REDUCTION_THREADS, VECTOR_BYTES = 16;

struct job {
  tn_reduction_plan plan;
  tn_device_loop<2> outputs;
  tn_device_loop<1> terms;
  bool in_vectors;  // That loop steps through vectors of terms.
  const char *x;
  char *y;
  void *partial_sums;  // [output][split]
};

template <typename Formula, typename T>
__device__ void store(const job &j, int64_t output, tn_sum_t<T> total) {
  *reinterpret_cast<T *>(j.y + j.outputs.locate(output).offsets[TN_Y]) =
      static_cast<T>(Formula::finish(total, static_cast<tn_sum_t<T>>(j.plan.terms)));
}

template <typename Formula, typename T, int WIDTH>
__device__ tn_sum_t<T> join_terms(const job &j, int64_t output, int64_t first, int64_t step) {
  using S = tn_sum_t<T>;
  using vector = tn_vector<T, WIDTH>;
  constexpr int IN_FLIGHT = WIDTH == 1 ? 8 : 4;
  const char *x = j.x + j.outputs.locate(output).offsets[TN_X];
  const int64_t count = j.plan.terms / WIDTH;
  S totals[IN_FLIGHT];
  for (S &total : totals) total = Formula::template identity<S>();
  for (; first < count; first += IN_FLIGHT * step) {
    vector terms[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      const int64_t index = tn_min(first + i * step, count - 1);
      terms[i] = *reinterpret_cast<const vector *>(x + j.terms.locate(index).offsets[TN_X]);
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++) {
      if (first + i * step >= count) continue;
      for (const T term : terms[i].at)
        totals[i] = Formula::join(totals[i], Formula::term(static_cast<S>(term)));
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
    const int64_t start = blockIdx.y * sharers + sharer, step = gridDim.y * sharers;
    S total = !exists        ? 0
              : j.in_vectors ? join_terms<Formula, T, tn_vector_width<T>>(j, output, start, step)
                             : join_terms<Formula, T, 1>(j, output, start, step);
    for (int half = sharers / 2; half > 0; half /= 2) {
      if (along && half < TN_WARP) {
        total = Formula::join(total, __shfl_down_sync(TN_ALL_LANES, total, half));
        continue;
      }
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

// Makes `terms` step through vectors, if every one of them is whole and aligned.
bool vectorize(const tenon_tensor *x, const tn_loop &outputs, tn_loop *terms) {
  const auto size = static_cast<int64_t>(tenon_dtype_size(x->dtype));
  int64_t bytes = terms->shape[0] * size;
  for (int dim = 1; dim < terms->rank; dim++) bytes |= terms->strides[TN_X][dim];
  for (int dim = 0; dim < outputs.rank; dim++)
    bytes |= outputs.shape[dim] > 1 ? outputs.strides[TN_X][dim] : 0;
  if (terms->strides[TN_X][0] != size || bytes % VECTOR_BYTES || !tn_is_vector_aligned(x->data))
    return false;
  terms->shape[0] /= VECTOR_BYTES / size;
  terms->strides[TN_X][0] = VECTOR_BYTES;
  return true;
}

tenon_status launch(tenon_call *call, void (*first)(job), void (*second)(job)) {
  const auto &plan = *static_cast<const tn_reduction_plan *>(call->plan);
  if (!tn_is_float(call->inputs[0]->dtype)) return tn_reduce_integers(call);
  if (plan.outputs == 0) return TENON_OK;
  tn_loop outputs, terms;
  tn_plan_reduction_loops(call, &outputs, &terms);
  const bool in_vectors = vectorize(call->inputs[0], outputs, &terms);
  const job j = {plan,
                 tn_device_loop<2>(outputs),
                 tn_device_loop<1>(terms),
                 in_vectors,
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

TN_DEFINE_EACH(tn_join_terms, tn_integer_reduction)
TN_DEFINE_EACH(tn_join_chunks, tn_integer_reduction)

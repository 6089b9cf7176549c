// A thread's share of a tile's results, and the epilogue on them. They never leave its registers,
// except where a cluster has split the steps.
#ifndef TENON_OPS_GEMM_GEMM_RESULTS_CUH_
#define TENON_OPS_GEMM_GEMM_RESULTS_CUH_

#include "ops/gemm/gemm.cuh"

__device__ inline void tn_sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// gelu(x) = relu(x) - |x| * P(Z > |x|). The polynomial is a minimax fit to the log of that tail,
// and leaves an error of 1.3e-6, which is far below a half's rounding.
__device__ inline float tn_gelu_for_halves(float x) {
  constexpr float TERMS[] = {-4.5058276e-4F, 6.9544992e-3F, -0.051603776F,
                             -0.46008299F,   -1.1508421F,   -1.0000115F};
  const float size = fminf(fabsf(x), 6);
  float log_tail = TERMS[0];
#pragma unroll
  for (int i = 1; i < 6; i++) log_tail = fmaf(log_tail, size, TERMS[i]);
  return fmaf(-size, tn_exp2(log_tail), tn_max_or_nan(x, 0));
}

#define TN_DEFINE_FORMULA(op, summary, formula) \
  __device__ inline float tn_##op##_formula(float x) { return formula; }
TENON_UNARY_OPS(TN_DEFINE_FORMULA)

// A warpgroup has BANDS of 64 rows. In each, a thread has two rows, and VECTORS of each row.
template <typename T, int BANDS, int COLUMNS>
struct tn_results {
  static constexpr int WIDTH = tn_vector_width<T>, VECTORS = COLUMNS / 4 / WIDTH, ROWS = 2 * BANDS;
  using vector = float[WIDTH];

  float sums[BANDS][COLUMNS / 2];
  int first_row, first_filter, group;

  __device__ tn_results(const tn_gemm_tile &tile, int first_band)
      : sums{},
        first_row(tile.row + 64 * first_band + threadIdx.x % TN_WARPGROUP / TN_WARP * 16 +
                  threadIdx.x % TN_WARP / 4),
        first_filter(tile.filter + threadIdx.x % 4 * WIDTH),
        group(tile.group) {}

  __device__ int row(int r) const { return first_row + r / 2 * 64 + r % 2 * 8; }
  __device__ int filter(int v) const { return first_filter + v * 4 * WIDTH; }
  __device__ float &at(int r, int v, int i) {
    return sums[r / 2][v * 2 * WIDTH + i / 2 * 4 + r % 2 * 2 + i % 2];
  }

  // Past the last filter it stays in range, so that loads need no branch.
  __device__ int column(const tn_gemm_job &job, int v) const {
    return group * job.weights.filters + min(filter(v), job.weights.filters - WIDTH);
  }

  template <typename Visit>
  __device__ void for_each_vector(Visit visit) {
#pragma unroll
    for (int index = 0; index < ROWS * VECTORS; index++) {
      const int r = index / VECTORS, v = index % VECTORS;
      vector values;
#pragma unroll
      for (int i = 0; i < WIDTH; i++) values[i] = at(r, v, i);
      visit(r, v, values);
#pragma unroll
      for (int i = 0; i < WIDTH; i++) at(r, v, i) = values[i];
    }
  }

  template <typename Function>
  __device__ void map(Function function) {
#pragma unroll
    for (int i = 0; i < BANDS * COLUMNS / 2; i++) {
      float &sum = sums[i / (COLUMNS / 2)][i % (COLUMNS / 2)];
      sum = function(sum);
    }
  }

  // Joins each result with its filter's item.
  template <typename Join>
  __device__ void join_by_filter(const tn_gemm_job &job, const float *items, Join join) {
#pragma unroll
    for (int v = 0; v < VECTORS; v++) {
      vector own;
      tn_load_floats<float>(items + column(job, v), own);
#pragma unroll
      for (int i = 0; i < ROWS * WIDTH; i++)
        at(i / WIDTH, v, i % WIDTH) = join(at(i / WIDTH, v, i % WIDTH), own[i % WIDTH]);
    }
  }

  __device__ const T *residual_at(const tn_gemm_job &job, int r, int v) const {
    return static_cast<const T *>(job.residual) +
           job.offset_of(min(row(r), job.rows - 1), column(job, v));
  }

  __device__ void add_residual(const tn_gemm_job &job) {
    for_each_vector([&](int r, int v, vector &values) {
      vector residual;
      tn_load_floats<T>(residual_at(job, r, v), residual);
#pragma unroll
      for (int i = 0; i < WIDTH; i++) values[i] += residual[i];
    });
  }

  // Each of a warp's vectors is finished by one block of the cluster.
  static __device__ int unit(int r, int v) {
    return (threadIdx.x / TN_WARP * ROWS + r) * VECTORS + v;
  }
  static __device__ int owner(const tn_gemm_job &job, int r, int v) {
    return unit(r, v) & (job.splits - 1);
  }
  static __device__ int rank(const tn_gemm_job &job) { return blockIdx.x & (job.splits - 1); }

  // Every block writes its part to the owner's shared memory, and the owner adds them in order.
  __device__ void add_up_splits(const tn_gemm_job &job, float4 *exchange) {
    const auto slot = [&](int r, int v, int from) {
      return exchange + (unit(r, v) - owner(job, r, v) + from) * (WIDTH / 4 * TN_WARP) +
             threadIdx.x % TN_WARP;
    };
    for_each_vector([&](int r, int v, vector &values) {
      auto *to =
          static_cast<float4 *>(__cluster_map_shared_rank(slot(r, v, rank(job)), owner(job, r, v)));
#pragma unroll
      for (int i = 0; i < WIDTH; i += 4)
        to[i / 4 * TN_WARP] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
    });
    tn_sync_cluster();
    for_each_vector([&](int r, int v, vector &values) {
      if (owner(job, r, v) != rank(job)) return;
#pragma unroll
      for (float &value : values) value = 0;
      for (int from = 0; from < job.splits; from++) {
#pragma unroll
        for (int i = 0; i < WIDTH; i += 4) {
          const float4 part = slot(r, v, from)[i / 4 * TN_WARP];
          values[i] += part.x, values[i + 1] += part.y, values[i + 2] += part.z,
              values[i + 3] += part.w;
        }
      }
    });
  }

  __device__ void activate(tenon_activation activation) {
    if (activation == TENON_ACTIVATION_RELU) {
      map([](float x) { return tn_max_or_nan(x, 0); });
    } else if (activation == TENON_ACTIVATION_GELU) {
      map([](float x) { return tn_planes<T> > 1 ? tn_gelu_formula(x) : tn_gelu_for_halves(x); });
    } else if (activation == TENON_ACTIVATION_GELU_TANH) {
      map([](float x) { return tn_gelu_tanh_formula(x); });
    }
  }

  template <bool MAY_SPLIT>
  __device__ void store(const tn_gemm_job &job) {
    float largest = 0;
    T *first = static_cast<T *>(job.out) +
               job.offset_of(first_row, group * job.weights.filters + first_filter);
    for_each_vector([&](int r, int v, vector &values) {
      if (row(r) >= job.rows || filter(v) >= job.weights.filters ||
          (MAY_SPLIT && owner(job, r, v) != rank(job)))
        return;
      if (std::is_same_v<T, __half>) largest = tn_largest_magnitude(values, largest);
      tn_store_floats<T>(first + job.offset_of(row(r) - first_row, filter(v) - first_filter),
                         values);
    });
    job.check_range(largest);
  }
};

#endif  // TENON_OPS_GEMM_GEMM_RESULTS_CUH_

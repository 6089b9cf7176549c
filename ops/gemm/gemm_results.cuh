// A thread's share of a tile's results, and the epilogue on them. They never leave its registers,
// except where a cluster has split the steps.
#ifndef TENON_OPS_GEMM_GEMM_RESULTS_CUH_
#define TENON_OPS_GEMM_GEMM_RESULTS_CUH_

#include "ops/common/activations.cuh"
#include "ops/gemm/gemm.cuh"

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

  // Adds a box of the residual, which holds two vectors for each thread of a row.
  __device__ void add_residual(int box, unsigned address, int top) {
    for_each_vector([&](int r, int v, vector &values) {
      if (v / 2 != box) return;
      const int piece = v % 2 * 4 + threadIdx.x % 4;
      uint4 bits;
      asm volatile(
          "ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
          : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
          : "r"(address + (row(r) - top) * TN_ROW_BYTES + (piece ^ threadIdx.x % TN_WARP / 4) * 16)
          : "memory");
      vector residual;
      tn_unpack_vector<T>(bits, residual);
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

  // Every block sends its part to the owner's shared memory, and the owner adds them in order. The
  // barrier counts the bytes, which spares the cluster a fence.
  __device__ void add_up_splits(const tn_gemm_job &job, float4 *exchange, tn_barrier received) {
    const auto slot = [&](int r, int v, int from) {
      return exchange + (unit(r, v) - owner(job, r, v) + from) * (WIDTH / 4 * TN_WARP) +
             threadIdx.x % TN_WARP;
    };
    // Until here, the others' stages were in use.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
    for_each_vector([&](int r, int v, vector &values) {
#pragma unroll
      for (int i = 0; i < WIDTH; i += 4) {
        asm volatile(
            "{ .reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 "
            "done, %1, %2; "
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, "
            "%6}, [done]; }"
            :
            : "r"(tn_shared_address(slot(r, v, rank(job)) + i / 4 * TN_WARP)),
              "r"(received.address), "r"(owner(job, r, v)), "f"(values[i]), "f"(values[i + 1]),
              "f"(values[i + 2]), "f"(values[i + 3])
            : "memory");
      }
    });
    received.wait_for(0);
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

  // The activation comes vector by vector, so that it runs while the stores drain.
  template <bool MAY_SPLIT, typename Activate>
  __device__ void store(const tn_gemm_job &job, Activate activate) {
    float largest = 0;
    T *first = static_cast<T *>(job.out) +
               job.offset_of(first_row, group * job.weights.filters + first_filter);
    for_each_vector([&](int r, int v, vector &values) {
      if (MAY_SPLIT && owner(job, r, v) != rank(job)) return;
      activate(values);
      if (row(r) >= job.rows || filter(v) >= job.weights.filters) return;
      if (std::is_same_v<T, __half>) largest = tn_largest_magnitude(values, largest);
      tn_store_floats<T>(first + job.offset_of(row(r) - first_row, filter(v) - first_filter),
                         values);
    });
    job.check_range(largest);
  }
};

#endif  // TENON_OPS_GEMM_GEMM_RESULTS_CUH_

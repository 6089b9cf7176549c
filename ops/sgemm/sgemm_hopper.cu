// The three products of sgemm_split.cuh, by Hopper's warpgroup instructions. A block stays on its
// multiprocessor and takes tile after tile. One thread keeps three steps of operands on their way
// into shared memory, while two warpgroups each multiply half of the tile. The tensor cores, and
// the shared memory that feeds them, bound the speed.
#include "ops/sgemm/sgemm_split.cuh"

namespace {

constexpr int WARPGROUP = 128, THREADS = TN_TILE_THREADS + WARPGROUP;
constexpr int STAGES = 3;

struct stage {
  tn_half_tile a, b;
};

// The pattern in which pieces are swapped repeats at this, and stages must be aligned to it.
constexpr int SWIZZLE_BYTES = 1024;
constexpr int SHARED_BYTES = STAGES * sizeof(stage) + SWIZZLE_BYTES;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using results = float[TN_RESULTS_PER_THREAD];

__device__ unsigned shared_address(const void *pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// A ring of stages. A barrier's phase flips each time round.
struct pipeline {
  unsigned stages, filled, emptied;  // Addresses in shared memory.
  unsigned index = 0, phase = 0;

  __device__ unsigned current() const { return stages + index * sizeof(stage); }
  __device__ unsigned barrier(unsigned barriers) const {
    return barriers + index * sizeof(uint64_t);
  }

  __device__ void advance() {
    if (++index == STAGES) index = 0, phase ^= 1;
  }
};

__device__ void wait_for(unsigned barrier, unsigned phase) {
  for (int passed = 0; !passed;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.s32 %0, 1, 0, p; }"
        : "=r"(passed)
        : "r"(barrier), "r"(phase)
        : "memory");
  }
}

__device__ void fetch(unsigned to, const tn_half_tile *from, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(to), "l"(from), "n"(sizeof *from), "r"(barrier)
      : "memory");
}

__device__ void produce(const tn_split_job &job, pipeline ring) {
  for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    const tn_tile_place place = job.place(tile);
    const tn_half_tile *a = job.a.tiles + job.a.band_of(place.batch, place.row_band) * job.steps;
    const tn_half_tile *b = job.b.tiles + job.b.band_of(place.batch, place.column_band) * job.steps;
    for (int step = 0; step < job.steps; step++, ring.advance()) {
      const unsigned filled = ring.barrier(ring.filled);
      wait_for(ring.barrier(ring.emptied), ring.phase ^ 1);
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                   :
                   : "r"(filled), "n"(sizeof(stage))
                   : "memory");
      fetch(ring.current(), a + step, filled);
      fetch(ring.current() + sizeof(tn_half_tile), b + step, filled);
    }
  }
}

// Lines of 128 bytes, swizzled, in groups of eight.
__device__ uint64_t describe_matrix(unsigned address) {
  return (address & 0x3FFFF) >> 4 | UINT64_C(1) << 16 | uint64_t{SWIZZLE_BYTES >> 4} << 32 |
         UINT64_C(1) << 62;
}

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)
#define ALL(d) SIXTEEN(d, 0), SIXTEEN(d, 16), SIXTEEN(d, 32), SIXTEEN(d, 48)

// Starts one step's product of 64 lines at `a` and 128 at `b`.
__device__ void start_product(results &d, unsigned a, unsigned b, bool adds) {
  constexpr int K = 16;
#pragma unroll
  for (int k = 0; k < TN_TILE_K; k += K) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %66, 0; "
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
        "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
        "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
        "}, %64, %65, p, 1, 1, 0, 0; }"
        : ALL(d)
        : "l"(describe_matrix(a) + k * sizeof(__half) / 16),
          "l"(describe_matrix(b) + k * sizeof(__half) / 16), "r"(int{adds || k > 0}));
  }
}

__device__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
__device__ void finish_products(results &d) {
  asm volatile("wgmma.wait_group.sync.aligned %64;" : ALL(d) : "n"(STILL_RUNNING) : "memory");
}

__device__ void multiply_tile(const tn_split_job &job, pipeline &ring, results &sums) {
  constexpr unsigned LOW = offsetof(tn_half_tile, low);
  const unsigned own_half = __shfl_sync(TN_ALL_LANES, threadIdx.x / WARPGROUP, 0) * (LOW / 2);
  results highs = {}, lows = {};
  for (int step = 0; step < job.steps; step++, ring.advance()) {
    const unsigned a = ring.current() + own_half, b = ring.current() + sizeof(tn_half_tile);
    wait_for(ring.barrier(ring.filled), ring.phase);
    asm volatile("wgmma.fence.sync.aligned;" : ALL(highs), ALL(lows) : : "memory");
    start_product(highs, a, b, false);
    commit_products();
    start_product(lows, a + LOW, b, true);
    start_product(lows, a, b + LOW, true);
    commit_products();
    finish_products<1>(highs);
#pragma unroll
    for (int i = 0; i < TN_RESULTS_PER_THREAD; i++) sums[i] += highs[i];
    finish_products<0>(lows);
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];"
                 :
                 : "r"(ring.barrier(ring.emptied))
                 : "memory");
  }
#pragma unroll
  for (int i = 0; i < TN_RESULTS_PER_THREAD; i++) {
    if (isfinite(sums[i])) sums[i] += lows[i] * (1 / TN_LOW_SCALE);
  }
}

// In two steps, since the power itself may be out of a float's range.
__device__ float times_power_of_two(float value, int exponent) {
  const int clamped = max(exponent, -252), half = clamped >> 1;
  return value * __int_as_float((half + 127) << 23) * __int_as_float((clamped - half + 127) << 23);
}

__device__ void store_tile(const tn_split_job &job, unsigned tile, const results &sums) {
  const tn_product &p = job.product;
  const tn_tile_place place = job.place(tile);
  const tn_line_scale *of_rows =
      job.a.scales + job.a.band_of(place.batch, place.row_band) * TN_TILE;
  const tn_line_scale *of_columns =
      job.b.scales + job.b.band_of(place.batch, place.column_band) * TN_TILE;
  const int columns = static_cast<int>(tn_min(TN_TILE, p.b.count - place.column_band * TN_TILE));
  uint64_t unsure = 0;
#pragma unroll
  for (int lower = 0; lower <= 2; lower += 2) {
    const int row = tn_result_row(threadIdx.x, lower);
    if (place.row_band * TN_TILE + row >= p.a.count) break;
    const int2 of_row = __ldg(reinterpret_cast<const int2 *>(&of_rows[row]));
    float *out =
        p.c.line(place.batch, place.row_band * TN_TILE + row) + place.column_band * TN_TILE;
    const bool takes_pairs = reinterpret_cast<uintptr_t>(out) % sizeof(float2) == 0 && p.beta == 0;
#pragma unroll
    for (int i = lower; i < TN_RESULTS_PER_THREAD; i += 4) {
      const int column = tn_result_column(threadIdx.x, i);
      const int4 of_pair = __ldg(reinterpret_cast<const int4 *>(&of_columns[column]));
      const int exponents[] = {of_pair.x, of_pair.z}, doubts[] = {of_pair.y, of_pair.w};
      float values[2];
      bool writes[2];
#pragma unroll
      for (int j = 0; j < 2; j++) {
        const bool sure =
            !(fabsf(sums[i + j]) < __int_as_float(of_row.y) + __int_as_float(doubts[j]));
        values[j] = times_power_of_two(sums[i + j], of_row.x + exponents[j]);
        writes[j] = sure && column + j < columns;
        unsure |= uint64_t{!sure && column + j < columns} << (i + j);
      }
      if (takes_pairs && writes[0] && writes[1]) {
        *reinterpret_cast<float2 *>(out + column) = {p.alpha * values[0], p.alpha * values[1]};
      } else {
        if (writes[0]) out[column] = p.scaled(values[0], out + column);
        if (writes[1]) out[column + 1] = p.scaled(values[1], out + column + 1);
      }
    }
  }
  job.unsure[int64_t{tile} * TN_TILE_THREADS + threadIdx.x] = unsure;
}

#endif

__global__ void __launch_bounds__(THREADS, 1) multiply([[maybe_unused]] const tn_split_job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char memory[];
  __shared__ uint64_t filled[STAGES], emptied[STAGES];
  if (threadIdx.x < STAGES) {
    asm volatile("mbarrier.init.shared.b64 [%0], 1;"
                 :
                 : "r"(shared_address(&filled[threadIdx.x]))
                 : "memory");
    asm volatile("mbarrier.init.shared.b64 [%0], %1;"
                 :
                 : "r"(shared_address(&emptied[threadIdx.x])), "n"(TN_TILE_THREADS)
                 : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();
  tn_await_primary();
  pipeline ring = {(shared_address(memory) + SWIZZLE_BYTES - 1) / SWIZZLE_BYTES * SWIZZLE_BYTES,
                   shared_address(filled), shared_address(emptied)};
  // The warpgroup that fetches gives its registers to the two that hold three sets of results.
  if (threadIdx.x >= TN_TILE_THREADS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == TN_TILE_THREADS) produce(job, ring);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
      results sums = {};
      multiply_tile(job, ring, sums);
      store_tile(job, tile, sums);
    }
  }
#endif
}

}  // namespace

// A Hopper that runs the portable PTX gets an empty kernel, which has no barriers in shared memory.
bool tn_has_warpgroup_mma(const tenon_call *call) {
  static std::atomic<bool> confirmed;
  if (call->device->compute_capability != 90) return false;
  cudaFuncAttributes kernel = {};
  if (!confirmed && tenon_cuda_status(cudaFuncGetAttributes(&kernel, multiply),
                                      "cudaFuncGetAttributes") == TENON_OK) {
    confirmed = kernel.sharedSizeBytes > 0;
  }
  return confirmed;
}

tenon_status tn_multiply_split(tenon_call *call, const tn_split_job &job) {
  TENON_TRY(tn_allow_shared_bytes<multiply>(call, SHARED_BYTES));
  const auto blocks = static_cast<unsigned>(tn_min(job.tiles, call->device->multiprocessors));
  return tn_launch_dependent(call, multiply, {blocks, THREADS, SHARED_BYTES}, job);
}

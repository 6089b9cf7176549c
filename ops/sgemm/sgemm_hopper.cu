// The three products of sgemm_split.cuh, by Hopper's warpgroup instructions. A block stays on its
// multiprocessor and takes tile after tile. One thread keeps three steps of operands on their way
// into shared memory, while two warpgroups each multiply half of the tile. The tensor cores, and
// the shared memory that feeds them, bound the speed.
#include "ops/common/hopper.cuh"
#include "ops/sgemm/sgemm_split.cuh"

namespace {

constexpr int THREADS = TN_TILE_THREADS + TN_WARPGROUP;
constexpr int STAGES = 3, STAGE_BYTES = 2 * sizeof(tn_half_tile);
constexpr int SHARED_BYTES = STAGES * (STAGE_BYTES + 2 * sizeof(uint64_t));

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using results = float[TN_RESULTS_PER_THREAD];
using pipeline = tn_pipeline<STAGES, STAGE_BYTES>;

__device__ void produce(const tn_split_job &job, pipeline ring) {
  for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
    const tn_tile_place place = job.place(tile);
    const tn_half_tile *a = job.a.tiles + job.a.band_of(place.batch, place.row_band) * job.steps;
    const tn_half_tile *b = job.b.tiles + job.b.band_of(place.batch, place.column_band) * job.steps;
    for (int step = 0; step < job.steps; step++, ring.advance()) {
      ring.acquire(STAGE_BYTES);
      ring.fetch(0, a + step, sizeof *a);
      ring.fetch(sizeof *a, b + step, sizeof *b);
    }
  }
}

// Starts one step's product of 64 lines at `a` and 128 at `b`.
__device__ void start_product(results &d, unsigned a, unsigned b, bool adds) {
#pragma unroll
  for (int k = 0; k < TN_TILE_K / 16; k++)
    tn_start_product<__half>(d, tn_describe_matrix(a, k), tn_describe_matrix(b, k), adds || k > 0);
}

__device__ void multiply_tile(const tn_split_job &job, pipeline &ring, results &sums) {
  constexpr unsigned LOW = offsetof(tn_half_tile, low);
  const unsigned own_half = __shfl_sync(TN_ALL_LANES, threadIdx.x / TN_WARPGROUP, 0) * (LOW / 2);
  results highs = {}, lows = {};
  for (int step = 0; step < job.steps; step++, ring.advance()) {
    const unsigned a = ring.stage() + own_half, b = ring.stage() + sizeof(tn_half_tile);
    ring.wait_until_full();
    tn_begin_products(highs, lows);
    start_product(highs, a, b, false);
    tn_commit_products();
    start_product(lows, a + LOW, b, true);
    start_product(lows, a, b + LOW, true);
    tn_commit_products();
    tn_finish_products<1>(highs);
#pragma unroll
    for (int i = 0; i < TN_RESULTS_PER_THREAD; i++) sums[i] += highs[i];
    tn_finish_products<0>(lows);
    ring.release();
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
  extern __shared__ __align__(TN_SWIZZLE_BYTES) char memory[];
  pipeline ring(memory);
  ring.initialize(TN_TILE_THREADS);
  __syncthreads();
  tn_await_primary();
  if (threadIdx.x >= TN_TILE_THREADS) {
    tn_give_registers();
    if (threadIdx.x == TN_TILE_THREADS) produce(job, ring);
  } else {
    tn_take_registers();
    for (unsigned tile = blockIdx.x; tile < job.tiles; tile += gridDim.x) {
      results sums = {};
      multiply_tile(job, ring, sums);
      store_tile(job, tile, sums);
    }
  }
#endif
}

}  // namespace

tenon_status tn_multiply_split(tenon_call *call, const tn_split_job &job) {
  TENON_TRY(tn_allow_shared_bytes<multiply>(call, SHARED_BYTES));
  const auto blocks = static_cast<unsigned>(tn_min(job.tiles, call->device->multiprocessors));
  return tn_launch_dependent(call, multiply, {blocks, THREADS, SHARED_BYTES}, job);
}

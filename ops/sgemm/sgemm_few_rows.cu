// A few rows of a against a large b, in plain float32. Each block streams a few lines of b once,
// with its threads sharing out k, while a stays in cache. Reading b bounds the speed.
#include "ops/sgemm/sgemm.cuh"

namespace {

// Lanes lie along whichever of b's dimensions is contiguous.
constexpr int ALONG_K_THREADS = 128, ALONG_K_LINES = 4;
constexpr int ACROSS_THREADS = 512, ACROSS_LINES = 32;
constexpr int64_t SHORTEST_K = 128;

template <int VALUE>
struct constant {
  static constexpr int value = VALUE;
};

template <int WIDTH>
__device__ tn_vector<float, WIDTH> load(const float *address) {
  return *reinterpret_cast<const tn_vector<float, WIDTH> *>(address);
}

// Passes by the first-level cache, which is for a.
template <int WIDTH>
__device__ tn_vector<float, WIDTH> stream(const float *address) {
  tn_vector<float, WIDTH> v;
  if constexpr (WIDTH == 4) {
    asm volatile("ld.global.nc.L1::no_allocate.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v.at[0]), "=f"(v.at[1]), "=f"(v.at[2]), "=f"(v.at[3])
                 : "l"(address));
  } else {
    asm volatile("ld.global.nc.f32 %0, [%1];" : "=f"(v.at[0]) : "l"(address));
  }
  return v;
}

// Calls visit(k, count) for runs of STEPS steps, and then for the rest by halves. No load in a run
// depends on a branch, so all are in flight at once.
template <int STEPS, int STEP, typename Visit>
__device__ void walk_k(int k, int64_t end, Visit visit) {
  for (; k + (STEPS - 1) * STEP < end; k += STEPS * STEP) visit(k, constant<STEPS>());
  if constexpr (STEPS > 1) walk_k<STEPS / 2, STEP>(k, end, visit);
}

// Leaves in values[0] of lane i the warp's sum of values[i % COUNT]. Each step halves what a lane
// holds.
template <int COUNT>
__device__ void sum_across_lanes(float (&values)[COUNT]) {
#pragma unroll
  for (int half = COUNT / 2; half > 0; half /= 2) {
    const bool upper = threadIdx.x & half;
#pragma unroll
    for (int i = 0; i < half; i++) {
      const float kept = upper ? values[i + half] : values[i],
                  sent = upper ? values[i] : values[i + half];
      values[i] = kept + __shfl_xor_sync(TN_ALL_LANES, sent, half);
    }
  }
#pragma unroll
  for (int distance = COUNT; distance < TN_WARP; distance *= 2)
    values[0] += __shfl_xor_sync(TN_ALL_LANES, values[0], distance);
}

template <int ROWS, int WIDTH>
__global__ void __launch_bounds__(ALONG_K_THREADS, 4) along_k(const tn_product p) {
  constexpr int LINES = ALONG_K_LINES, WARPS = ALONG_K_THREADS / TN_WARP;
  constexpr int STEPS_IN_FLIGHT = (WIDTH == 1 ? 16 : 4) / (ROWS > 2 ? 2 : 1);
  __shared__ float of_warp[WARPS][TN_WARP];
  const int64_t first = blockIdx.x * int64_t{LINES};
  const float *a[ROWS], *b[LINES];
#pragma unroll
  for (int r = 0; r < ROWS; r++) a[r] = p.a.line(blockIdx.y, tn_min(r, p.a.count - 1));
#pragma unroll
  for (int l = 0; l < LINES; l++) b[l] = p.b.line(blockIdx.y, tn_min(first + l, p.b.count - 1));

  float sums[ROWS * LINES] = {};
  walk_k<STEPS_IN_FLIGHT, ALONG_K_THREADS * WIDTH>(
      threadIdx.x * WIDTH, p.k, [&](int k, auto count) {
        constexpr int steps = decltype(count)::value;
        tn_vector<float, WIDTH> from_a[steps][ROWS], from_b[steps][LINES];
#pragma unroll
        for (int s = 0; s < steps; s++, k += ALONG_K_THREADS * WIDTH) {
#pragma unroll
          for (int l = 0; l < LINES; l++) from_b[s][l] = stream<WIDTH>(b[l] + k);
#pragma unroll
          for (int r = 0; r < ROWS; r++) from_a[s][r] = load<WIDTH>(a[r] + k);
        }
#pragma unroll
        for (int s = 0; s < steps; s++) {
#pragma unroll
          for (int i = 0; i < ROWS * LINES * WIDTH; i++) {
            const int sum = i % (ROWS * LINES), part = i / (ROWS * LINES);
            sums[sum] += from_a[s][sum / LINES].at[part] * from_b[s][sum % LINES].at[part];
          }
        }
      });
  sum_across_lanes(sums);
  of_warp[threadIdx.x / TN_WARP][threadIdx.x % TN_WARP] = sums[0];
  __syncthreads();
  const int64_t row = threadIdx.x / LINES, column = first + threadIdx.x % LINES;
  if (row >= p.a.count || column >= p.b.count) return;
  float sum = 0;
  for (int warp = 0; warp < WARPS; warp++) sum += of_warp[warp][threadIdx.x];
  p.store(blockIdx.y, row, column, sum);
}

template <int ROWS, int WIDTH>
__global__ void __launch_bounds__(ACROSS_THREADS, ROWS *WIDTH > 8 ? 1 : 2)
    across_lines(const tn_product p) {
  constexpr int LANES = ACROSS_LINES / WIDTH, STEP = ACROSS_THREADS / LANES,
                WARPS = ACROSS_THREADS / TN_WARP;
  constexpr int STEPS_IN_FLIGHT = WIDTH == 1 ? 16 : 8;
  __shared__ float of_warp[WARPS][ROWS][ACROSS_LINES];
  const int64_t first = blockIdx.x * int64_t{ACROSS_LINES};
  const int own = threadIdx.x % LANES * WIDTH;
  const float *b = p.b.line(blockIdx.y, tn_min(first + own, p.b.count - WIDTH));

  float sums[ROWS][WIDTH] = {};
  walk_k<STEPS_IN_FLIGHT, STEP>(threadIdx.x / LANES, p.k, [&](int k, auto count) {
    constexpr int steps = decltype(count)::value;
    tn_vector<float, WIDTH> from_b[steps];
#pragma unroll
    for (int s = 0; s < steps; s++) from_b[s] = stream<WIDTH>(b + (k + s * STEP) * p.b.k_stride);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      const float *a = p.a.line(blockIdx.y, tn_min(r, p.a.count - 1)) + k;
#pragma unroll
      for (int i = 0; i < steps * WIDTH; i++)
        sums[r][i % WIDTH] += __ldg(a + i / WIDTH * STEP) * from_b[i / WIDTH].at[i % WIDTH];
    }
  });
#pragma unroll
  for (int i = 0; i < ROWS * WIDTH; i++) {
    float sum = sums[i / WIDTH][i % WIDTH];
    for (int distance = LANES; distance < TN_WARP; distance *= 2)
      sum += __shfl_xor_sync(TN_ALL_LANES, sum, distance);
    if (threadIdx.x % TN_WARP < LANES)
      of_warp[threadIdx.x / TN_WARP][i / WIDTH][own + i % WIDTH] = sum;
  }
  __syncthreads();
  const int row = threadIdx.x / ACROSS_LINES, line = threadIdx.x % ACROSS_LINES;
  if (row >= p.a.count || first + line >= p.b.count) return;
  float sum = 0;
  for (int warp = 0; warp < WARPS; warp++) sum += of_warp[warp][row][line];
  p.store(blockIdx.y, row, first + line, sum);
}

int64_t blocks_for(const tn_product &p) {
  return tn_ceil_div(p.b.count, p.b.k_stride == 1 ? ALONG_K_LINES : ACROSS_LINES);
}

template <int ROWS>
tenon_status launch(const tenon_call *call, const tn_product &p) {
  const dim3 grid(static_cast<unsigned>(blocks_for(p)), static_cast<unsigned>(p.batch));
  if (p.b.k_stride == 1) {
    const bool wide = p.k % 4 == 0 && p.a.has_vectors_along_k() && p.b.has_vectors_along_k();
    return tenon_launch(call, wide ? along_k<ROWS, 4> : along_k<ROWS, 1>, {grid, ALONG_K_THREADS},
                        p);
  }
  const bool wide = p.b.count % 4 == 0 && p.b.k_stride % 4 == 0 && p.b.starts_aligned();
  return tenon_launch(call, wide ? across_lines<ROWS, 4> : across_lines<ROWS, 1>,
                      {grid, ACROSS_THREADS}, p);
}

}  // namespace

// With too few blocks for its k, cuBLAS does better by splitting k among them.
bool tn_suits_few_rows(const tenon_call *call, const tn_product &p) {
  const bool fills_the_gpu = 2 * blocks_for(p) * p.batch >= call->device->multiprocessors;
  return p.a.count <= TN_FEW_ROWS && p.a.k_stride == 1 && p.k >= SHORTEST_K &&
         p.k <= INT32_MAX / 2 && p.batch <= UINT16_MAX && blocks_for(p) <= INT32_MAX &&
         (fills_the_gpu || p.k <= 8 * SHORTEST_K);
}

tenon_status tn_multiply_few_rows(tenon_call *call, const tn_product &p) {
  const int64_t rows = p.a.count;
  return (rows == 1   ? launch<1>
          : rows == 2 ? launch<2>
          : rows <= 4 ? launch<4>
                      : launch<TN_FEW_ROWS>)(call, p);
}

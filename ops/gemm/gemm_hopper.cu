// The kernel of gemm.cuh. One thread keeps a ring of steps on their way into shared memory, and the
// warpgroups multiply them. It asks for the first weights while the kernel before it still runs.
// The tensor cores bound large products, and latency bounds small ones.
#include "ops/common/dependent_launch.cuh"
#include "ops/gemm/gemm.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "ops/gemm/gemm_fetch.cuh"
#include "ops/gemm/gemm_float32.cuh"
#endif

namespace {

template <typename T, int ROWS, int COLUMNS, tn_schedule SCHEDULE>
struct gemm {
  static constexpr bool IS_SOLO = SCHEDULE == TN_SOLO;
  static constexpr int CONSUMERS = (IS_SOLO ? 1 : 2) * TN_WARPGROUP;
  static constexpr int THREADS = CONSUMERS + (IS_SOLO ? TN_WARP : TN_WARPGROUP);
  // A stage holds boxes of pixels and then planes of weights, as many of one as of the other.
  static constexpr int BOX_BYTES = ROWS * TN_ROW_BYTES, PLANE_BYTES = COLUMNS * TN_ROW_BYTES;
  static constexpr int STAGE_BYTES = tn_planes<T> * (BOX_BYTES + PLANE_BYTES);
  static constexpr int EXCHANGE_BYTES = IS_SOLO ? ROWS * COLUMNS * sizeof(float) : 0;
  static constexpr int STAGES = ((IS_SOLO ? 112 : 224) * 1024 - EXCHANGE_BYTES) / STAGE_BYTES;
  static constexpr int SHARED_BYTES =
      EXCHANGE_BYTES + STAGES * (STAGE_BYTES + 2 * sizeof(uint64_t));

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  static constexpr int SHARERS = SCHEDULE == TN_COOPERATIVE ? 2 : 1;  // Warpgroups on one tile.
  static constexpr int BANDS = ROWS / 64 / SHARERS;
  static constexpr int WEIGHTS_AT = tn_planes<T> * BOX_BYTES;
  using pipeline = tn_pipeline<STAGES, STAGE_BYTES>;
  using results = tn_results<T, BANDS, COLUMNS>;

  static __device__ int first_tile(const tn_gemm_job &job) {
    return IS_SOLO ? blockIdx.x / job.splits : blockIdx.x;
  }

  // Tiles run down a few bands of rows at a time, so that those in flight share their operands.
  static __device__ tn_gemm_tile place(const tn_gemm_job &job, unsigned index) {
    constexpr unsigned BAND = 16;
    const unsigned per_group = job.row_tiles * job.column_tiles, within = index % per_group;
    const unsigned top = within / (BAND * job.column_tiles) * BAND,
                   height = min(BAND, job.row_tiles - top);
    const unsigned rest = within - top * job.column_tiles;
    const int splits = IS_SOLO ? job.splits : 1, rank = blockIdx.x & (splits - 1);
    return {static_cast<int>(index / per_group), static_cast<int>(top + rest % height) * ROWS,
            static_cast<int>(rest / height) * COLUMNS, rank * job.steps / splits,
            (rank + 1) * job.steps / splits};
  }

  // Those that are left of the step's tap.
  static __device__ int channels_left(const tn_gemm_job &job, int step) {
    return job.weights.channels - tn_peel(step, job.steps_per_tap) * TN_STEP;
  }

  static __device__ void produce(const tn_gemm_job &job, pipeline ring) {
    using fetcher = tn_fetcher<T, BOX_BYTES, PLANE_BYTES>;
    asm volatile("prefetch.tensormap [%0];" : : "l"(&job.map) : "memory");
    tn_gemm_tile tile = place(job, first_tile(job));
    fetcher early(job, tile), next = early;
    int ahead = min(STAGES, tile.end_step - tile.first_step);
    pipeline stage = ring;
#pragma unroll 1
    for (int step = 0; step < ahead; step++, stage.advance(), early.advance(job))
      early.fetch_weights(job, stage);
    tn_await_primary_in_turn();
    for (int index = first_tile(job);; tile = place(job, index), next = fetcher(job, tile)) {
#pragma unroll 1
      for (int step = tile.first_step; step < tile.end_step;
           step++, ring.advance(), next.advance(job)) {
        if (ahead-- <= 0) next.fetch_weights(job, ring);
        next.fetch_pixels(job, ring);
      }
      if (IS_SOLO || (index += gridDim.x) >= job.tiles) return;
    }
  }

  static __device__ void release(const pipeline &ring) {
    if (threadIdx.x % TN_WARP == 0) ring.release();
  }

  // Its weights are zeros, but times NaN they would not leave the sums alone.
  static __device__ void clear_next_group(unsigned rows, int channels) {
    const int piece = threadIdx.x % 8;
    for (int row = threadIdx.x % TN_WARPGROUP / 8; row < 64 * BANDS && 8 * piece >= channels;
         row += TN_WARPGROUP / 8) {
      asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};"
                   :
                   : "r"(rows + row * TN_ROW_BYTES + (piece ^ row % 8) * 16)
                   : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta; bar.sync %0, %1;"
                 :
                 : "r"(IS_SOLO ? 1 : 3 + threadIdx.x / TN_WARPGROUP), "n"(TN_WARPGROUP)
                 : "memory");
  }

  // The sums start from the bias and the residual, which are loaded while the first step is.
  static __device__ void multiply_halves(const tn_gemm_job &job, const tn_gemm_tile &tile, int band,
                                         int turn, bool passes_turn, pipeline &ring, results &r) {
    if (tile.first_step == 0)
      r.join_by_filter(job, job.weights.bias, [](float, float bias) { return bias; });
    tn_await_primary_in_turn();
    if (tile.first_step == 0 && job.residual) r.add_residual(job);
    tn_pin(r.sums);
    if (turn > 0) asm volatile("bar.sync %0, %1;" : : "r"(1 + turn % 2), "n"(CONSUMERS) : "memory");
    pipeline last = ring;
    __builtin_assume(tile.first_step < tile.end_step);  // Or ptxas serializes the products.
    for (int step = tile.first_step; step < tile.end_step; step++, last = ring, ring.advance()) {
      ring.wait_until_full();
      if (job.has_ragged_groups)
        clear_next_group(ring.stage() + band * 64 * TN_ROW_BYTES, channels_left(job, step));
      tn_begin_products(r.sums);
#pragma unroll
      for (int k = 0; k < TN_STEP / 16; k++) {
#pragma unroll
        for (int i = 0; i < BANDS; i++) {
          tn_start_product<T>(r.sums[i],
                              tn_describe_matrix(ring.stage() + (band + i) * 64 * TN_ROW_BYTES, k),
                              tn_describe_matrix(ring.stage() + WEIGHTS_AT, k), true);
        }
      }
      tn_commit_products();
      tn_finish_products<1>();
      if (step > tile.first_step) release(last);
    }
    if (passes_turn)
      asm volatile("bar.arrive %0, %1;" : : "r"(2 - turn % 2), "n"(CONSUMERS) : "memory");
    tn_finish_products<0>(r.sums);
    release(last);
  }

  // The high parts alone have the 11 bits of TF32.
  template <bool HAS_LOW_PARTS>
  static __device__ void sum_floats(const tn_gemm_job &job, const tn_gemm_tile &tile, int band,
                                    pipeline &ring, tn_split_pixels &pixels,
                                    float (&sums)[COLUMNS / 2]) {
    float products[COLUMNS / 2] = {};
    const auto start = [&](const uint32_t (&a)[4][4], int plane, bool adds) {
#pragma unroll
      for (int k = 0; k < TN_STEP / 16; k++)
        tn_start_product(products, a[k],
                         tn_describe_matrix(ring.stage() + WEIGHTS_AT + plane * PLANE_BYTES, k),
                         adds || k > 0);
    };
    const auto add_products = [&](float scale) {
#pragma unroll
      for (int i = 0; i < COLUMNS / 2; i++)
        sums[i] = fmaf(products[i], scale * pixels.unscale[i / 2 % 2], sums[i]);
    };
    for (int step = tile.first_step; step < tile.end_step; step++, ring.advance()) {
      ring.wait_until_full();
      pixels.load(ring.stage() + band * 64 * TN_ROW_BYTES, BOX_BYTES, channels_left(job, step));
      pixels.make_high();
      tn_begin_products(products, pixels.high);
      start(pixels.high, 0, false);
      tn_commit_products();
      if (HAS_LOW_PARTS) pixels.make_low();
      tn_finish_products<0>(products);
      if (HAS_LOW_PARTS) {
        add_products(1);
        tn_begin_products(products, sums);
        start(pixels.low, 0, false);
        start(pixels.high, 1, true);
        tn_commit_products();
        tn_finish_products<0>(products);
      }
      release(ring);
      add_products(HAS_LOW_PARTS ? 1 / TN_LOW_PART_SCALE : 1);
    }
  }

  static __device__ void multiply_floats(const tn_gemm_job &job, const tn_gemm_tile &tile, int band,
                                         pipeline &ring, results &r) {
    const auto prefetch = [](const void *address) {
      asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
    };
    const int own_vector = threadIdx.x % 4 * 2;  // A row's four threads take a line each.
    prefetch((threadIdx.x % 8 < 4 ? job.weights.bias : job.weights.scales) +
             r.column(job, own_vector));
    tn_await_primary_in_turn();
    for (int i = 0; i < 2 && job.residual && own_vector < results::VECTORS; i++)
      prefetch(r.residual_at(job, i, own_vector));
    tn_split_pixels pixels;
    job.allows_tf32 ? sum_floats<false>(job, tile, band, ring, pixels, r.sums[0])
                    : sum_floats<true>(job, tile, band, ring, pixels, r.sums[0]);
    tn_settle_sums(job, tile, pixels, r);
    if (tile.first_step > 0) return;
    r.join_by_filter(job, job.weights.bias, [](float sum, float bias) { return sum + bias; });
    if (job.residual) r.add_residual(job);
  }

  static __device__ void consume(const tn_gemm_job &job, pipeline ring, float4 *exchange) {
    constexpr bool TAKES_TURNS = SCHEDULE == TN_PING_PONG;
    const int warpgroup = __shfl_sync(TN_ALL_LANES, threadIdx.x / TN_WARPGROUP, 0);
    const int band = SCHEDULE == TN_COOPERATIVE ? warpgroup * BANDS : 0;
    for (int turn = TAKES_TURNS ? warpgroup : 0;; turn += TAKES_TURNS ? 2 : 1) {
      const int index = first_tile(job) + turn * gridDim.x;
      if (index >= job.tiles) return;
      const tn_gemm_tile tile = place(job, index);
      results r(tile, band);
      if (TAKES_TURNS && turn > 0) ring.skip(job.steps);
      if constexpr (tn_planes<T> > 1) {
        multiply_floats(job, tile, band, ring, r);
      } else {
        multiply_halves(job, tile, band, TAKES_TURNS ? turn : 0,
                        TAKES_TURNS && index + gridDim.x < job.tiles, ring, r);
      }
      if (IS_SOLO && job.splits > 1) r.add_up_splits(job, exchange);
      r.activate(job.activation);
      r.template store<IS_SOLO>(job);
      if (IS_SOLO) return;
    }
  }

  static __device__ void run(const tn_gemm_job &job, char *memory) {
    const pipeline ring(memory + EXCHANGE_BYTES);
    const bool is_split = IS_SOLO && job.splits > 1;
    ring.initialize(SHARERS * TN_WARPGROUP / TN_WARP);
    // A block's shared memory may be written only once it has started.
    is_split ? tn_sync_cluster() : __syncthreads();
    if (threadIdx.x >= CONSUMERS) {
      if (!IS_SOLO) tn_give_registers();
      if (threadIdx.x == CONSUMERS) produce(job, ring);
      __syncwarp();
      if (is_split) tn_sync_cluster();
    } else {
      if (!IS_SOLO) tn_take_registers();
      consume(job, ring, reinterpret_cast<float4 *>(memory));
    }
  }
#endif
};

template <typename T, int ROWS, int COLUMNS, tn_schedule SCHEDULE>
__global__ void __launch_bounds__(gemm<T, ROWS, COLUMNS, SCHEDULE>::THREADS,
                                  SCHEDULE == TN_SOLO ? 2 : 1)
    implicit_gemm([[maybe_unused]] const __grid_constant__ tn_gemm_job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(TN_SWIZZLE_BYTES) char memory[];
  gemm<T, ROWS, COLUMNS, SCHEDULE>::run(job, memory);
#endif
}

template <typename T, int ROWS, int COLUMNS, tn_schedule SCHEDULE>
tenon_status launch(const tenon_call *call, const tn_gemm_job &job) {
  using G = gemm<T, ROWS, COLUMNS, SCHEDULE>;
  constexpr auto KERNEL = implicit_gemm<T, ROWS, COLUMNS, SCHEDULE>;
  TENON_TRY(tn_allow_shared_bytes<KERNEL>(call, G::SHARED_BYTES));
  const auto blocks = static_cast<unsigned>(
      G::IS_SOLO ? job.tiles * job.splits : tn_min(job.tiles, call->device->multiprocessors));
  cudaLaunchAttribute together = {};
  together.id = cudaLaunchAttributeClusterDimension;
  together.val.clusterDim = {static_cast<unsigned>(job.splits), 1, 1};
  return tn_launch_dependent(call, KERNEL,
                             {blocks, G::THREADS, G::SHARED_BYTES, &together, job.splits > 1}, job);
}

template <typename T, int ROWS, int COLUMNS, tn_schedule SCHEDULE>
constexpr tn_gemm_kernel kernel = {ROWS, COLUMNS, SCHEDULE, launch<T, ROWS, COLUMNS, SCHEDULE>};

template <typename T>
const tn_gemm_kernel *kernels() {
  if constexpr (tn_planes<T> > 1) {
    static const tn_gemm_kernel list[] = {kernel<T, 64, 64, TN_SOLO>,
                                          kernel<T, 128, 64, TN_COOPERATIVE>,
                                          kernel<T, 128, 96, TN_COOPERATIVE>,
                                          kernel<T, 128, 128, TN_COOPERATIVE>,
                                          {}};
    return list;
  } else {
    static const tn_gemm_kernel list[] = {
        kernel<T, 64, 64, TN_SOLO>,          kernel<T, 128, 64, TN_PING_PONG>,
        kernel<T, 128, 96, TN_PING_PONG>,    kernel<T, 128, 128, TN_PING_PONG>,
        kernel<T, 128, 64, TN_COOPERATIVE>,  kernel<T, 128, 96, TN_COOPERATIVE>,
        kernel<T, 128, 128, TN_COOPERATIVE>, kernel<T, 128, 192, TN_COOPERATIVE>,
        kernel<T, 128, 256, TN_COOPERATIVE>, {}};
    return list;
  }
}

}  // namespace

const tn_gemm_kernel *tn_gemm_kernels(tenon_dtype dtype) {
  return TN_DISPATCH_NARROW_FLOAT(dtype, kernels);
}

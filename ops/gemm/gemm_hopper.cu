// The kernel of gemm.cuh. One thread keeps a ring of steps on their way into shared memory, and the
// warpgroups multiply them. It asks for the first weights while the kernel before it still runs. A
// tile's residual follows its last step through the ring.
//
// The tensor cores bound large products of halves, the splitting bounds those of float32, and
// latency bounds small ones.
#include "ops/common/dependent_launch.cuh"
#include "ops/gemm/gemm.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "ops/gemm/gemm_fetch.cuh"
#include "ops/gemm/gemm_float32.cuh"
#endif

namespace {

template <typename T, int ROWS, int COLUMNS, tn_schedule SCHEDULE>
struct gemm {
  static constexpr bool IS_SOLO = SCHEDULE == TN_SOLO, IS_PING_PONG = SCHEDULE == TN_PING_PONG;
  static constexpr int WARPGROUPS = IS_PING_PONG ? 2 : ROWS / 64,
                       CONSUMERS = WARPGROUPS * TN_WARPGROUP;
  static constexpr int THREADS = CONSUMERS + (IS_SOLO ? TN_WARP : TN_WARPGROUP);
  // A stage holds boxes of pixels and then planes of weights, as many of one as of the other.
  static constexpr int BOX_BYTES = ROWS * TN_ROW_BYTES, PLANE_BYTES = COLUMNS * TN_ROW_BYTES;
  static constexpr int STAGE_BYTES = tn_planes<T> * (BOX_BYTES + PLANE_BYTES);
  static constexpr int STAGES = (IS_SOLO ? 112 : 224) * 1024 / STAGE_BYTES;
  // The ring's barriers follow it, and then one for adding up splits.
  static constexpr int SHARED_BYTES = STAGES * STAGE_BYTES + (2 * STAGES + 1) * sizeof(uint64_t);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  static constexpr int BANDS = IS_PING_PONG ? ROWS / 64 : 1, WEIGHTS_AT = tn_planes<T> * BOX_BYTES;
  static constexpr int BOX_COLUMNS = TN_ROW_BYTES / sizeof(T),
                       BOXES_PER_STAGE = STAGE_BYTES / BOX_BYTES;
  static constexpr int RESIDUAL_BOXES = (COLUMNS + BOX_COLUMNS - 1) / BOX_COLUMNS;
  static constexpr int RESIDUAL_STAGES = (RESIDUAL_BOXES + BOXES_PER_STAGE - 1) / BOXES_PER_STAGE;
  using pipeline = tn_pipeline<STAGES, STAGE_BYTES>;
  using results = tn_results<T, BANDS, COLUMNS>;

  static __device__ int per_split(const tn_gemm_job &job, int count) {
    return count >> (__ffs(job.splits) - 1);
  }

  // Tiles run down a few bands of rows at a time, so that those in flight share their operands. A
  // product with a residual ends a network's block. It goes backwards, and so starts on the rows
  // that were written last and are still in the cache, as does the kernel after it.
  static constexpr unsigned BAND = 16;
  static __device__ tn_gemm_tile place(const tn_gemm_job &job, unsigned index) {
    if (job.has_residual) index = job.tiles - 1 - index;
    const unsigned per_group = job.row_tiles * job.column_tiles, within = index % per_group;
    const unsigned top = within / (BAND * job.column_tiles) * BAND,
                   height = min(BAND, job.row_tiles - top);
    const unsigned rest = within - top * job.column_tiles;
    const int rank = results::rank(job);
    return {static_cast<int>(index / per_group), static_cast<int>(top + rest % height) * ROWS,
            static_cast<int>(rest / height) * COLUMNS, per_split(job, rank * job.steps),
            per_split(job, (rank + 1) * job.steps)};
  }

  static __device__ int residual_stages(const tn_gemm_job &job, const tn_gemm_tile &tile) {
    return job.has_residual && tile.first_step == 0 ? RESIDUAL_STAGES : 0;
  }

  // ---- The producer ----

  static __device__ void fetch_residual(const tn_gemm_job &job, const tn_gemm_tile &tile,
                                        pipeline &ring) {
#pragma unroll
    for (int box = 0; box < RESIDUAL_BOXES; box++) {
      if (box % BOXES_PER_STAGE == 0)
        ring.acquire(min(RESIDUAL_BOXES - box, BOXES_PER_STAGE) * BOX_BYTES);
      ring.fetch_box(box % BOXES_PER_STAGE * BOX_BYTES, &job.residual_map,
                     tile.group * job.weights.filters + tile.filter + box * BOX_COLUMNS, tile.row);
      if ((box + 1) % BOXES_PER_STAGE == 0 || box + 1 == RESIDUAL_BOXES) ring.advance();
    }
  }

  static __device__ void produce(const tn_gemm_job &job, pipeline ring) {
    using fetcher = tn_fetcher<T, BOX_BYTES, PLANE_BYTES>;
    constexpr int MOST_EARLY_STEPS = 24;
    asm volatile("prefetch.tensormap [%0];" : : "l"(&job.map) : "memory");
    if (job.has_residual)
      asm volatile("prefetch.tensormap [%0];" : : "l"(&job.residual_map) : "memory");
    int index = per_split(job, blockIdx.x);
    tn_gemm_tile tile = place(job, index);
    fetcher early(job, tile), next = early;
    const int early_steps = min(tile.row % (BAND * ROWS) == 0 ? MOST_EARLY_STEPS : STAGES,
                                tile.end_step - tile.first_step);
    pipeline stage = ring;
#pragma unroll 1
    for (int step = 0; step < early_steps; step++, stage.advance(), early.advance(job))
      step < STAGES ? early.fetch_weights(job, stage) : early.prefetch_weights(job);
    tn_await_primary_in_turn();
    for (int ahead = min(early_steps, STAGES);;
         tile = place(job, index), next = fetcher(job, tile)) {
#pragma unroll 1
      for (int step = tile.first_step; step < tile.end_step;
           step++, ring.advance(), next.advance(job)) {
        if (ahead-- <= 0) next.fetch_weights(job, ring);
        next.fetch_pixels(job, ring);
      }
      if (residual_stages(job, tile)) fetch_residual(job, tile, ring);
      if (IS_SOLO || (index += gridDim.x) >= job.tiles) return;
    }
  }

  // ---- The consumers ----

  static __device__ void release(const pipeline &ring) {
    if (threadIdx.x % TN_WARP == 0) ring.release();
  }

  // Those that are left of the step's tap.
  static __device__ int channels_left(const tn_gemm_job &job, int step) {
    return job.weights.channels - tn_peel(step, job.steps_per_tap) * TN_STEP;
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
                 : "r"(3 + threadIdx.x / TN_WARPGROUP), "n"(TN_WARPGROUP)
                 : "memory");
  }

  static __device__ void multiply_halves(const tn_gemm_job &job, const tn_gemm_tile &tile, int band,
                                         tn_turns turns, pipeline &ring, results &r) {
    if (tile.first_step == 0)
      r.join_by_filter(job, job.weights.bias, [](float, float bias) { return bias; });
    tn_await_primary_in_turn();
    tn_pin(r.sums);
    if (IS_PING_PONG) turns.take();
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
    if (IS_PING_PONG) {
      // A barrier tells only its last two phases apart, so the other must not get a lap ahead.
      pipeline ahead = ring;
      for (int i = 0; i < residual_stages(job, tile); i++, ahead.advance()) ahead.wait_until_full();
      turns.pass();
    }
    tn_finish_products<0>(r.sums);
    release(last);
  }

  // The high parts alone have the 11 bits of TF32.
  template <bool HAS_LOW_PARTS>
  static __device__ void sum_floats(const tn_gemm_job &job, const tn_gemm_tile &tile, int band,
                                    tn_turns turns, pipeline &ring, tn_split_pixels &pixels,
                                    float (&sums)[COLUMNS / 2]) {
    constexpr bool HOLDS_BOTH = COLUMNS < 128;  // The large and the small products at once.
    float products[1 + HOLDS_BOTH][COLUMNS / 2] = {};
    auto &large = products[0], &small = products[HOLDS_BOTH];
    const auto start = [&](auto &to, const uint32_t (&a)[4][4], int plane, bool adds) {
#pragma unroll
      for (int k = 0; k < TN_STEP / 16; k++)
        tn_start_product(to, a[k],
                         tn_describe_matrix(ring.stage() + WEIGHTS_AT + plane * PLANE_BYTES, k),
                         adds || k > 0);
    };
    const auto add = [&](const auto &from, float scale) {
#pragma unroll
      for (int i = 0; i < COLUMNS / 2; i++)
        sums[i] = fmaf(from[i], scale * pixels.unscale[i / 2 % 2], sums[i]);
      tn_pin(sums);
    };
    for (int step = tile.first_step; step < tile.end_step; step++, ring.advance()) {
      ring.wait_until_full();
      pixels.load(ring.stage() + band * 64 * TN_ROW_BYTES, BOX_BYTES, channels_left(job, step));
      pixels.make_high();
      tn_begin_products(large, pixels.high);
      start(large, pixels.high, 0, false);
      tn_commit_products();
      if (HAS_LOW_PARTS) pixels.make_low();
      if (!HAS_LOW_PARTS || !HOLDS_BOTH) tn_finish_products<0>(large), add(large, 1);
      if (HAS_LOW_PARTS) {
        if (!IS_SOLO) turns.take();
        tn_begin_products(small);
        start(small, pixels.low, 0, false);
        start(small, pixels.high, 1, true);
        tn_commit_products();
        if (!IS_SOLO) turns.pass();
        if (HOLDS_BOTH) tn_finish_products<1>(large), add(large, 1);
        tn_finish_products<0>(small);
      }
      release(ring);
      if (HAS_LOW_PARTS) add(small, 1 / TN_LOW_PART_SCALE);
    }
  }

  static __device__ void multiply_floats(const tn_gemm_job &job, const tn_gemm_tile &tile, int band,
                                         tn_turns turns, pipeline &ring, results &r) {
    tn_await_primary_in_turn();
    const float *items = (threadIdx.x % 2 ? job.weights.bias : job.weights.scales) +
                         r.column(job, threadIdx.x % TN_WARP / 4);
    asm volatile("prefetch.global.L1 [%0];" : : "l"(items));
    tn_split_pixels pixels;
    job.allows_tf32 ? sum_floats<false>(job, tile, band, turns, ring, pixels, r.sums[0])
                    : sum_floats<true>(job, tile, band, turns, ring, pixels, r.sums[0]);
    tn_settle_sums(job, tile, pixels, r);
    if (tile.first_step == 0)
      r.join_by_filter(job, job.weights.bias, [](float sum, float bias) { return sum + bias; });
  }

  static __device__ void add_residual(const tn_gemm_tile &tile, pipeline &ring, results &r) {
#pragma unroll
    for (int box = 0; box < RESIDUAL_BOXES; box++) {
      if (box % BOXES_PER_STAGE == 0) ring.wait_until_full();
      r.add_residual(box, ring.stage() + box % BOXES_PER_STAGE * BOX_BYTES, tile.row);
      if ((box + 1) % BOXES_PER_STAGE != 0 && box + 1 != RESIDUAL_BOXES) continue;
      // Or the next copy could overtake these reads.
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncwarp();
      release(ring);
      ring.advance();
    }
  }

  static __device__ void consume(const tn_gemm_job &job, pipeline ring, float4 *exchange,
                                 tn_barrier received) {
    const int warpgroup = __shfl_sync(TN_ALL_LANES, threadIdx.x / TN_WARPGROUP, 0);
    const int band = IS_PING_PONG ? 0 : warpgroup;
    const tn_turns turns = {warpgroup};
    if (IS_PING_PONG || tn_planes<T> > 1) turns.begin();
    for (int round = IS_PING_PONG ? warpgroup : 0;; round += IS_PING_PONG ? 2 : 1) {
      const int index = per_split(job, blockIdx.x) + round * gridDim.x;
      if (index >= job.tiles) return;
      const tn_gemm_tile tile = place(job, index);
      results r(tile, band);
      if (IS_PING_PONG && round > 0) ring.skip(job.steps + residual_stages(job, tile));
      if constexpr (tn_planes<T> > 1) {
        multiply_floats(job, tile, band, turns, ring, r);
      } else {
        multiply_halves(job, tile, band, turns, ring, r);
      }
      if (residual_stages(job, tile)) add_residual(tile, ring, r);
      if (!IS_PING_PONG && job.splits > 1) r.add_up_splits(job, exchange, received);
      tn_with_activation<T, results::WIDTH>(
          job.activation, [&](auto activate) { r.template store<!IS_PING_PONG>(job, activate); });
      if (IS_SOLO) return;
    }
  }

  static __device__ void run(const tn_gemm_job &job, char *memory) {
    static_assert(ROWS * COLUMNS * sizeof(float) <= STAGES * STAGE_BYTES || IS_PING_PONG);
    const pipeline ring(memory);
    const tn_barrier received = {tn_shared_address(memory + SHARED_BYTES - sizeof(uint64_t))};
    ring.initialize(ROWS / BANDS / 16);  // A warp has 16 rows of a band.
    if (threadIdx.x == CONSUMERS && job.splits > 1) {
      received.initialize(1);
      received.arrive_and_expect(ROWS * COLUMNS * sizeof(float));
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    if (threadIdx.x >= CONSUMERS) {
      if (!IS_SOLO) tn_give_registers<WARPGROUPS>();
      if (threadIdx.x == CONSUMERS) produce(job, ring);
    } else {
      if (!IS_SOLO) tn_take_registers<WARPGROUPS>();
      consume(job, ring, reinterpret_cast<float4 *>(memory), received);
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
  const auto blocks = static_cast<unsigned>(G::IS_SOLO || job.splits > 1
                                                ? job.tiles * job.splits
                                                : tn_min(job.tiles, call->device->multiprocessors));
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
        kernel<T, 64, 64, TN_SOLO>,          kernel<T, 64, 96, TN_SOLO>,
        kernel<T, 128, 64, TN_PING_PONG>,    kernel<T, 128, 128, TN_PING_PONG>,
        kernel<T, 128, 192, TN_PING_PONG>,   kernel<T, 128, 96, TN_COOPERATIVE>,
        kernel<T, 128, 128, TN_COOPERATIVE>, kernel<T, 128, 256, TN_COOPERATIVE>,
        kernel<T, 192, 192, TN_COOPERATIVE>, {}};
    return list;
  }
}

}  // namespace

const tn_gemm_kernel *tn_gemm_kernels(tenon_dtype dtype) {
  return TN_DISPATCH_NARROW_FLOAT(dtype, kernels);
}

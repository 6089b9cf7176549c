// Flash attention's products by wgmma, for which a block's four warps read its keys and values
// once. The softmax bounds halves.
//
// A float32 is the sum of three bfloat16s, which have its range. Six of the nine products of such
// parts are large enough to count, and those bound its speed.
#include "ops/attention/attention_flash.cuh"
#include "ops/common/hopper.cuh"

namespace {

template <typename T>
struct warpgroup_products {
  using type = T;
  static constexpr bool IS_FLOAT = std::is_same_v<T, float>;
  using half = std::conditional_t<IS_FLOAT, __nv_bfloat16, T>;
  static constexpr int PARTS = IS_FLOAT ? 3 : 1, KEYS = 64, DEPTH = TN_DEEPEST_WGMMA_HEAD;
  static constexpr int ROW_BYTES = DEPTH * sizeof(T), STAGE_BYTES = 2 * KEYS * ROW_BYTES;
  static constexpr int PART_BYTES = 2 * KEYS * TN_ROW_BYTES;  // The keys, and then the values.
  static constexpr int SHARED_BYTES = 2 * STAGE_BYTES + IS_FLOAT * PARTS * PART_BYTES;
  static constexpr int QUERIES_TOGETHER = 64, MOST_SHARES = 2, BLOCKS = IS_FLOAT ? 2 : 4;
  using operand = uint32_t[4][4][PARTS];  // For each 16 columns, as the tensor cores take them.

  operand q;
  float scores[KEYS / 8][4], out[DEPTH / 8][4] = {};

  static __device__ int swizzled(unsigned row, unsigned offset) {
    return row * TN_ROW_BYTES + (offset ^ row % 8 * 16);
  }
  static __device__ int place_of_key(int row, int offset) {
    return IS_FLOAT ? row * ROW_BYTES + offset : swizzled(row, offset);
  }
  static __device__ int place_of_value(int row, int offset) {
    return place_of_key(KEYS + row, offset);
  }

  static __device__ void split(float2 pair, uint32_t (&parts)[PARTS]) {
#pragma unroll
    for (uint32_t &part : parts) {
      const float2 kept = tn_unpack_halves<half>(part = tn_pack_halves<half>(pair.x, pair.y));
      pair = {pair.x - kept.x, pair.y - kept.y};
    }
  }

  // A thread splits what it has copied itself, which takes no barrier.
  static __device__ const char *arrange(const char *stage, char *memory) {
    char *parts = memory + 2 * STAGE_BYTES;
    constexpr int PIECES = ROW_BYTES / sizeof(float4);
#pragma unroll
    for (int i = 0; i < IS_FLOAT * 2 * KEYS; i += THREADS / PIECES) {
      const int row = i + threadIdx.x / PIECES, piece = threadIdx.x % PIECES;
      const float4 values = reinterpret_cast<const float4 *>(stage)[row * PIECES + piece];
      uint32_t first[PARTS], second[PARTS];
      split({values.x, values.y}, first);
      split({values.z, values.w}, second);
#pragma unroll
      for (int p = 0; p < PARTS; p++)
        *reinterpret_cast<uint2 *>(parts + p * PART_BYTES +
                                   swizzled(row, piece * sizeof(uint2))) = {first[p], second[p]};
    }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    return IS_FLOAT ? parts : stage;
  }

  __device__ void load_query(const char *row, int r, int row_bytes) {
#pragma unroll
    for (int eight = 0; eight < DEPTH / 8; eight++) {
      const int offset = (8 * eight + threadIdx.x % 4 * 2) * sizeof(T);
      auto &parts = q[eight / 2][eight % 2 * 2 + r];
      if constexpr (IS_FLOAT) {
        split(offset < row_bytes ? *reinterpret_cast<const float2 *>(row + offset) : float2{},
              parts);
      } else {
        parts[0] = offset < row_bytes ? *reinterpret_cast<const uint32_t *>(row + offset) : 0;
      }
    }
  }

  // The smallest products come first, since the tensor cores truncate as they add.
  template <bool IS_OF_VALUES>
  static __device__ void multiply([[maybe_unused]] operand &a, [[maybe_unused]] const char *stage,
                                  [[maybe_unused]] float (&sums)[8][4],
                                  [[maybe_unused]] bool adds) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const unsigned b = tn_shared_address(stage) + IS_OF_VALUES * KEYS * TN_ROW_BYTES;
    tn_begin_products(sums, a);
#pragma unroll
    for (int order = PARTS - 1; order >= 0; order--) {
#pragma unroll
      for (int i = 0; i < 4 * (order + 1); i++, adds = true) {
        const int k = i % 4, p = i / 4;
        const unsigned part = b + (order - p) * PART_BYTES;
        tn_start_product_of<half, IS_OF_VALUES>(
            reinterpret_cast<float (&)[32]>(sums), {a[k][0][p], a[k][1][p], a[k][2][p], a[k][3][p]},
            IS_OF_VALUES ? tn_describe_matrix(part + 16 * k * TN_ROW_BYTES, 0)
                         : tn_describe_matrix(part, k),
            adds);
      }
    }
    tn_commit_products();
    tn_finish_products<0>(sums);
#endif
  }

  template <typename Has>
  __device__ void score(const char *stage, Has) {
    multiply<false>(q, stage, scores, false);
  }

  // out = out * keep + scores * v
  template <typename Has>
  __device__ void weigh(const char *stage, const float (&keep)[2], Has) {
    operand weights;
#pragma unroll
    for (int i = 0; i < 16; i++)
      split({scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]}, weights[i / 4][i % 4]);
    if (IS_FLOAT) multiply<true>(weights, stage, scores, false);
#pragma unroll
    for (int i = 0; i < DEPTH / 2; i++) {
      float &sum = out[i / 4][i % 4];
      sum = IS_FLOAT ? fmaf(sum, keep[i / 2 % 2], scores[i / 4][i % 4]) : sum * keep[i / 2 % 2];
    }
    if (!IS_FLOAT) multiply<true>(weights, stage, out, true);
  }

  template <typename Finish>
  __device__ void store(char *row, int r, int depth, Finish finish) const {
    if constexpr (IS_FLOAT) {
#pragma unroll
      for (int i = 0; i < DEPTH / 8; i++) {
        if (8 * i < depth)
          reinterpret_cast<float2 *>(row)[4 * i + threadIdx.x % 4] = {finish(out[i][2 * r]),
                                                                      finish(out[i][2 * r + 1])};
      }
    } else {
      store_halves<T>(out, row, r, depth, finish);
    }
  }
};

template <typename T>
tenon_status launch(const tenon_call *call, const tn_attention *job) {
  return launch_flash<warpgroup_products<T>>(call, job);
}

}  // namespace

tenon_status tn_flash_attention_wgmma(const tenon_call *call, const tn_attention *job) {
  return TN_DISPATCH_NARROW_FLOAT(job->x[TN_Q].dtype, launch, call, job);
}

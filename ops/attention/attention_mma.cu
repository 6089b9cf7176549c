// Flash attention's products by mma.sync, for every GPU. The order in which a sum runs is free, and
// is chosen so that a thread reads whole vectors. Shared memory's bandwidth bounds halves, and the
// tensor cores bound float32.
#include "ops/attention/attention_flash.cuh"

namespace {

template <typename T>
__device__ void mma(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define TN_MMA(shape, type)                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type           \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) {
    TN_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    TN_MMA("m16n8k16", "f16");
  } else {
    TN_MMA("m16n8k16", "bf16");
  }
}

// Float32 is three products of TF32 parts, which keep its range and 22 of its bits. The tensor
// cores truncate as they add, so the two small ones have a sum of their own.
__device__ inline void mma_3xtf32(float (&large)[4], float (&small)[4], const uint32_t (&a)[4],
                                  uint32_t b0, uint32_t b1) {
  const auto high = [](uint32_t bits) { return (bits + 0x1000) & 0xFFFFE000; };
  const auto low = [&](uint32_t bits) {
    return __float_as_uint(__uint_as_float(bits) - __uint_as_float(high(bits)));
  };
  const uint32_t highs[] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
  mma<float>(small, {low(a[0]), low(a[1]), low(a[2]), low(a[3])}, high(b0), high(b1));
  mma<float>(small, highs, low(b0), low(b1));
  mma<float>(large, highs, high(b0), high(b1));
}

template <typename T, int DEPTH>
struct warp_products {
  using type = T;
  static constexpr bool IS_FLOAT = std::is_same_v<T, float>;
  static constexpr int ROW_BYTES = DEPTH * sizeof(T),
                       RUNS = ROW_BYTES / 64;             // A run is a quad's load.
  static constexpr int KEYS = ROW_BYTES > 256 ? 32 : 64;  // In one block of them.
  // In shared memory, these keep the rows that are read together in different banks.
  static constexpr int K_PITCH = ROW_BYTES | 64, V_PITCH = ROW_BYTES + 16;
  static constexpr int STAGE_BYTES = KEYS * (K_PITCH + V_PITCH), SHARED_BYTES = 2 * STAGE_BYTES;
  static constexpr int QUERIES_TOGETHER = 16, MOST_SHARES = 1,
                       BLOCKS = !IS_FLOAT && DEPTH <= 64 ? 4 : 2;

  uint4 q[2][RUNS];
  float scores[KEYS / 8][4], out[DEPTH / 8][4] = {};

  static __device__ int place_of_key(int row, int offset) { return row * K_PITCH + offset; }
  static __device__ int place_of_value(int row, int offset) {
    return KEYS * K_PITCH + row * V_PITCH + offset;
  }
  static __device__ const char *arrange(const char *stage, char *) { return stage; }

  __device__ void load_query(const char *row, int r, int row_bytes) {
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      const int offset = 64 * run + threadIdx.x % 4 * 16;
      q[r][run] = offset < row_bytes ? *reinterpret_cast<const uint4 *>(row + offset) : uint4{};
    }
  }

  // Both products are only for the keys that `has(sixteen)` admits.
  template <typename Has>
  __device__ void score(const char *stage, Has has) {
#pragma unroll
    for (int eight = 0; eight < KEYS / 8; eight++) {
      if (has(eight / 2)) score_eight(stage, eight);
    }
  }

  __device__ void score_eight(const char *k, int eight) {
    const char *own = k + (8 * eight + threadIdx.x % TN_WARP / 4) * K_PITCH + threadIdx.x % 4 * 16;
    float large[4] = {}, small[4] = {};
#pragma unroll
    for (int run = 0; run < RUNS; run++) {
      const uint4 key = *reinterpret_cast<const uint4 *>(own + 64 * run), upper = q[0][run],
                  lower = q[1][run];
      if constexpr (IS_FLOAT) {
        mma_3xtf32(large, small, {upper.x, lower.x, upper.y, lower.y}, key.x, key.y);
        mma_3xtf32(large, small, {upper.z, lower.z, upper.w, lower.w}, key.z, key.w);
      } else {
        mma<T>(large, {upper.x, lower.x, upper.y, lower.y}, key.x, key.y);
        mma<T>(large, {upper.z, lower.z, upper.w, lower.w}, key.z, key.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) scores[eight][i] = IS_FLOAT ? large[i] + small[i] : large[i];
  }

  // out = out * keep + scores * v
  template <typename Has>
  __device__ void weigh(const char *stage, const float (&keep)[2], Has has) {
    const char *v = stage + place_of_value(0, 0);
    const int lane = threadIdx.x % TN_WARP;
    if constexpr (IS_FLOAT) {
#pragma unroll
      for (int run = 0; run < DEPTH / 32; run++) {
        float large[4][4] = {}, small[4][4] = {};
#pragma unroll
        for (int eight = 0; eight < KEYS / 8; eight++) {
          if (!has(eight / 2)) break;
          const char *own = v + (8 * eight + lane % 4 * 2) * V_PITCH + 128 * run + lane / 4 * 16;
          const auto even = *reinterpret_cast<const tn_vector<uint32_t, 4> *>(own);
          const auto odd = *reinterpret_cast<const tn_vector<uint32_t, 4> *>(own + V_PITCH);
          const auto weight = [&](int i) { return __float_as_uint(scores[eight][i]); };
#pragma unroll
          for (int i = 0; i < 4; i++)
            mma_3xtf32(large[i], small[i], {weight(0), weight(2), weight(1), weight(3)}, even.at[i],
                       odd.at[i]);
        }
#pragma unroll
        for (int i = 0; i < 16; i++) {
          float &sum = out[4 * run + i / 4][i % 4];
          sum = fmaf(sum, keep[i / 2 % 2], large[i / 4][i % 4] + small[i / 4][i % 4]);
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < DEPTH / 2; i++) out[i / 4][i % 4] *= keep[i / 2 % 2];
#pragma unroll
      for (int sixteen = 0; sixteen < KEYS / 16; sixteen++) {
        if (!has(sixteen)) break;
        const auto pair = [&](int i) {
          const float *weights = &scores[2 * sixteen + i / 2][i % 2 * 2];
          return tn_pack_halves<T>(weights[0], weights[1]);
        };
        const uint32_t weights[] = {pair(0), pair(1), pair(2), pair(3)};
#pragma unroll
        for (int i = 0; i < DEPTH / 8; i += 2) {
          uint32_t b[4];
          asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                       : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                       : "r"(tn_shared_address(v + (16 * sixteen + lane % 16) * V_PITCH +
                                               (i + lane / 16) * 16))
                       : "memory");
          mma<T>(out[i], weights, b[0], b[1]);
          mma<T>(out[i + 1], weights, b[2], b[3]);
        }
      }
    }
  }

  // Writes the first `depth` elements of row r, through `finish`. All lanes call it.
  template <typename Finish>
  __device__ void store(char *row, int r, int depth, Finish finish) const {
    if constexpr (IS_FLOAT) {
#pragma unroll
      for (int i = 0; i < DEPTH / 16; i++) {
        const auto at = [&](int k) { return finish(out[i / 2 * 4 + k][2 * r + i % 2]); };
        const int column = i / 2 * 32 + threadIdx.x % 4 * 8 + i % 2 * 4;
        if (column < depth)
          *reinterpret_cast<float4 *>(row + column * sizeof(T)) = {at(0), at(1), at(2), at(3)};
      }
    } else {
      store_halves<T>(out, row, r, depth, finish);
    }
  }
};

template <typename T>
tenon_status launch(const tenon_call *call, const tn_attention *job) {
  const int64_t depth = job->x[TN_Q].shape[3];
  return (depth <= 32   ? launch_flash<warp_products<T, 32>>
          : depth <= 64 ? launch_flash<warp_products<T, 64>>
                        : launch_flash<warp_products<T, TN_DEEPEST_FLASH_HEAD>>)(call, job);
}

}  // namespace

tenon_status tn_flash_attention_mma(const tenon_call *call, const tn_attention *job) {
  return TN_DISPATCH_NARROW_FLOAT(job->x[TN_Q].dtype, launch, call, job);
}

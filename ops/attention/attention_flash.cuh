// FlashAttention-2 (Dao, 2023). A warp keeps 16 queries and their results in registers, while
// blocks of keys and values pass through shared memory, and rescales its softmax as each row's
// maximum grows. The type `Warp` makes the two products, and lays out shared memory for them.
//
// A thread has rows lane / 4 and 8 further on, and two adjacent columns of every eight.
#ifndef TENON_OPS_ATTENTION_ATTENTION_FLASH_CUH_
#define TENON_OPS_ATTENTION_ATTENTION_FLASH_CUH_

#include "ops/attention/attention.h"
#include "ops/common/dependent_launch.cuh"
#include "ops/common/float_vectors.cuh"

namespace {

constexpr int THREADS = 128, QUERIES = THREADS / TN_WARP * 16;

struct operand {
  char *data;
  int64_t batch_stride, head_stride, row_stride;  // In bytes.

  __device__ char *row(int batch, int head, int index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

struct job {
  operand q, k, v, mask, out;
  bool mask_has_keys;  // Otherwise it is the same for every key, or absent.
  tn_divisor query_blocks, heads, group;
  int queries, keys, depth;
  float scale;
  bool is_causal, nan_to_zero;
};

// Starts copying a block of rows. What lies past `rows` or `row_bytes` becomes zeros.
template <int KEYS, int ROW_BYTES, typename Place>
__device__ void start_copy(char *to, Place place, const char *from, int64_t stride, int rows,
                           int row_bytes) {
  constexpr int PIECES = ROW_BYTES / 16;
  const int offset = threadIdx.x % PIECES * 16, first = threadIdx.x / PIECES,
            left = offset < row_bytes ? rows - first : 0;
  from += first * stride + offset;
#pragma unroll
  for (int row = 0; row < KEYS; row += THREADS / PIECES, from += THREADS / PIECES * stride) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(tn_shared_address(to) + place(first + row, offset)), "l"(from),
                   "r"(row < left ? 16 : 0)
                 : "memory");
  }
}

struct softmax_row {
  int index;
  const float *mask;
  float constant_mask = 0;  // For a mask that is the same for every key.
  float greatest = -INFINITY, sum = 0;
};

// The difference comes first, so that a mask of the least float does not become -inf.
__device__ float weight_of(float score, float greatest) {
  return tn_exp2((score - (greatest == -INFINITY ? 0 : greatest)) * static_cast<float>(M_LOG2E));
}

// Takes in one block of keys. Only an edge has keys that some of the warp's queries must not see.
template <bool IS_EDGE, typename Warp>
__device__ void attend(const job &j, Warp &warp, softmax_row (&rows)[2], const char *stage,
                       int first, int end) {
  constexpr int EIGHTS = Warp::KEYS / 8;
  const auto has = [&](int sixteen) { return !IS_EDGE || first + 16 * sixteen < end; };
  const auto key_of = [&](int eight, int i) {
    return first + 8 * eight + static_cast<int>(threadIdx.x) % 4 * 2 + i;
  };
  warp.score(stage, has);
  float keep[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
    softmax_row &row = rows[r];
    const auto each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < 2 * EIGHTS; i++)
        visit(warp.scores[i / 2][2 * r + i % 2], key_of(i / 2, i % 2));
    };
    if (j.mask_has_keys) {
      const float *mask = row.mask + key_of(0, 0);
      each([&](float &score, int key) {
        score = fmaf(score, j.scale, IS_EDGE && key >= j.keys ? 0 : mask[key - key_of(0, 0)]);
      });
    } else {
      each([&](float &score, int) { score = fmaf(score, j.scale, row.constant_mask); });
    }
    const int visible = j.is_causal ? min(row.index + 1, j.keys) : j.keys;
    float greatest = row.greatest;
    each([&](float &score, int key) {
      if (IS_EDGE && key >= visible) score = -INFINITY;
      greatest = fmaxf(greatest, score);
    });
    greatest = tn_join_quad(greatest, fmaxf);
    keep[r] = weight_of(row.greatest, greatest);
    float sum = 0;
    each([&](float &score, int) { sum += score = weight_of(score, greatest); });
    row.sum = fmaf(row.sum, keep[r], sum);
    row.greatest = greatest;
  }
  warp.weigh(stage, keep, has);
}

// Neighbours swap pairs, so that a quad writes a whole sector.
template <typename T, int EIGHTS, typename Finish>
__device__ void store_halves(const float (&out)[EIGHTS][4], char *row, int r, int depth,
                             Finish finish) {
  const int quad = threadIdx.x % 4;
#pragma unroll
  for (int i = 0; i < EIGHTS; i += 2) {
    const auto pair = [&](int k) {
      return tn_pack_halves<T>(finish(out[k][2 * r]), finish(out[k][2 * r + 1]));
    };
    const uint32_t got = __shfl_xor_sync(TN_ALL_LANES, quad % 2 ? pair(i) : pair(i + 1), 1);
    const int column = 8 * (i + quad % 2) + quad / 2 * 4;
    if (column < depth)
      *reinterpret_cast<uint2 *>(row + column * sizeof(T)) =
          quad % 2 ? uint2{got, pair(i + 1)} : uint2{pair(i), got};
  }
}

// The second share of the keys hands its softmax and its results to the first.
template <int EIGHTS>
__device__ void join_shares(float (*exchange)[THREADS], softmax_row (&rows)[2],
                            float (&out)[EIGHTS][4]) {
  const auto passed = [&](int place) -> float & { return exchange[place][threadIdx.x]; };
  if (threadIdx.y > 0) {
#pragma unroll
    for (int i = 0; i < 4 * EIGHTS; i++) passed(4 + i) = out[i / 4][i % 4];
    for (int r = 0; r < 2; r++) passed(r) = rows[r].greatest, passed(2 + r) = rows[r].sum;
  }
  __syncthreads();
  if (threadIdx.y > 0) return;
  float own[2], other[2];
  for (int r = 0; r < 2; r++) {
    const float greatest = fmaxf(rows[r].greatest, passed(r));
    own[r] = weight_of(rows[r].greatest, greatest), other[r] = weight_of(passed(r), greatest);
    rows[r].sum = fmaf(rows[r].sum, own[r], passed(2 + r) * other[r]);
  }
#pragma unroll
  for (int i = 0; i < 4 * EIGHTS; i++)
    out[i / 4][i % 4] = fmaf(out[i / 4][i % 4], own[i / 2 % 2], passed(4 + i) * other[i / 2 % 2]);
}

// Where there are too few queries to fill the GPU, two rows of threads share out the blocks of
// keys.
template <typename Warp>
__global__ void __launch_bounds__(Warp::MOST_SHARES *THREADS, Warp::BLOCKS / Warp::MOST_SHARES)
    flash_attention(const __grid_constant__ job j) {
  constexpr int KEYS = Warp::KEYS, TOGETHER = Warp::QUERIES_TOGETHER;
  extern __shared__ __align__(1024) char all_memory[];
  const int share = Warp::MOST_SHARES > 1 ? __shfl_sync(TN_ALL_LANES, threadIdx.y, 0) : 0,
            stride = blockDim.y * KEYS;
  char *memory = all_memory + share * Warp::SHARED_BYTES;
  const auto sync_share = [&] {
    asm volatile("bar.sync %0, %1;" : : "r"(1 + share), "n"(THREADS) : "memory");
  };
  int batch = blockIdx.x;
  const int first_query = tn_peel(batch, j.query_blocks) * QUERIES, head = tn_peel(batch, j.heads);
  const int own_first = first_query + threadIdx.x / (2 * TOGETHER) * TOGETHER;
  const int row_bytes = j.depth * sizeof(typename Warp::type);
  const int end = j.is_causal ? min(j.keys, first_query + QUERIES) : j.keys;
  const int own_end = own_first >= j.queries ? 0
                      : j.is_causal          ? min(j.keys, own_first + TOGETHER)
                                             : j.keys;
  const auto stage_of = [&](int first) {
    return memory + (first & stride ? Warp::STAGE_BYTES : 0);
  };
  const auto fetch = [&](int first) {
    const auto copy = [&](const operand &x, auto place) {
      start_copy<KEYS, Warp::ROW_BYTES>(stage_of(first), place, x.row(batch, head / j.group, first),
                                        x.row_stride, end - first, row_bytes);
    };
    if (first < end) copy(j.k, Warp::place_of_key), copy(j.v, Warp::place_of_value);
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  tn_await_primary();
  fetch(share * KEYS);

  Warp warp;
  softmax_row rows[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
    rows[r].index = first_query + threadIdx.x / TN_WARP * 16 + 8 * r + threadIdx.x % TN_WARP / 4;
    const int index = min(rows[r].index, j.queries - 1);
    rows[r].mask = reinterpret_cast<const float *>(j.mask.row(batch, head, index));
    if (j.mask.data) rows[r].constant_mask = *rows[r].mask;
    warp.load_query(j.q.row(batch, head, index), r, row_bytes);
  }

  for (int first = share * KEYS; first < end; first += stride) {
    fetch(first + stride);
    if (j.mask_has_keys) {
      const float *mask = threadIdx.x % 2 ? rows[1].mask : rows[0].mask;
      asm volatile("prefetch.global.L1 [%0];"
                   :
                   : "l"(mask + min(first + (threadIdx.x & 2) * 16, j.keys - 1)));
    }
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    const char *stage = Warp::arrange(stage_of(first), memory);
    sync_share();
    if (first + KEYS <= (j.is_causal ? min(own_end, own_first + 1) : own_end)) {
      attend<false>(j, warp, rows, stage, first, own_end);
    } else if (first < own_end) {
      attend<true>(j, warp, rows, stage, first, own_end);
    }
    sync_share();
  }
  if (Warp::MOST_SHARES > 1 && blockDim.y > 1) {
    join_shares(reinterpret_cast<float (*)[THREADS]>(all_memory + Warp::SHARED_BYTES), rows,
                warp.out);
    if (share > 0) return;
  }

#pragma unroll
  for (int r = 0; r < 2; r++) {
    const float sum = tn_join_quad(rows[r].sum, [](float a, float b) { return a + b; }),
                factor = 1 / sum;
    const bool is_zeroed = j.nan_to_zero && !(sum > 0);
    warp.store(j.out.row(batch, head, rows[r].index), r, rows[r].index < j.queries ? j.depth : 0,
               [&](float value) { return is_zeroed ? 0 : value * factor; });
  }
}

operand describe(const tenon_tensor &x) {
  const auto size = static_cast<int64_t>(tenon_dtype_size(x.dtype));
  return {static_cast<char *>(x.data), x.strides[0] * size, x.strides[1] * size,
          x.strides[2] * size};
}

template <typename Warp>
tenon_status launch_flash(const tenon_call *call, const tn_attention *given) {
  const tenon_tensor *x = given->x, &q = x[TN_Q];
  const job j = {describe(q),
                 describe(x[TN_K]),
                 describe(x[TN_V]),
                 describe(x[TN_MASK]),
                 describe(x[TN_OUT]),
                 x[TN_MASK].strides[3] != 0,
                 tn_make_divisor(tn_ceil_div(q.shape[2], QUERIES)),
                 tn_make_divisor(q.shape[1]),
                 tn_make_divisor(given->group),
                 static_cast<int>(q.shape[2]),
                 static_cast<int>(x[TN_K].shape[2]),
                 static_cast<int>(q.shape[3]),
                 static_cast<float>(given->options.scale),
                 given->options.is_causal,
                 given->options.nan_to_zero};
  const auto blocks = static_cast<unsigned>(q.shape[0] * q.shape[1] * j.query_blocks.value);
  const bool is_few =
      blocks <= static_cast<unsigned>(call->device->multiprocessors) && j.keys > Warp::KEYS;
  const unsigned shares = is_few ? Warp::MOST_SHARES : 1;
  TENON_TRY(
      tn_allow_shared_bytes<flash_attention<Warp>>(call, Warp::MOST_SHARES * Warp::SHARED_BYTES));
  return tn_launch_dependent(call, flash_attention<Warp>,
                             {blocks, {THREADS, shares}, shares * Warp::SHARED_BYTES}, j);
}

}  // namespace

#endif  // TENON_OPS_ATTENTION_ATTENTION_FLASH_CUH_

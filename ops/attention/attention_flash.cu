// FlashAttention-2 (Dao, 2023). A warp keeps 16 queries and their results in registers, while
// blocks of keys and values pass through shared memory, and rescales its softmax as each row's
// maximum grows. Shared memory's bandwidth bounds halves, and the tensor cores bound float32.
#include "ops/attention/attention.h"
#include "ops/attention/attention_products.cuh"
#include "ops/common/dependent_launch.cuh"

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
template <int KEYS, int ROW_BYTES, int PITCH>
__device__ void start_copy(char *to, const char *from, int64_t stride, int rows, int row_bytes) {
  constexpr int PIECES = ROW_BYTES / 16;
  const int offset = threadIdx.x % PIECES * 16;
#pragma unroll
  for (int i = 0; i < KEYS * PIECES / THREADS; i++) {
    const int row = i * (THREADS / PIECES) + threadIdx.x / PIECES;
    const bool exists = row < rows && offset < row_bytes;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(tn_shared_address(to + row * PITCH + offset)),
                   "l"(exists ? from + row * stride + offset : from), "r"(exists ? 16 : 0)
                 : "memory");
  }
}

struct softmax_row {
  int index;
  const float *mask;
  float constant_mask = 0;  // For a mask that is the same for every key.
  float greatest = -INFINITY, sum = 0;
};

// Takes in one block of keys. Only an edge has keys that some of the warp's queries must not see.
template <bool IS_EDGE, typename Warp>
__device__ void attend(const job &j, Warp &warp, softmax_row (&rows)[2], const char *k,
                       const char *v, int first, int end) {
  constexpr int EIGHTS = Warp::KEYS / 8;
  const auto has = [&](int sixteen) { return !IS_EDGE || first + 16 * sixteen < end; };
  const auto key_of = [&](int eight, int i) {
    return first + 8 * eight + static_cast<int>(threadIdx.x) % 4 * 2 + i;
  };
#pragma unroll
  for (int eight = 0; eight < EIGHTS; eight++) {
    if (has(eight / 2)) warp.score(k, eight);
  }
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
    // The difference comes first, so that a mask of the least float does not become -inf.
    const float base = greatest == -INFINITY ? 0 : greatest;
    const auto weight_of = [&](float score) {
      return tn_exp2((score - base) * static_cast<float>(M_LOG2E));
    };
    keep[r] = weight_of(row.greatest);
    float sum = 0;
    each([&](float &score, int) { sum += score = weight_of(score); });
    row.sum = fmaf(row.sum, keep[r], sum);
    row.greatest = greatest;
  }
  warp.weigh(v, keep, has);
}

template <typename T, int DEPTH>
constexpr int STAGE_BYTES =
    tn_attention_warp<T, DEPTH>::KEYS *
    (tn_attention_warp<T, DEPTH>::K_PITCH + tn_attention_warp<T, DEPTH>::V_PITCH);

template <typename T, int DEPTH>
__global__ void __launch_bounds__(THREADS, sizeof(T) == 2 && DEPTH <= 64 ? 4 : 2)
    flash_attention(const __grid_constant__ job j) {
  using W = tn_attention_warp<T, DEPTH>;
  extern __shared__ __align__(16) char stages[];
  int batch = blockIdx.x;
  const int first_query = tn_peel(batch, j.query_blocks) * QUERIES, head = tn_peel(batch, j.heads);
  const int own_first = first_query + threadIdx.x / TN_WARP * 16, row_bytes = j.depth * sizeof(T);
  const int end = j.is_causal ? min(j.keys, first_query + QUERIES) : j.keys;
  const int own_end = own_first >= j.queries ? 0
                      : j.is_causal          ? min(j.keys, own_first + 16)
                                             : j.keys;
  const auto keys_at = [&](int first) {
    return stages + first / W::KEYS % 2 * STAGE_BYTES<T, DEPTH>;
  };
  const auto values_at = [&](int first) { return keys_at(first) + W::KEYS * W::K_PITCH; };
  const auto fetch = [&](int first) {
    if (first < end) {
      start_copy<W::KEYS, W::ROW_BYTES, W::K_PITCH>(keys_at(first),
                                                    j.k.row(batch, head / j.group, first),
                                                    j.k.row_stride, end - first, row_bytes);
      start_copy<W::KEYS, W::ROW_BYTES, W::V_PITCH>(values_at(first),
                                                    j.v.row(batch, head / j.group, first),
                                                    j.v.row_stride, end - first, row_bytes);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  tn_await_primary_in_turn();
  fetch(0);

  W warp;
  softmax_row rows[2];
#pragma unroll
  for (int r = 0; r < 2; r++) {
    rows[r].index = own_first + 8 * r + threadIdx.x % TN_WARP / 4;
    const int index = min(rows[r].index, j.queries - 1);
    rows[r].mask = reinterpret_cast<const float *>(j.mask.row(batch, head, index));
    if (j.mask.data) rows[r].constant_mask = *rows[r].mask;
#pragma unroll
    for (int run = 0; run < W::RUNS; run++) {
      const int offset = 64 * run + threadIdx.x % 4 * 16;
      warp.q[r][run] = offset < row_bytes
                           ? *reinterpret_cast<const uint4 *>(j.q.row(batch, head, index) + offset)
                           : uint4{};
    }
  }

  for (int first = 0; first < end; first += W::KEYS) {
    fetch(first + W::KEYS);
    asm volatile("cp.async.wait_group 1;" ::: "memory");
    __syncthreads();
    if (first + W::KEYS <= (j.is_causal ? min(own_end, own_first + 1) : own_end)) {
      attend<false>(j, warp, rows, keys_at(first), values_at(first), first, own_end);
    } else if (first < own_end) {
      attend<true>(j, warp, rows, keys_at(first), values_at(first), first, own_end);
    }
    __syncthreads();
  }

#pragma unroll
  for (int r = 0; r < 2; r++) {
    const float sum = tn_join_quad(rows[r].sum, [](float a, float b) { return a + b; }),
                factor = 1 / sum;
    const bool is_zeroed = j.nan_to_zero && !(sum > 0);
    warp.store(reinterpret_cast<T *>(j.out.row(batch, head, rows[r].index)), r,
               rows[r].index < j.queries ? j.depth : 0,
               [&](float value) { return is_zeroed ? 0 : value * factor; });
  }
}

template <typename T, int DEPTH>
tenon_status launch_at_depth(const tenon_call *call, const job &j, unsigned blocks) {
  constexpr int SHARED_BYTES = 2 * STAGE_BYTES<T, DEPTH>;
  TENON_TRY((tn_allow_shared_bytes<flash_attention<T, DEPTH>>(call, SHARED_BYTES)));
  return tn_launch_dependent(call, flash_attention<T, DEPTH>, {blocks, THREADS, SHARED_BYTES}, j);
}

template <typename T>
tenon_status launch(const tenon_call *call, const job &j, unsigned blocks) {
  return (j.depth <= 32   ? launch_at_depth<T, 32>
          : j.depth <= 64 ? launch_at_depth<T, 64>
                          : launch_at_depth<T, TN_DEEPEST_FLASH_HEAD>)(call, j, blocks);
}

operand describe(const tenon_tensor &x) {
  const auto size = static_cast<int64_t>(tenon_dtype_size(x.dtype));
  return {static_cast<char *>(x.data), x.strides[0] * size, x.strides[1] * size,
          x.strides[2] * size};
}

}  // namespace

tenon_status tn_flash_attention(const tenon_call *call, const tn_attention *given) {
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
  return TN_DISPATCH_NARROW_FLOAT(q.dtype, launch, call, j, blocks);
}

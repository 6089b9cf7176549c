// Comparing slices. A team compares two: a thread, a sub-warp, a warp or a block.
#ifndef TENON_OPS_UNIQUE_UNIQUE_SLICES_CUH_
#define TENON_OPS_UNIQUE_UNIQUE_SLICES_CUH_

#include "ops/unique/unique.cuh"

constexpr int TN_SLICE_THREADS = 256, TN_SUB_WARP = 4, TN_COLUMNS_IN_FLIGHT = 4;
constexpr int64_t TN_MANY_SLICES = 8192;
constexpr unsigned TN_NOWHERE = UINT32_MAX;

struct tn_verdict {
  uint32_t is_whole;      // Each prefix holds all of its slice.
  uint32_t is_unsettled;  // Some slices are out of order, even after the short ties are ranked.
};

// A key for the leading bits of each slice.
struct tn_prefixes {
  uint32_t *keys;
  tn_verdict *found;
};

// Leaves the order in `home`. With keys in `sorted`, the sequence is already there, in order of its
// prefixes, and nothing moves unless it is unsettled.
tenon_status tn_merge_slices(tenon_call *call, tn_sequence *sequence, tn_prefixes sorted,
                             uint32_t *home, uint32_t *away);

// The wider and fewer the slices, the larger the team.
inline int tn_team_size(const tn_sequence &s) {
  constexpr int64_t WIDEST_FOR_A_SUB_WARP = 32, WIDEST_FOR_A_WARP = 2048;
  if (s.width <= TN_COLUMNS_IN_FLIGHT) return 1;
  if (s.width <= WIDEST_FOR_A_SUB_WARP * (s.count >= TN_MANY_SLICES ? 8 : 1)) return TN_SUB_WARP;
  return s.width <= WIDEST_FOR_A_WARP ? TN_WARP : TN_SLICE_THREADS;
}

#define TN_FOR_TEAM(kernel, s)                                  \
  (tn_team_size(s) == 1             ? kernel<Bits, 1>           \
   : tn_team_size(s) == TN_SUB_WARP ? kernel<Bits, TN_SUB_WARP> \
   : tn_team_size(s) == TN_WARP     ? kernel<Bits, TN_WARP>     \
                                    : kernel<Bits, TN_SLICE_THREADS>)

template <int TEAM>
__device__ unsigned tn_team_min(unsigned value) {
  if constexpr (TEAM < TN_WARP) {
    const unsigned team = ((1U << TEAM) - 1) << (threadIdx.x % TN_WARP / TEAM * TEAM);
#pragma unroll
    for (int distance = 1; distance < TEAM; distance *= 2)
      value = min(value, __shfl_xor_sync(team, value, distance));
    return value;
  }
  if constexpr (TEAM == TN_WARP) return __reduce_min_sync(TN_ALL_LANES, value);
  __shared__ unsigned of_warp[TN_SLICE_THREADS / TN_WARP];
  if (!__syncthreads_or(value != TN_NOWHERE)) return TN_NOWHERE;
  value = __reduce_min_sync(TN_ALL_LANES, value);
  if (threadIdx.x % TN_WARP == 0) of_warp[threadIdx.x / TN_WARP] = value;
  __syncthreads();
  for (const unsigned other : of_warp) value = min(value, other);
  return value;
}

// Compares the next COLUMNS for each member of the team, of `left` in all. The pointers are the
// member's own.
template <typename Bits, int TEAM, bool NAN_DIFFERS, int COLUMNS>
__device__ int tn_compare_columns(const tn_keys<Bits> &format, const Bits *a, const Bits *b,
                                  int64_t left) {
  const int present = static_cast<int>(tn_min(left, TEAM * COLUMNS) - threadIdx.x % TEAM);
  Bits x[COLUMNS], y[COLUMNS];
#pragma unroll
  for (int i = 0; i < COLUMNS; i++) {
    x[i] = i * TEAM < present ? __ldg(a + i * TEAM) : 0;
    y[i] = i * TEAM < present ? __ldg(b + i * TEAM) : 0;
  }
  // The first differing column, doubled, plus whether a's is greater.
  unsigned found = TN_NOWHERE;
#pragma unroll
  for (int i = 0; i < COLUMNS; i++) {
    if (found != TN_NOWHERE || (!NAN_DIFFERS && x[i] == y[i])) continue;
    const Bits of_a = format.key(x[i]), of_b = format.key(y[i]);
    if (of_a != of_b || (NAN_DIFFERS && format.is_nan(of_a)))
      found = 2 * (i * TEAM + threadIdx.x % TEAM) + (of_a > of_b);
  }
  found = tn_team_min<TEAM>(found);
  return found == TN_NOWHERE ? 0 : found % 2 ? 1 : -1;
}

// Returns -1, 0 or 1 to the whole team. With NAN_DIFFERS, a NaN in both counts as a difference.
template <typename Bits, int TEAM, bool NAN_DIFFERS>
__device__ int tn_compare_slices(const tn_sequence &s, int64_t first, int64_t second) {
  const tn_keys<Bits> format(s.format);
  const Bits *a = static_cast<const Bits *>(s.items) + first * s.width + threadIdx.x % TEAM;
  const Bits *b = static_cast<const Bits *>(s.items) + second * s.width + threadIdx.x % TEAM;
  // Most slices differ early, so a team starts with one column each.
  constexpr int AT_FIRST = TEAM == 1 ? TN_COLUMNS_IN_FLIGHT : 1;
  int order = tn_compare_columns<Bits, TEAM, NAN_DIFFERS, AT_FIRST>(format, a, b, s.width);
  for (int64_t done = TEAM * AT_FIRST; order == 0 && done < s.width;
       done += TEAM * TN_COLUMNS_IN_FLIGHT) {
    order = tn_compare_columns<Bits, TEAM, NAN_DIFFERS, TN_COLUMNS_IN_FLIGHT>(
        format, a + done, b + done, s.width - done);
  }
  return order;
}

#endif  // TENON_OPS_UNIQUE_UNIQUE_SLICES_CUH_

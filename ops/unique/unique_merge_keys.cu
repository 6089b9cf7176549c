// Sorts a moderate number of elements, stably. A block sorts a tile, and each later launch merges
// several runs at once: an element's place is the sum of its ranks in them, found by binary search.
// That is more work than a radix sort's, but it takes few passes however wide the keys are, and no
// block waits for another. The launches bound short inputs, and the searches long ones.
#include <utility>

#include "ops/unique/unique.cuh"

namespace {

constexpr int TILE = 1024, THREADS = 256;
// Runs merged by a pass. More would save launches, but take more searches than those are worth.
constexpr int MOST_WAYS = 4;

// Where the key at `index` goes when the WAYS runs of `length` round it are merged. Both are powers
// of two. Equal keys keep their order.
template <int WAYS, typename Bits>
__device__ unsigned merged_place(const Bits *keys, unsigned count, unsigned length, unsigned index,
                                 Bits own) {
  const unsigned own_start = index & -length;
  unsigned ends[WAYS - 1];  // Of the keys that go before, in each other run.
  Bits limits[WAYS - 1];
#pragma unroll
  for (int i = 0; i < WAYS - 1; i++) {
    ends[i] = own_start ^ (i + 1) * length;
    limits[i] = own - (ends[i] > own_start);
  }
  const auto advance = [&](unsigned step) {
    Bits probed[WAYS - 1];
#pragma unroll
    for (int i = 0; i < WAYS - 1; i++) probed[i] = keys[min(ends[i] + step, count) - 1];
#pragma unroll
    for (int i = 0; i < WAYS - 1; i++) ends[i] += probed[i] <= limits[i] ? step : 0;
  };
  // The step of 1 comes twice, since all of a run may go before.
#pragma unroll 1
  for (unsigned span = length; span > 0; span /= 2) advance(max(span / 2, 1U));

  unsigned place = (index & -(WAYS * length)) + index - own_start;
#pragma unroll
  for (int i = 0; i < WAYS - 1; i++) {
    const unsigned start = own_start ^ (i + 1) * length;
    // Where the limit wrapped round, nothing is below it.
    if (start < count && limits[i] <= own) place += min(ends[i], count) - start;
  }
  return place;
}

template <typename Bits>
struct buffer {
  Bits *keys;
  uint32_t *order;
};

// It may write over what it reads.
template <typename Bits>
__global__ void __launch_bounds__(TILE)
    sort_tiles(const tn_sequence s, const tn_key_summary *summary, buffer<Bits> to) {
  __shared__ alignas(16) Bits keys[2][TILE];
  __shared__ uint32_t items[2][TILE];
  tn_await_primary();
  if (summary && summary->needs_no_sort()) return;
  const unsigned start = blockIdx.x * TILE, own = threadIdx.x, lane = own % TN_WARP;
  const bool exists = start + own < s.count;
  Bits key = exists ? tn_keys<Bits>(s.format).key(static_cast<const Bits *>(s.items)[start + own])
                    : static_cast<Bits>(~Bits{0});
  auto item = static_cast<uint32_t>(exists ? s.item_at(start + own) : 0);
  const auto move_to = [&](int half, unsigned place) {
    keys[half][place] = key, items[half][place] = item;
    __syncthreads();
    key = keys[half][own], item = items[half][own];
  };

  keys[0][own] = key;
  __syncwarp();
  unsigned place = own - lane;
#pragma unroll
  for (unsigned i = 0; i < TN_WARP; i++) {
    const Bits other = keys[0][own - lane + i];
    place += i < lane ? other <= key : other < key;
  }
  move_to(1, place);
  move_to(0, merged_place<TILE / MOST_WAYS / TN_WARP>(keys[1], TILE, TN_WARP, own, key));
  place = start + merged_place<MOST_WAYS>(keys[0], TILE, TILE / MOST_WAYS, own, key);
  if (place >= s.count) return;
  to.keys[place] = key;
  if (to.order) to.order[place] = item;
}

// The last pass turns the keys back into elements.
template <typename Bits, int WAYS>
__global__ void __launch_bounds__(THREADS)
    merge(const tn_sequence s, const tn_key_summary *summary, unsigned length, buffer<Bits> from,
          buffer<Bits> to) {
  tn_await_primary();
  const auto index = static_cast<unsigned>(tn_thread_index()),
             count = static_cast<unsigned>(s.count);
  if (index >= count || (summary && summary->needs_no_sort())) return;
  const Bits key = from.keys[index];
  const uint32_t item = from.order ? from.order[index] : 0;
  const unsigned place = merged_place<WAYS>(from.keys, count, length, index, key);
  to.keys[place] = WAYS * length >= count ? tn_keys<Bits>(s.format).bits(key) : key;
  if (to.order) to.order[place] = item;
}

template <typename Bits>
tenon_status sort(tenon_call *call, const tn_sequence &s, void *sorted, uint32_t *order,
                  const tn_key_summary *summary) {
  static_assert(TN_MOST_TO_RANK >= TILE, "There is always a last pass.");
  tn_temporary<Bits> spare_keys;
  tn_temporary<uint32_t> spare_order;
  TENON_TRY(spare_keys.allocate(call, s.count));
  if (order) TENON_TRY(spare_order.allocate(call, s.count));
  buffer<Bits> written = {static_cast<Bits *>(sorted), order},
               other = {spare_keys.data(), spare_order.data()};
  // Start in the buffer from which the passes end in `sorted`.
  for (unsigned length = TILE; length < s.count; length *= MOST_WAYS) std::swap(written, other);
  TENON_TRY(tn_launch_dependent(call, sort_tiles<Bits>, {tenon_grid_size(s.count, TILE), TILE}, s,
                                summary, written));
  for (unsigned length = TILE; length < s.count; length *= MOST_WAYS) {
    TENON_TRY(tn_launch_dependent(
        call, s.count <= 2 * length ? merge<Bits, 2> : merge<Bits, MOST_WAYS>,
        {tenon_grid_size(s.count, THREADS), THREADS}, s, summary, length, written, other));
    std::swap(written, other);
  }
  return TENON_OK;
}

}  // namespace

tenon_status tn_merge_sort(tenon_call *call, tn_sequence *sequence, void *sorted, uint32_t *order,
                           const tn_key_summary *summary) {
  const tn_sequence unsorted = *sequence;
  sequence->ordered = sorted;
  sequence->order = order;
  const size_t size = sequence->format.size;
  return (size == 8   ? sort<uint64_t>
          : size == 4 ? sort<uint32_t>
                      : sort<uint16_t>)(call, unsorted, sorted, order, summary);
}

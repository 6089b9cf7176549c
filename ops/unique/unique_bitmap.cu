// Keys in a narrow range each set a bit. The set bits are the values in order, and a key's rank
// among them is its inverse. Reading the keys bounds the speed, or with many values, the cache's
// rate of scattered accesses. Tables in shared memory keep a popular key from queueing on one
// address.
#include <cub/block/block_scan.cuh>

#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 512, BLOCKS_PER_PROCESSOR = 4, MOST_TILES = 1024;
constexpr unsigned SLOTS = 4096, VACANT = UINT32_MAX;

template <typename Bits>
__device__ unsigned bit_of(const tn_key_range &range, Bits key) {
  return static_cast<unsigned>(static_cast<Bits>(key - static_cast<Bits>(range.low)) >>
                               range.shift);
}

// Neighbours get slots of their own, and so do multiples of a power of two.
__device__ unsigned slot_of(unsigned bit) { return (bit + bit / SLOTS * 1237) % SLOTS; }

// A bitmap that fits is built in shared memory. For a larger one, that holds the bits last set.
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    set_bits(const tn_sequence s, const tn_key_summary *summary, tn_bitmap_word *words) {
  __shared__ unsigned slots[SLOTS];
  tn_await_primary();
  const tn_key_range range = summary->range;
  if (!range.bitmap_words) return;
  const bool fits = range.bitmap_words <= SLOTS;
  for (unsigned i = threadIdx.x; i < SLOTS; i += THREADS) slots[i] = fits ? 0 : VACANT;
  __syncthreads();
  tn_for_each_batch<Bits>(s.format, s.items, s.count, [&](const auto &batch) {
    unsigned bits[TN_KEYS_IN_FLIGHT], seen[TN_KEYS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) bits[i] = bit_of(range, batch.keys[i]);
    if (fits) {
      for (const unsigned bit : bits) atomicOr(&slots[bit / 32], 1U << bit % 32);
      return true;
    }
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      const bool is_known = atomicExch(&slots[slot_of(bits[i])], bits[i]) == bits[i];
      seen[i] = is_known ? UINT32_MAX : __ldcg(&words[bits[i] / 32].bits);
    }
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      if (!(seen[i] >> bits[i] % 32 & 1)) atomicOr(&words[bits[i] / 32].bits, 1U << bits[i] % 32);
    }
    return true;
  });
  __syncthreads();
  for (unsigned i = threadIdx.x; fits && i < range.bitmap_words; i += THREADS) {
    if (slots[i] & ~__ldcg(&words[i].bits)) atomicOr(&words[i].bits, slots[i]);
  }
}

// The words from `first` up to `end` are this block's tile.
struct stretch {
  unsigned first, end;

  __device__ explicit stretch(unsigned words) {
    const unsigned each = (words + gridDim.x - 1) / gridDim.x;
    first = static_cast<unsigned>(tn_min(int64_t{blockIdx.x} * each, words));
    end = min(first + each, words);
  }
};

using scan = cub::BlockScan<unsigned, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;

__global__ void __launch_bounds__(THREADS)
    count_bits(tn_key_summary *summary, const tn_bitmap bitmap) {
  __shared__ scan::TempStorage storage;
  tn_await_primary();
  if (!summary->range.bitmap_words) return;
  const stretch own(summary->range.bitmap_words);
  unsigned bits = 0, total = 0;
#pragma unroll 4
  for (unsigned i = own.first + threadIdx.x; i < own.end; i += THREADS)
    bits += __popc(bitmap.words[i].bits);
  if (own.first < own.end) scan(storage).InclusiveSum(bits, bits, total);
  if (threadIdx.x > 0) return;
  bitmap.bits_in_tile[blockIdx.x] = total;
  if (total) atomicAdd(reinterpret_cast<unsigned long long *>(&summary->runs), total);
}

// Also ranks the words, and zeroes the counts.
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    write_values(const tn_key_format format, const tn_key_summary *summary, const tn_bitmap bitmap,
                 Bits *values, int64_t *counts) {
  __shared__ scan::TempStorage storage;
  tn_trigger_dependents();
  const tn_key_range range = summary->range;
  const stretch own(range.bitmap_words);
  if (bitmap.bits_in_tile[blockIdx.x] == 0) return;
  unsigned share = 0, before;
  for (unsigned tile = threadIdx.x; tile < blockIdx.x; tile += THREADS)
    share += bitmap.bits_in_tile[tile];
  scan(storage).InclusiveSum(share, share, before);
  __syncthreads();
  for (unsigned base = own.first; base < own.end; base += THREADS) {
    const unsigned word = base + threadIdx.x;
    unsigned bits = word < own.end ? bitmap.words[word].bits : 0, rank, in_step;
    scan(storage).ExclusiveSum(__popc(bits), rank, in_step);
    rank += before;
    if (bits) bitmap.words[word].rank = rank;
    const auto write = [&](unsigned place, unsigned bit) {
      values[place] =
          tn_keys<Bits>(format).bits(static_cast<Bits>(range.low + (uint64_t{bit} << range.shift)));
    };
    // Crowded words are written one at a time by the whole warp, so that the writes coalesce.
    const unsigned lane = threadIdx.x % TN_WARP;
    const bool is_crowded = __popc(bits) > 4;
    for (unsigned left = __ballot_sync(TN_ALL_LANES, is_crowded); left; left &= left - 1) {
      const unsigned owner = __ffs(left) - 1, its_bits = __shfl_sync(TN_ALL_LANES, bits, owner);
      const unsigned place =
          __shfl_sync(TN_ALL_LANES, rank, owner) + __popc(its_bits & ((1U << lane) - 1));
      if (its_bits >> lane & 1) write(place, (word - lane + owner) * 32 + lane);
    }
    for (; bits && !is_crowded; bits &= bits - 1) write(rank++, word * 32 + __ffs(bits) - 1);
    for (unsigned i = threadIdx.x; counts && i < in_step; i += THREADS) counts[before + i] = 0;
    before += in_step;
    __syncthreads();
  }
}

// The first rank to come for a slot is counted there, and any other in global memory.
template <typename Bits>
__global__ void __launch_bounds__(THREADS)
    look_up(const tn_sequence s, const tn_key_summary *summary,
            const tn_bitmap_word *__restrict__ words, int64_t *__restrict__ inverse,
            unsigned long long *__restrict__ counts) {
  __shared__ unsigned owners[SLOTS], tallies[SLOTS];
  tn_await_primary();
  const tn_key_range range = summary->range;
  for (unsigned i = threadIdx.x; i < SLOTS; i += THREADS) owners[i] = VACANT, tallies[i] = 0;
  __syncthreads();
  tn_for_each_batch<Bits>(s.format, s.items, s.count, [&](const auto &batch) {
    unsigned ranks[TN_KEYS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      const unsigned bit = bit_of(range, batch.keys[i]);
      const uint2 word = __ldg(reinterpret_cast<const uint2 *>(&words[bit / 32]));
      ranks[i] = word.y + __popc(word.x & ((1U << bit % 32) - 1));
    }
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      if (inverse && batch.has(i)) __stcs(&inverse[batch.index(i)], int64_t{ranks[i]});
      if (!counts || !batch.has(i)) continue;
      const unsigned owner = atomicCAS(&owners[ranks[i] % SLOTS], VACANT, ranks[i]);
      if (owner == VACANT || owner == ranks[i]) {
        atomicAdd(&tallies[ranks[i] % SLOTS], 1);
      } else {
        atomicAdd(&counts[ranks[i]], 1);
      }
    }
    return true;
  });
  __syncthreads();
  for (unsigned i = threadIdx.x; i < SLOTS; i += THREADS) {
    if (tallies[i]) atomicAdd(&counts[owners[i]], tallies[i]);
  }
}

tenon_launch_shape over_keys(const tenon_call *call, const tn_sequence &s) {
  return {tn_persistent_blocks(call, s.count, THREADS * TN_KEYS_IN_FLIGHT, BLOCKS_PER_PROCESSOR),
          THREADS};
}

// Two words for each thread halve the tiles, whose counts are scratch.
tenon_launch_shape over_words(tn_bitmap bitmap) {
  return {static_cast<unsigned>(tn_min(tn_ceil_div(bitmap.capacity, 2 * THREADS), MOST_TILES)),
          THREADS};
}

template <typename Bits>
tenon_status fill(tenon_call *call, const tn_sequence &s, tn_key_summary *summary,
                  tn_bitmap bitmap) {
  TENON_TRY(
      tn_launch_dependent(call, set_bits<Bits>, over_keys(call, s), s, summary, bitmap.words));
  return tn_launch_dependent(call, count_bits, over_words(bitmap), summary, bitmap);
}

template <typename Bits>
tenon_status write(tenon_call *call, const tn_sequence &s, const tn_key_summary *summary,
                   tn_bitmap bitmap) {
  int64_t *inverse = tn_unique_output(call, TN_UNIQUE_INVERSE),
          *counts = tn_unique_output(call, TN_UNIQUE_COUNTS);
  TENON_TRY(tenon_launch(call, write_values<Bits>, over_words(bitmap), s.format, summary, bitmap,
                         static_cast<Bits *>(call->outputs[TN_UNIQUE_VALUES]->data), counts));
  if (!inverse && !counts) return TENON_OK;
  return tn_launch_dependent(call, look_up<Bits>, over_keys(call, s), s, summary, bitmap.words,
                             inverse, reinterpret_cast<unsigned long long *>(counts));
}

}  // namespace

tenon_status tn_fill_bitmap(tenon_call *call, const tn_sequence &sequence, tn_key_summary *summary,
                            tn_bitmap *bitmap) {
  TENON_TRY(tn_scratch_array(call, over_words(*bitmap).grid.x, &bitmap->bits_in_tile));
  return TN_DISPATCH_BITS(sequence.format.size, fill, call, sequence, summary, *bitmap);
}

tenon_status tn_write_bitmap(tenon_call *call, const tn_sequence &sequence,
                             const tn_key_summary *summary, tn_bitmap bitmap) {
  return TN_DISPATCH_BITS(sequence.format.size, write, call, sequence, summary, bitmap);
}

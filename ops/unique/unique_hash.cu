// Millions of 64-bit integers that repeat, such as the ids of an embedding look-up, are counted in
// a hash table, and only the distinct ones are sorted. The latency of the table's cache misses
// bounds it.
//
// A sample decides whether to try. If the table then gets crowded, the sort takes over after all.
#include "ops/unique/unique.cuh"

namespace {

constexpr int THREADS = 1024,
              MOST_PROBES = 64;  // Which are met once about half the slots are in use.
constexpr unsigned long long EMPTY = ~0ULL;
constexpr int SAMPLES = 4 * THREADS, SAMPLE_SLOTS = 2 * SAMPLES;
constexpr int CACHED_COUNTS = 4096, LEAST_SLOTS = 1 << 17;
constexpr int LEAST_ITEMS_PER_KEY = 7;  // With fewer, sorting them all is as quick.

// MurmurHash3's finalizer, in part.
__device__ uint64_t mix(uint64_t key) {
  key = (key ^ key >> 33) * 0xFF51AFD7ED558CCD;
  return (key ^ key >> 33) * 0xC4CEB9FE1A85EC53;
}

// Every block takes the same sample, and so comes to the same answer.
__global__ void __launch_bounds__(THREADS)
    sample_and_clear(const tn_sequence s, tn_hash_table table, tn_key_summary *summary) {
  __shared__ unsigned seen[SAMPLE_SLOTS];
  tn_await_primary();
  if (summary->range.bitmap_words) return;
  uint64_t hashes[SAMPLES / THREADS];
#pragma unroll
  for (int i = 0; i < SAMPLES / THREADS; i++) {
    const int64_t stretch = s.count / SAMPLES, index = i * THREADS + threadIdx.x;
    hashes[i] = mix(static_cast<const uint64_t *>(
        s.items)[index * stretch + __umulhi(mix(index) >> 32, stretch)]);
  }
  for (int i = threadIdx.x; i < SAMPLE_SLOTS; i += THREADS) seen[i] = 0;
  __syncthreads();
  // A mark's lowest bit is set once its key has come again. Which thread sees that varies, but not
  // the totals.
  int distinct = 0, repeated = 0;
  for (const uint64_t hash : hashes) {
    const unsigned mark = hash >> 32 << 2 | 2;
    unsigned found, slot = (hash >> 16) % SAMPLE_SLOTS;
    while ((found = atomicCAS(&seen[slot], 0, mark)) != 0 && (found | 1) != (mark | 1))
      slot = (slot + 1) % SAMPLE_SLOTS;
    distinct += __syncthreads_count(found == 0);
    repeated += __syncthreads_count(found != 0 && atomicOr(&seen[slot], 1) == mark);
  }
  // The share of keys that came once estimates that of the items with other keys (Good, 1953).
  const float singles = distinct - repeated, unseen = singles / SAMPLES * s.count;
  // Chao's estimate (1984) is good for even frequencies. Of a long tail, about 40% is distinct.
  const bool is_skewed = SAMPLES - distinct > 2 * repeated;
  if (fmaxf(singles * singles / (2 * repeated), is_skewed ? 0.4F * unseen : 0) >
      s.count / LEAST_ITEMS_PER_KEY)
    return;
  const auto size =
      static_cast<uint32_t>(tn_min(table.size, LEAST_SLOTS + static_cast<int64_t>(unseen)));
  for (int64_t i = tn_thread_index(); i <= size; i += tn_thread_count())
    table.slots[i] = {EMPTY, 0, 0};
  if (tn_thread_index() == 0) summary->hash_slots = size;
}

// The key that looks like an empty slot has the last one to itself, as a 0.
__device__ unsigned home_of(const tn_hash_table &table, uint64_t key) {
  return key == EMPTY ? table.size : __umulhi(mix(key) >> 32, table.size);
}

// Linear probing, from `slot` on.
__device__ bool find_or_insert(const tn_hash_table &table, unsigned long long key, unsigned &slot,
                               unsigned &inserted) {
  if (key == EMPTY) key = 0;
  for (int probe = 0; probe < MOST_PROBES; probe++) {
    unsigned long long found = table.slots[slot].key;
    if (found == EMPTY) {
      // One lane acts for all, or the commonest keys would start with a queue of a million atomics.
      const unsigned same = __match_any_sync(__activemask(), slot), leader = __ffs(same) - 1;
      if (threadIdx.x % TN_WARP == leader) {
        found = atomicCAS(&table.slots[slot].key, EMPTY, key);
        if (found == EMPTY) found = key, inserted++;
      }
      found = __shfl_sync(same, found, leader);
    }
    if (found == key) return true;
    slot = slot + 1 == table.size ? 0 : slot + 1;
  }
  return false;
}

// A block counts the first keys that it meets in shared memory. The common ones are among those.
__global__ void __launch_bounds__(THREADS)
    insert_keys(const tn_sequence s, tn_hash_table table, tn_key_summary *summary) {
  __shared__ unsigned cached_slots[CACHED_COUNTS], cached_counts[CACHED_COUNTS];
  constexpr unsigned NONE = UINT32_MAX;
  volatile uint32_t &slots_in_use = summary->hash_slots;
  tn_await_primary();
  if (!__syncthreads_and(table.size = slots_in_use)) return;
  for (int i = threadIdx.x; i < CACHED_COUNTS; i += THREADS)
    cached_slots[i] = NONE, cached_counts[i] = 0;
  __syncthreads();
  unsigned inserted = 0;
  tn_for_each_batch<uint64_t>({}, s.items, s.count, [&](const auto &batch) {
    unsigned slots[TN_KEYS_IN_FLIGHT], at_home = 0;
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      slots[i] = home_of(table, batch.keys[i]);
      at_home |= (table.slots[slots[i]].key == batch.keys[i] && batch.keys[i] != EMPTY) << i;
    }
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT && batch.has(i); i++) {
      unsigned slot = slots[i];
      if (!(at_home >> i & 1) && !find_or_insert(table, batch.keys[i], slot, inserted)) {
        slots_in_use = 0;
        return false;
      }
      if (table.slot_of_item) table.slot_of_item[batch.index(i)] = slot;
      const unsigned place = slot % CACHED_COUNTS;
      unsigned cached = *static_cast<volatile unsigned *>(&cached_slots[place]);
      if (cached == NONE) cached = atomicCAS(&cached_slots[place], NONE, slot);
      cached == NONE || cached == slot ? atomicAdd(&cached_counts[place], 1)
                                       : atomicAdd(&table.slots[slot].count, 1);
    }
    return slots_in_use != 0;
  });
  __syncthreads();
  for (int i = threadIdx.x; i < CACHED_COUNTS; i += THREADS) {
    if (cached_counts[i]) atomicAdd(&table.slots[cached_slots[i]].count, cached_counts[i]);
  }
  inserted = __reduce_add_sync(TN_ALL_LANES, inserted);
  if (threadIdx.x % TN_WARP == 0 && inserted)
    atomicAdd(reinterpret_cast<unsigned long long *>(&summary->runs), inserted);
}

// In any order. The summary's count of them runs down to 0.
__global__ void __launch_bounds__(THREADS)
    list_keys(tn_hash_table table, tn_key_summary *summary, uint64_t *keys, uint32_t *slots) {
  __shared__ unsigned found, first;
  tn_await_primary();
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  const int64_t slot = tn_thread_index();
  const uint64_t key = slot <= table.size ? table.slots[slot].key : EMPTY;
  const unsigned own = key == EMPTY ? 0 : atomicAdd(&found, 1);
  __syncthreads();
  if (threadIdx.x == 0)
    first =
        atomicAdd(reinterpret_cast<unsigned long long *>(&summary->runs), -int64_t{found}) - found;
  __syncthreads();
  if (key == EMPTY) return;
  keys[first + own] = slot == table.size ? EMPTY : key;
  slots[first + own] = slot;
}

__global__ void __launch_bounds__(THREADS)
    rank_slots(const tn_sequence sorted, tn_hash_table table, const uint32_t *slots,
               uint64_t *values, int64_t *counts) {
  tn_await_primary();
  const int64_t rank = tn_thread_index();
  if (rank >= sorted.count) return;
  const int64_t item = sorted.item_at(rank);
  tn_hash_slot &slot = table.slots[slots[item]];
  slot.rank = rank;
  values[rank] = static_cast<const uint64_t *>(sorted.items)[item];
  if (counts) counts[rank] = slot.count;
}

__global__ void __launch_bounds__(THREADS)
    look_up_ranks(tn_hash_table table, int64_t count, int64_t *inverse) {
  tn_await_primary();
#pragma unroll 4
  for (int64_t i = tn_thread_index(); i < count; i += tn_thread_count())
    inverse[i] = __ldg(&table.slots[__ldg(&table.slot_of_item[i])].rank);
}

tenon_status sort_keys(tenon_call *call, tn_sequence *keys, tn_key_summary *summary) {
  uint64_t *sorted;
  uint32_t *order;
  TENON_TRY(tn_scratch_array(call, keys->count, &sorted));
  TENON_TRY(tn_scratch_array(call, keys->count, &order));
  if (keys->count <= TN_MOST_TO_RANK) return tn_sort_by_rank(call, keys, sorted, order);
  if (tn_suits_merging(*keys)) return tn_merge_sort(call, keys, sorted, order, nullptr);
  tn_radix_counts *counts;
  TENON_TRY(tn_scratch_array(call, 1, &counts));
  TENON_TRY(tn_min_max_of_keys(call, *keys, {}, counts, summary));
  return tn_radix_sort(call, keys, sorted, order, summary, counts);
}

}  // namespace

tenon_status tn_fill_hash_table(tenon_call *call, const tn_sequence &s, tn_key_summary *summary,
                                tn_hash_table table) {
  const auto processors = static_cast<unsigned>(call->device->multiprocessors);
  TENON_TRY(tn_launch_dependent(call, sample_and_clear, {processors, THREADS}, s, table, summary));
  return tn_launch_dependent(
      call, insert_keys,
      {tn_persistent_blocks(call, s.count, THREADS * TN_KEYS_IN_FLIGHT, 1), THREADS}, s, table,
      summary);
}

tenon_status tn_write_hash_table(tenon_call *call, const tn_sequence &s, tn_key_summary *summary,
                                 tn_hash_table table, int64_t distinct) {
  uint64_t *keys;
  uint32_t *slots;
  TENON_TRY(tn_scratch_array(call, distinct, &keys));
  TENON_TRY(tn_scratch_array(call, distinct, &slots));
  const auto blocks_for = [](int64_t count) {
    return static_cast<unsigned>(tn_ceil_div(count, THREADS));
  };
  TENON_TRY(tn_launch_dependent(call, list_keys, {blocks_for(table.size + INT64_C(1)), THREADS},
                                table, summary, keys, slots));
  tn_sequence sorted = {s.format, keys, distinct, 1, keys, nullptr};
  TENON_TRY(sort_keys(call, &sorted, summary));
  TENON_TRY(tn_launch_dependent(call, rank_slots, {blocks_for(distinct), THREADS}, sorted, table,
                                slots,
                                static_cast<uint64_t *>(call->outputs[TN_UNIQUE_VALUES]->data),
                                tn_unique_output(call, TN_UNIQUE_COUNTS)));
  if (!table.slot_of_item) return TENON_OK;
  return tn_launch_dependent(call, look_up_ranks, {blocks_for(s.count / 4), THREADS}, table,
                             s.count, tn_unique_output(call, TN_UNIQUE_INVERSE));
}

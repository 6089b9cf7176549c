// What unique's CUDA methods share.
//
// The host may wait only once, for the result's length, so the GPU chooses the method itself. It
// finds the keys' min and max, and the kernels of the method that it does not choose return at
// once.
#ifndef TENON_OPS_UNIQUE_UNIQUE_CUH_
#define TENON_OPS_UNIQUE_UNIQUE_CUH_

#include "ops/common/dependent_launch.cuh"
#include "ops/unique/unique.h"

// The items, and the order that they have been given.
struct tn_sequence {
  tn_key_format format;
  const void *items;
  int64_t count, width;
  const void *ordered;      // For elements, the items in that order.
  const uint32_t *order;    // The item at each position, or NULL if not needed or unchanged.
  bool are_slices = false;  // Or else elements, whose width is 1.

  __device__ int64_t item_at(int64_t position) const { return order ? order[position] : position; }
};

// A format whose width the compiler knows.
template <typename Bits>
struct tn_keys {
  tn_key_format format;

  __device__ explicit tn_keys(const tn_key_format &f)
      : format{sizeof(Bits), static_cast<Bits>(~Bits{0}), static_cast<Bits>(f.sign),
               static_cast<Bits>(f.infinity), sizeof(Bits) == 1 && f.is_bool} {}

  __device__ Bits key(Bits bits) const { return static_cast<Bits>(tn_key_of(&format, bits)); }
  __device__ Bits bits(Bits key) const { return static_cast<Bits>(tn_bits_of_key(&format, key)); }
  __device__ bool is_nan(Bits key) const { return tn_is_nan_key(&format, key); }
};

// Every key is low + (a number of `bits` bits << shift).
struct tn_key_range {
  uint64_t low;
  int16_t shift, bits;
  uint32_t bitmap_words;  // 0 if the keys are to be sorted.
};

constexpr int TN_DIGIT_BITS = 8, TN_DIGITS = 1 << TN_DIGIT_BITS,
              TN_MOST_PASSES = 64 / TN_DIGIT_BITS;

// What the host waits for.
struct tn_key_summary {
  int64_t runs;
  tn_key_range range;
  uint32_t hash_slots = 0;  // 0 unless the keys are in a hash table.
  uint32_t padding = 0;     // Written, so that initcheck lets the host read the whole.

  __host__ __device__ bool needs_no_sort() const { return range.bitmap_words || hash_slots; }
};

struct tn_radix_counts {
  unsigned long long tickets, finished_tiles, histograms[TN_MOST_PASSES][TN_DIGITS];

  // A key takes at most a pass for each of its bytes, and needs room for no more histograms.
  static constexpr size_t bytes_for(size_t key_size) {
    return sizeof(tn_radix_counts) - (TN_MOST_PASSES - key_size) * sizeof histograms[0];
  }

  // For a whole block.
  __device__ void clear(int key_size) {
    for (int i = threadIdx.x; i < key_size * TN_DIGITS; i += blockDim.x)
      histograms[i / TN_DIGITS][i % TN_DIGITS] = 0;
    if (threadIdx.x == 0) tickets = finished_tiles = 0;
  }
};

struct alignas(8) tn_bitmap_word {
  uint32_t bits;
  uint32_t rank;  // How many bits are set before this word.
};

struct tn_bitmap {
  tn_bitmap_word *words;
  int64_t capacity;
  uint32_t *bits_in_tile;  // Made when it is filled.
};

struct alignas(16) tn_hash_slot {
  unsigned long long key;
  uint32_t count, rank;
};

struct tn_hash_table {
  tn_hash_slot *slots;  // There is one more than `size`.
  uint32_t size;
  uint32_t *slot_of_item;  // Only for the inverse.
};

inline bool tn_suits_hashing(const tn_sequence &elements) {
  return elements.format.size == 8 && !elements.format.infinity && elements.count >= 1 << 21 &&
         elements.count <= UINT32_MAX;
}

// Item numbers in two halves, of which the high ones exist only from 2^32 items on.
struct tn_item_list {
  uint32_t *low, *high;

  __device__ void set(int64_t index, int64_t item) const {
    low[index] = static_cast<uint32_t>(item);
    if (high) high[index] = static_cast<uint32_t>(item >> 32);
  }

  __device__ int64_t get(int64_t index) const {
    return low[index] | (high ? int64_t{high[index]} << 32 : 0);
  }
};

struct tn_runs {
  tn_key_summary found;  // Without a min and max pass, only its number of runs.
  tn_item_list firsts;   // For slices: the item that starts each run.
};

// Ranking gives way to merging, and that to the radix sort, whose passes grow with a key's size.
constexpr int64_t TN_MOST_TO_RANK = 8192;
inline bool tn_suits_merging(const tn_sequence &elements) {
  return elements.count <= (elements.format.size == 8 ? 1 << 18 : 1 << 17);
}

// Finds the range of the elements. Clears the bitmap, if that has room for them, and the counts,
// unless NULL. A range that is too wide for the bitmap, and saves a sort no pass, is reported as
// that of the whole type.
tenon_status tn_min_max_of_keys(tenon_call *call, const tn_sequence &elements, tn_bitmap bitmap,
                                tn_radix_counts *counts, tn_key_summary *out);

// As many as could have a bit each in a prefix of 64.
__host__ __device__ inline int tn_measured_columns(const tn_sequence &slices) {
  return static_cast<int>(tn_min(slices.width, 64));
}

// Finds the range of each of those columns. A constant one has 0 bits.
tenon_status tn_min_max_of_columns(tenon_call *call, const tn_sequence &slices, tn_key_range *out);

// Each writes the elements in order to `sorted`, and unless `order` is NULL, where each came from.
// Where `sorted` is the elements themselves, they are spoilt and only the order is of use. If the
// sequence has an order, it must be `order`, and the last two take the elements to be in it. They
// do nothing if `summary` needs no sort, and merging can do without one.
tenon_status tn_sort_by_rank(tenon_call *call, tn_sequence *sequence, void *sorted,
                             uint32_t *order);
tenon_status tn_merge_sort(tenon_call *call, tn_sequence *sequence, void *sorted, uint32_t *order,
                           const tn_key_summary *summary);
tenon_status tn_radix_sort(tenon_call *call, tn_sequence *sequence, void *sorted, uint32_t *order,
                           const tn_key_summary *summary, tn_radix_counts *counts);

// Allocates `order`, and leaves the sequence in it.
tenon_status tn_sort_slices(tenon_call *call, tn_sequence *sequence, tn_temporary<uint32_t> *order);
// Sets a byte for each position: whether its slice starts a run.
tenon_status tn_mark_slices(tenon_call *call, const tn_sequence &sequence, uint8_t *starts_run);

// These come before and after the wait.
tenon_status tn_fill_bitmap(tenon_call *call, const tn_sequence &sequence, tn_key_summary *summary,
                            tn_bitmap *bitmap);
tenon_status tn_write_bitmap(tenon_call *call, const tn_sequence &sequence,
                             const tn_key_summary *summary, tn_bitmap bitmap);
tenon_status tn_fill_hash_table(tenon_call *call, const tn_sequence &sequence,
                                tn_key_summary *summary, tn_hash_table table);
tenon_status tn_write_hash_table(tenon_call *call, const tn_sequence &sequence,
                                 tn_key_summary *summary, tn_hash_table table, int64_t distinct);

// Reserves the outputs and writes a run to each place, unless `summary` is given and needs no
// sort. Then it waits. Slices are copied afterwards, once the length is resolved.
tenon_status tn_write_runs(tenon_call *call, const tn_sequence &sequence, tn_key_summary *summary,
                           tn_runs *out);
tenon_status tn_write_slices(tenon_call *call, const tn_sequence &sequence, const tn_runs &runs);

inline int64_t *tn_unique_output(const tenon_call *call, int index) {
  return static_cast<int64_t *>(tn_data_or_null(call->outputs[index]));
}

// Enough blocks to fill the GPU, for kernels that keep something in shared memory from tile to
// tile.
inline unsigned tn_persistent_blocks(const tenon_call *call, int64_t items, int64_t per_tile,
                                     int per_processor) {
  return static_cast<unsigned>(
      tn_min(tn_ceil_div(items, per_tile), call->device->multiprocessors * per_processor));
}

constexpr int TN_KEYS_IN_FLIGHT = 8;

// A thread's share of one tile. A key past the end repeats the last.
template <typename Bits>
struct tn_key_batch {
  Bits keys[TN_KEYS_IN_FLIGHT];
  int64_t first;
  int left;

  __device__ bool has(int i) const { return i * static_cast<int>(blockDim.x) < left; }
  __device__ int64_t index(int i) const { return first + i * blockDim.x; }
};

// Stops early once `visit` returns false.
template <typename Bits, typename Visit>
__device__ void tn_for_each_batch(const tn_key_format &format, const void *elements, int64_t count,
                                  Visit visit) {
  const tn_keys<Bits> keys(format);
  const int64_t tile = TN_KEYS_IN_FLIGHT * blockDim.x;
  tn_key_batch<Bits> batch;
  for (batch.first = blockIdx.x * tile + threadIdx.x; batch.first < count;
       batch.first += gridDim.x * tile) {
    batch.left = static_cast<int>(tn_min(count - batch.first, tile));
#pragma unroll
    for (int i = 0; i < TN_KEYS_IN_FLIGHT; i++) {
      batch.keys[i] = __ldg(static_cast<const Bits *>(elements) + batch.first +
                            min(i * static_cast<int>(blockDim.x), batch.left - 1));
    }
    // Only now, or a branch on the format would hold each load up until the one before had come.
    for (Bits &key : batch.keys) key = keys.key(key);
    if (!visit(batch)) return;
  }
}

#endif  // TENON_OPS_UNIQUE_UNIQUE_CUH_

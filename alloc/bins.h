// An arena's free blocks, in lists by size. Taking, splitting and merging take constant time.
#ifndef TENON_ALLOC_BINS_H_
#define TENON_ALLOC_BINS_H_

#include "alloc/pool.h"

// Four bins to each doubling, from one granule up.
enum { TN_BIN_COUNT = 192 };

typedef struct tn_bins {
  size_t bytes;
  // The latest block to be freed, set aside unmerged because its size is often wanted next.
  tn_block *recent;
  tn_block *spares;  // Structs for splits, linked by `next`.
  uint64_t occupied[TN_BIN_COUNT / 64];
  tn_block *lists[TN_BIN_COUNT];
} tn_bins;

// These two pass over `recent`.
tn_block *tn_bins_cut(tn_bins *bins, size_t size);
void tn_bins_merge(tn_bins *bins, tn_block *block);

static inline void tn_bins_file_recent(tn_bins *bins) {
  if (!bins->recent) return;
  bins->bytes -= bins->recent->size;
  tn_bins_merge(bins, bins->recent);
  bins->recent = NULL;
}

// Returns a block of exactly `size`, or NULL.
static inline tn_block *tn_bins_take(tn_bins *bins, size_t size) {
  tn_block *block = bins->recent;
  if (!block || block->size != size) {
    tn_bins_file_recent(bins);
    return tn_bins_cut(bins, size);
  }
  bins->recent = NULL;
  bins->bytes -= size;
  return block;
}

// Takes a block whose stamp is set.
static inline void tn_bins_put(tn_bins *bins, tn_block *block) {
  tn_bins_file_recent(bins);
  bins->recent = block;
  bins->bytes += block->size;
}

// Takes what a live block has beyond `size`. Returns false if there is no host memory for that.
bool tn_bins_put_tail(tn_bins *bins, tn_block *block, size_t size, uint64_t stamp);

// Moves the blocks stamped before `passed` into `pool`.
void tn_bins_flush(tn_bins *bins, uint64_t passed, tn_pool *pool);
// Merges blocks that touch without knowing it, having come from the pool separately.
void tn_bins_compact(tn_bins *bins);
void tn_bins_free_spares(tn_bins *bins);

#endif  // TENON_ALLOC_BINS_H_

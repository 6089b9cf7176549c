#include "alloc/bins.h"

// A bin holds a range of sizes. This many of its blocks are tried before a larger bin is.
enum { MOST_TRIES = 4 };

static inline unsigned bin_of(size_t size) {
  const unsigned doubling = 63 - (unsigned)__builtin_clzll(size);
  const unsigned bin = (doubling - __builtin_ctz(TN_GRANULE)) * 4 + (size >> (doubling - 2) & 3);
  return bin < TN_BIN_COUNT ? bin : TN_BIN_COUNT - 1;
}

static inline void link_block(tn_bins *bins, tn_block *block) {
  const unsigned bin = bin_of(block->size);
  block->state = TN_BLOCK_FREE;
  block->previous = NULL;
  block->next = bins->lists[bin];
  if (block->next) block->next->previous = block;
  bins->lists[bin] = block;
  bins->occupied[bin / 64] |= UINT64_C(1) << bin % 64;
  bins->bytes += block->size;
}

static inline void unlink_block(tn_bins *bins, const tn_block *block) {
  const unsigned bin = bin_of(block->size);
  *(block->previous ? &block->previous->next : &bins->lists[bin]) = block->next;
  if (block->next) block->next->previous = block->previous;
  if (!bins->lists[bin]) bins->occupied[bin / 64] &= ~(UINT64_C(1) << bin % 64);
  bins->bytes -= block->size;
}

// The first block of the first occupied bin from `bin` on.
static inline tn_block *first_from(const tn_bins *bins, unsigned bin) {
  uint64_t wanted = UINT64_MAX << bin % 64;
  for (unsigned word = bin / 64; word < TN_BIN_COUNT / 64; word++, wanted = UINT64_MAX) {
    const uint64_t found = bins->occupied[word] & wanted;
    if (found) return bins->lists[word * 64 + (unsigned)__builtin_ctzll(found)];
  }
  return NULL;
}

static inline tn_block *find(const tn_bins *bins, size_t size) {
  const unsigned bin = bin_of(size);
  tn_block *block = bins->lists[bin];
  for (int tries = 0; block && tries < MOST_TRIES; block = block->next, tries++) {
    if (block->size >= size) return block;
  }
  return first_from(bins, bin + 1);
}

static inline bool has_spare(tn_bins *bins) {
  return bins->spares || (bins->spares = tn_block_new());
}

// Needs a spare. Returns the part beyond `size`, which is in no bin.
static inline tn_block *split(tn_bins *bins, tn_block *block, size_t size) {
  tn_block *rest = bins->spares;
  bins->spares = rest->next;
  tn_block_split(block, size, rest);
  rest->left = block;
  rest->right = block->right;
  if (rest->right) rest->right->left = rest;
  block->right = rest;
  return rest;
}

tn_block *tn_bins_cut(tn_bins *bins, size_t size) {
  tn_block *block = find(bins, size);
  if (!block || (block->size > size && !has_spare(bins))) return NULL;
  unlink_block(bins, block);
  if (block->size > size) link_block(bins, split(bins, block, size));
  block->state = TN_BLOCK_LIVE;
  return block;
}

bool tn_bins_put_tail(tn_bins *bins, tn_block *block, size_t size, uint64_t stamp) {
  if (!has_spare(bins)) return false;
  tn_block *tail = split(bins, block, size);
  tail->stamp = stamp;
  tn_bins_merge(bins, tail);
  return true;
}

// Grows `block` over its right neighbour. Neither is in a bin.
static inline void absorb_right(tn_bins *bins, tn_block *block) {
  tn_block *right = block->right;
  block->size += right->size;
  if (right->stamp > block->stamp) block->stamp = right->stamp;
  block->right = right->right;
  if (block->right) block->right->left = block;
  right->next = bins->spares;
  bins->spares = right;
}

void tn_bins_merge(tn_bins *bins, tn_block *block) {
  if (block->right && block->right->state == TN_BLOCK_FREE) {
    unlink_block(bins, block->right);
    absorb_right(bins, block);
  }
  if (block->left && block->left->state == TN_BLOCK_FREE) {
    block = block->left;
    unlink_block(bins, block);
    absorb_right(bins, block);
  }
  link_block(bins, block);
}

void tn_bins_flush(tn_bins *bins, uint64_t passed, tn_pool *pool) {
  tn_bins_file_recent(bins);
  for (tn_block *block = first_from(bins, 0), *next; block; block = next) {
    next = block->next ? block->next : first_from(bins, bin_of(block->size) + 1);
    if (block->stamp >= passed) continue;
    unlink_block(bins, block);
    if (block->left) block->left->right = NULL;
    if (block->right) block->right->left = NULL;
    tn_pool_put(pool, block);
  }
}

void tn_bins_compact(tn_bins *bins) {
  tn_pool sorted = {0};
  tn_bins_flush(bins, UINT64_MAX, &sorted);
  while (sorted.root) {
    tn_block *block = sorted.root;
    tn_pool_remove(&sorted, block);
    link_block(bins, block);
  }
}

void tn_bins_free_spares(tn_bins *bins) {
  while (bins->spares) {
    tn_block *spare = bins->spares;
    bins->spares = spare->next;
    tn_free(spare);
  }
}

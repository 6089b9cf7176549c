#ifndef TENON_ALLOC_BLOCK_H_
#define TENON_ALLOC_BLOCK_H_

#include "runtime/device/allocator.h"

// Cached blocks are multiples of this, and aligned to it as cudaMalloc's are.
enum { TN_GRANULE = 256 };

typedef enum tn_block_state {
  TN_BLOCK_FREE,
  TN_BLOCK_LIVE,
  TN_BLOCK_RETIRING,  // Without references, but waiting for a stream.
} tn_block_state;

typedef struct tn_block tn_block;
struct tn_block {
  tenon_storage storage;  // First, so that the two convert. storage.data is the block's address.
  size_t size;
  // Blocks merge only within one driver allocation or address range.
  char *segment;
  size_t segment_size;
  tn_block_state state;

  tn_arena *arena;
  uint64_t use;    // While live: which use of the arena allocated it.
  uint64_t stamp;  // While free in an arena: when it was freed, or 0 if no work can be using it.
  // In an arena, its neighbours by address where they are known. In the pool, its subtrees.
  tn_block *left, *right;
  tn_block *previous, *next;  // In an arena's bin.
  size_t largest;             // In the pool: the largest size in its subtree.
};

static inline char *tn_block_start(const tn_block *block) { return block->storage.data; }
static inline char *tn_block_end(const tn_block *block) {
  return block->storage.data + block->size;
}

static inline size_t tn_round_up(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

static inline tn_block *tn_block_new(void) { return tn_calloc(1, sizeof(tn_block)); }

// Cuts `block` down to `size`, and makes `rest` the remainder. Leaves the links alone.
static inline void tn_block_split(tn_block *block, size_t size, tn_block *rest) {
  rest->storage.data = tn_block_start(block) + size;
  rest->size = block->size - size;
  rest->segment = block->segment;
  rest->segment_size = block->segment_size;
  rest->stamp = block->stamp;
  rest->state = TN_BLOCK_FREE;
  block->size = size;
}

#endif  // TENON_ALLOC_BLOCK_H_

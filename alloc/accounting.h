// Counting bytes without a counter that every thread writes.
//
// Each arena counts its own usage, and has an allowance. The allowances add up to no more than the
// heap's peak, so an arena within its allowance cannot be setting a new one. Only an arena that
// wants more takes the heap's lock.
#ifndef TENON_ALLOC_ACCOUNTING_H_
#define TENON_ALLOC_ACCOUNTING_H_

#include "alloc/state.h"
#include "tenon/memory.h"

// ---- These need the arena's lock. ----

static inline bool tn_within_allowance(const tn_arena *arena, size_t bytes, size_t size) {
  return arena->usage[TN_REQUESTED] + bytes <= arena->allowance[TN_REQUESTED] &&
         arena->usage[TN_LIVE] + size <= arena->allowance[TN_LIVE];
}

static inline bool tn_within_budget(const tn_arena *arena, size_t size) {
  return arena->request.live + size <= arena->budget;
}

static inline void tn_charge(tn_arena *arena, tn_block *block, size_t bytes, bool hit) {
  block->state = TN_BLOCK_LIVE;
  block->use = arena->use;
  arena->usage[TN_REQUESTED] += bytes;
  arena->usage[TN_LIVE] += block->size;
  arena->total[TN_REQUESTED] += bytes;
  arena->total[TN_LIVE] += block->size;
  *(hit ? &arena->hits : &arena->misses) += 1;
  arena->blocks_out++;
  arena->request.allocations++;
  arena->request.live += block->size;
  if (arena->request.live > arena->request.peak) arena->request.peak = arena->request.live;
}

static inline void tn_refund(tn_arena *arena, const tn_block *block, size_t bytes, size_t size) {
  arena->usage[TN_REQUESTED] -= bytes;
  arena->usage[TN_LIVE] -= size;
  if (block->use == arena->use) arena->request.live -= size;
}

static inline void tn_discharge(tn_arena *arena, const tn_block *block) {
  tn_refund(arena, block, block->storage.bytes, block->size);
}

// ---- These need the heap's lock, and not the arena's. ----

// Raises the allowance for one more block, and the peak if that is a new one.
void tn_grant_allowance(tn_arena *arena, size_t bytes, size_t size);
void tn_withdraw_allowance(tn_arena *arena);

typedef struct tn_heap_totals {
  tenon_memory_stats stats;
  size_t retiring_bytes;
} tn_heap_totals;

tn_heap_totals tn_count_heap(tn_heap *heap);

// ---- These need no lock. ----

// Claims `bytes` of the heap's limit before the driver is asked for them.
tenon_status tn_claim_reserve(tn_heap *heap, size_t bytes);
// Settles that claim, by whether the driver gave them.
tenon_status tn_settle_reserve(tn_heap *heap, size_t bytes, tenon_status allocated);
void tn_return_reserve(tn_heap *heap, size_t bytes);

#endif  // TENON_ALLOC_ACCOUNTING_H_

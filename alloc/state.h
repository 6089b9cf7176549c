// What heaps and arenas hold; alloc/allocator.h says what they are.
#ifndef TENON_ALLOC_STATE_H_
#define TENON_ALLOC_STATE_H_

#include <sched.h>

#include "alloc/bins.h"

// Bytes as they were asked for, and as the blocks that hold them.
enum { TN_REQUESTED, TN_LIVE, TN_MEASURES };

struct tn_arena {
  // Set while no other thread can be allocating from the arena.
  _Alignas(TN_CACHE_LINE) tn_heap *heap;
  tn_timeline *timeline;
  // The timeline's id, where stream order alone makes a freed block reusable; otherwise 0.
  uint64_t home;
  bool caching;
  size_t budget;
  tn_arena *next;
  // Changed under the heap's lock, by the thread that allocates.
  bool held;
  void *capture_stream;

  atomic_bool locked;  // Guards the rest.
  bool closed;
  uint64_t use;  // Counts the requests that have had the arena.
  struct {
    size_t live, peak;
    uint64_t allocations;
    unsigned recounts;
  } request;
  size_t usage[TN_MEASURES];
  size_t allowance[TN_MEASURES];  // See alloc/accounting.h.
  uint64_t total[TN_MEASURES];
  uint64_t hits, misses;
  size_t retiring_bytes;
  size_t blocks_out;  // Live or retiring.
  tn_bins bins;
};

typedef struct tn_backing tn_backing;

struct tn_heap {
  tn_heap_config config;
  atomic_size_t references;  // The runtime's; once closed, one for each block that is out.

  // Atomic, because direct blocks come and go without the lock.
  _Alignas(TN_CACHE_LINE) atomic_size_t reserved;
  atomic_size_t peak_reserved;
  _Atomic uint64_t total_reserved, driver_allocations, driver_frees;

  pthread_mutex_t lock;  // Guards the rest.
  tn_pool pool;
  const tn_backing *backing;  // Chosen on first need.
  struct tn_pages *pages;
  tn_arena *arenas;
  size_t peak[TN_MEASURES];
  size_t granted[TN_MEASURES];  // The sum of the arenas' allowances.
  uint64_t pages_moved;
};

// A mutex costs two locked instructions where this costs one, which is a quarter of the fast path.
static inline void tn_arena_lock(tn_arena *arena) {
  for (int spins = 0; atomic_exchange_explicit(&arena->locked, true, memory_order_acquire);
       spins++) {
    if (spins >= 64) sched_yield();
  }
}

static inline void tn_arena_unlock(tn_arena *arena) {
  atomic_store_explicit(&arena->locked, false, memory_order_release);
}

#endif  // TENON_ALLOC_STATE_H_

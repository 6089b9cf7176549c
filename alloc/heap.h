// Heaps and arenas; alloc/allocator.h says what they are.
#ifndef TENON_ALLOC_HEAP_H_
#define TENON_ALLOC_HEAP_H_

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

tenon_status tn_heap_create(const tn_heap_config *config, tn_heap **out);
void tn_heap_close(tn_heap *heap);
// For a closed heap, when one of its blocks has come back.
void tn_heap_release(tn_heap *heap);

tenon_status tn_arena_create(tn_heap *heap, tn_timeline *timeline, tn_arena **out);
void tn_arena_begin(tn_arena *arena, size_t budget, bool caching);
void tn_arena_end(tn_arena *arena);
void tn_arena_hold(tn_arena *arena, void *stream);
tn_arena_usage tn_arena_measure(tn_arena *arena);

typedef enum tn_effort {
  // These two leave a busy request its small working set.
  TN_USE_WHAT_IS_KNOWN,
  TN_POLL_STREAMS,
  TN_TAKE_EVERYTHING,
  TN_TAKE_EVERYTHING_DESPERATELY,  // See tn_timeline_poll.
} tn_effort;

// Moves into the pool whatever the arenas hold that has passed. Needs the heap's lock. Returns
// whether memory freed at or before `stamp` is still held up in one.
bool tn_heap_gather(tn_heap *heap, tn_effort effort, uint64_t stamp);

// Gives the driver all of the pool that can be given. Needs the heap's lock.
tenon_status tn_heap_trim(tn_heap *heap);

// The same, after gathering all that no queued work uses. Takes the lock itself.
tenon_status tn_heap_empty(tn_heap *heap);

#endif  // TENON_ALLOC_HEAP_H_

// The lives of heaps and arenas, and how memory gets from an arena back to the driver.
#include "alloc/heap.h"

#include "alloc/accounting.h"
#include "alloc/backing.h"

tenon_status tn_heap_create(const tn_heap_config *config, tn_heap **out) {
  tn_heap *heap = tn_calloc(1, sizeof *heap);
  if (!heap) return TENON_OUT_OF_MEMORY;
  heap->config = *config;
  atomic_init(&heap->references, 1);
  pthread_mutex_init(&heap->lock, NULL);
  *out = heap;
  return TENON_OK;
}

tenon_status tn_arena_create(tn_heap *heap, tn_timeline *timeline, tn_arena **out) {
  tn_arena *arena = tn_calloc(1, sizeof *arena);
  if (!arena) return TENON_OUT_OF_MEMORY;
  arena->heap = heap;
  arena->timeline = timeline;
  // The host writes pinned memory, and poison, at once and not in stream order.
  if (timeline && !heap->config.pinned && !heap->config.poison) arena->home = timeline->id;
  pthread_mutex_lock(&heap->lock);
  arena->next = heap->arenas;
  heap->arenas = arena;
  pthread_mutex_unlock(&heap->lock);
  *out = arena;
  return TENON_OK;
}

void tn_arena_begin(tn_arena *arena, size_t budget, bool caching) {
  arena->budget = budget ? budget : SIZE_MAX;
  arena->caching = caching && arena->heap->config.caching;
  tn_arena_lock(arena);
  arena->use++;
  memset(&arena->request, 0, sizeof arena->request);
  tn_arena_unlock(arena);
}

// Needs the heap's lock. Returns whether the arena still has free blocks.
static bool flush(tn_arena *arena, uint64_t passed) {
  tn_arena_lock(arena);
  if (arena->bins.bytes) tn_bins_flush(&arena->bins, passed, &arena->heap->pool);
  const bool holds_more = arena->bins.bytes > 0;
  tn_arena_unlock(arena);
  return holds_more;
}

// A closed arena's work has finished, and its timeline may be someone else's by now.
static uint64_t passed_for(const tn_arena *arena) {
  return arena->timeline && !arena->closed ? tn_timeline_passed(arena->timeline) : UINT64_MAX;
}

void tn_arena_end(tn_arena *arena) {
  tn_arena_lock(arena);
  const bool was_used = arena->request.allocations > 0 || arena->bins.bytes > 0;
  tn_arena_unlock(arena);
  if (!was_used && !arena->held) return;
  pthread_mutex_lock(&arena->heap->lock);
  arena->held = false;
  flush(arena, passed_for(arena));
  tn_withdraw_allowance(arena);
  pthread_mutex_unlock(&arena->heap->lock);
}

void tn_arena_hold(tn_arena *arena, void *stream) {
  pthread_mutex_lock(&arena->heap->lock);
  arena->held = true;
  arena->capture_stream = stream;
  pthread_mutex_unlock(&arena->heap->lock);
}

tn_arena_usage tn_arena_measure(tn_arena *arena) {
  tn_arena_lock(arena);
  const tn_arena_usage usage = {arena->request.live, arena->total[TN_LIVE]};
  tn_arena_unlock(arena);
  return usage;
}

// Busy requests that took each other's working sets would never get back onto the fast path.
static bool holds_working_set(tn_arena *arena) {
  enum { BUSY_ALLOCATIONS = 1024, LARGEST_WORKING_SET = 16 << 20 };
  tn_arena_lock(arena);
  const bool holds =
      arena->request.allocations >= BUSY_ALLOCATIONS && arena->bins.bytes <= LARGEST_WORKING_SET;
  tn_arena_unlock(arena);
  return holds;
}

bool tn_heap_gather(tn_heap *heap, tn_effort effort, uint64_t stamp) {
  bool held_up = false;
  for (tn_arena *arena = heap->arenas; arena; arena = arena->next) {
    if (arena->held) continue;
    uint64_t passed = passed_for(arena);
    if (effort < TN_TAKE_EVERYTHING && passed != UINT64_MAX && holds_working_set(arena)) continue;
    if (!flush(arena, passed) || passed == UINT64_MAX) continue;
    if (effort != TN_USE_WHAT_IS_KNOWN) {
      passed = tn_timeline_poll(arena->timeline, effort == TN_TAKE_EVERYTHING_DESPERATELY);
      if (!flush(arena, passed)) continue;
    }
    held_up |= passed <= stamp;
  }
  return held_up;
}

tenon_status tn_heap_trim(tn_heap *heap) {
  return heap->backing ? heap->backing->trim(heap) : TENON_OK;
}

tenon_status tn_heap_empty(tn_heap *heap) {
  tn_collect_all_timelines(false);
  pthread_mutex_lock(&heap->lock);
  tn_heap_gather(heap, TN_TAKE_EVERYTHING, 0);
  const tenon_status status = tn_heap_trim(heap);
  pthread_mutex_unlock(&heap->lock);
  return status;
}

static void destroy(tn_heap *heap) {
  if (heap->backing && heap->backing->destroy) heap->backing->destroy(heap);
  while (heap->pool.root) {  // Only what the driver would not take back.
    tn_block *block = heap->pool.root;
    tn_pool_remove(&heap->pool, block);
    tn_free(block);
  }
  while (heap->arenas) {
    tn_arena *arena = heap->arenas;
    heap->arenas = arena->next;
    tn_bins_free_spares(&arena->bins);
    tn_free(arena);
  }
  pthread_mutex_destroy(&heap->lock);
  tn_free(heap);
}

void tn_heap_release(tn_heap *heap) {
  tn_saved_message message;
  tn_save_message(&message);
  pthread_mutex_lock(&heap->lock);
  tn_heap_gather(heap, TN_USE_WHAT_IS_KNOWN, 0);
  if (tn_heap_trim(heap) != TENON_OK) (void)tn_heap_trim(heap);
  pthread_mutex_unlock(&heap->lock);
  // jemalloc gives memory back only while it is in use, which it may never be again.
  if (heap->config.device.type == TENON_DEVICE_CPU) tn_limit_kept_host_memory(0);
  if (atomic_fetch_sub(&heap->references, 1) == 1) destroy(heap);
  tn_restore_message(&message);
}

void tn_heap_close(tn_heap *heap) {
  pthread_mutex_lock(&heap->lock);
  for (tn_arena *arena = heap->arenas; arena; arena = arena->next) {
    tn_arena_lock(arena);
    arena->closed = true;
    atomic_fetch_add(&heap->references, arena->blocks_out);
    tn_arena_unlock(arena);
  }
  pthread_mutex_unlock(&heap->lock);
  tn_heap_release(heap);
}

// Each source is tried before a dearer one: the pool, other arenas, the driver, and last of all
// waiting for streams.
#include "alloc/refill.h"

#include "alloc/accounting.h"
#include "alloc/backing.h"
#include "runtime/base/clock.h"
#include "runtime/tensor/geometry.h"

// All streams are polled in turn, so a slow one holds up nothing that another could give. A stream
// that is stuck must not hang the caller, so the polls are bounded, to about ten seconds.
enum { POLL_INTERVAL_NS = 100 * 1000, MOST_POLLS = 60 * 1000 };

// A block this large is placed only once the pool is as whole as it can be made without polling.
enum { LARGE_BLOCK = 2 << 20 };

typedef struct refill {
  tn_arena *arena;
  size_t bytes, size;
  tn_block *block;
  bool went_to_driver;
} refill;

// The functions from here to `find_cached` need the heap's lock.

static void charge(refill *task) {
  tn_grant_allowance(task->arena, task->bytes, task->size);
  tn_arena_lock(task->arena);
  tn_charge(task->arena, task->block, task->bytes, !task->went_to_driver);
  tn_arena_unlock(task->arena);
}

static bool take_from_arena(refill *task, bool compact) {
  tn_bins *bins = &task->arena->bins;
  tn_arena_lock(task->arena);
  if (compact && bins->bytes >= task->size) tn_bins_compact(bins);
  task->block = tn_bins_take(bins, task->size);
  tn_arena_unlock(task->arena);
  return task->block;
}

static bool take_from_pool(refill *task) {
  tn_pool *pool = &task->arena->heap->pool;
  tn_block *block = tn_pool_first_fit(pool, task->size), *rest = NULL;
  if (!block || (block->size > task->size && !(rest = tn_block_new()))) return false;
  tn_pool_remove(pool, block);
  if (rest) {
    tn_block_split(block, task->size, rest);
    tn_pool_put(pool, rest);
  }
  task->block = block;
  return true;
}

static tenon_status take_from_driver(refill *task) {
  tn_heap *heap = task->arena->heap;
  if (!heap->backing) {
    TENON_TRY(tn_pages_create(heap));
    heap->backing = heap->pages ? &tn_page_backing : &tn_segment_backing;
  }
  if (tn_pool_first_fit(&heap->pool, task->size)) return TENON_OUT_OF_MEMORY;  // Of the host's.
  task->went_to_driver = true;
  tenon_status status = heap->backing->grow(heap, task->size);
  if (status == TENON_OUT_OF_MEMORY && !heap->pages && heap->pool.bytes) {
    TENON_TRY(tn_heap_trim(heap));  // Free segments may each be too small, yet add up to enough.
    status = heap->backing->grow(heap, task->size);
  }
  TENON_TRY(status);
  return take_from_pool(task) ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static bool take_from_other_arenas(refill *task, tn_effort effort) {
  tn_heap_gather(task->arena->heap, effort, 0);
  return take_from_pool(task);
}

static tenon_status find_cached(refill *task) {
  tn_heap *heap = task->arena->heap;
  tenon_status status = TENON_OK;
  pthread_mutex_lock(&heap->lock);
  const bool is_small = task->size < LARGE_BLOCK;
  if (!take_from_arena(task, false) && !(is_small && take_from_pool(task)) &&
      !take_from_other_arenas(task, TN_USE_WHAT_IS_KNOWN) && !take_from_arena(task, true)) {
    pthread_mutex_unlock(&heap->lock);
    tn_collect_all_timelines(false);
    pthread_mutex_lock(&heap->lock);
    if (!take_from_other_arenas(task, TN_POLL_STREAMS) && !take_from_arena(task, false)) {
      status = take_from_driver(task);
    }
  }
  if (status == TENON_OK) charge(task);
  pthread_mutex_unlock(&heap->lock);
  return status;
}

static tenon_status find_direct(refill *task) {
  tn_arena *arena = task->arena;
  tn_heap *heap = arena->heap;
  task->went_to_driver = true;
  tenon_status status = tn_segment_allocate(heap, task->size, &task->block);
  if (status == TENON_OUT_OF_MEMORY) {
    status = tn_heap_empty(heap);
    if (status == TENON_OK) status = tn_segment_allocate(heap, task->size, &task->block);
  }
  TENON_TRY(status);

  tn_arena_lock(arena);
  const bool allowed = tn_within_allowance(arena, task->bytes, task->size);
  if (allowed) tn_charge(arena, task->block, task->bytes, false);
  tn_arena_unlock(arena);
  if (allowed) return TENON_OK;
  pthread_mutex_lock(&heap->lock);
  charge(task);
  pthread_mutex_unlock(&heap->lock);
  return TENON_OK;
}

static tn_heap_totals count(tn_heap *heap) {
  pthread_mutex_lock(&heap->lock);
  const tn_heap_totals totals = tn_count_heap(heap);
  pthread_mutex_unlock(&heap->lock);
  return totals;
}

// Whether memory that was freed by `stamp` is still waiting for a stream.
static bool more_is_coming(tn_heap *heap, uint64_t stamp) {
  const bool deferred = tn_collect_all_timelines(true) <= stamp && count(heap).retiring_bytes > 0;
  pthread_mutex_lock(&heap->lock);
  const bool cached = tn_heap_gather(heap, TN_TAKE_EVERYTHING_DESPERATELY, stamp);
  pthread_mutex_unlock(&heap->lock);
  return deferred || cached;
}

static tenon_status find_or_wait(refill *task, tenon_status (*find)(refill *)) {
  tn_heap *heap = task->arena->heap;
  const uint64_t stamp = tn_stamp();
  const size_t reserved_before = atomic_load(&heap->reserved);
  tenon_status status = find(task);
  bool waiting = true;
  for (int polls = 0; status == TENON_OUT_OF_MEMORY && waiting && polls < MOST_POLLS; polls++) {
    if (count(heap).stats.live.current + task->size > heap->config.limit) break;
    waiting = more_is_coming(heap, stamp);
    status = find(task);
    if (status != TENON_OK && waiting) tn_sleep(POLL_INTERVAL_NS);
  }
  if (status != TENON_OK && atomic_load(&heap->reserved) > reserved_before) {
    // What a failed attempt gathered may be all that the GPU's other users had left.
    tn_saved_message message;
    tn_save_message(&message);
    pthread_mutex_lock(&heap->lock);
    (void)tn_heap_trim(heap);
    pthread_mutex_unlock(&heap->lock);
    tn_restore_message(&message);
  }
  return status;
}

// Adds the heap's figures to the message, which so far gives the reason.
static tenon_status explain_shortage(tn_heap *heap, size_t bytes) {
  tn_saved_message reason;
  tn_save_message(&reason);
  const tenon_memory_stats stats = count(heap).stats;
  const size_t reserved = stats.reserved.current, live = stats.live.current;
  size_t free_bytes = heap->config.limit - reserved, available = SIZE_MAX;
  if (!heap->config.pinned &&
      TN_DRIVER_CALL(heap->config.target, memory->available(&available)) == TENON_OK &&
      available < free_bytes) {
    free_bytes = available;
  }
  return TENON_FAIL(TENON_OUT_OF_MEMORY,
                    "out of %smemory on %s: requested %zu bytes, with %zu live, %zu cached and %zu "
                    "free; %s",
                    heap->config.pinned ? "pinned " : "",
                    tn_format_device(heap->config.device).text, bytes, live,
                    reserved > live ? reserved - live : 0, free_bytes, reason.text);
}

static tenon_status check_limits(tn_arena *arena, size_t size) {
  tn_arena_lock(arena);
  const bool within_budget = tn_within_budget(arena, size);
  const size_t held = arena->request.live;
  tn_arena_unlock(arena);
  if (!within_budget) {
    return TENON_FAIL(TENON_OUT_OF_MEMORY, "the request holds %zu of its budget of %zu bytes", held,
                      arena->budget);
  }
  if (size <= arena->heap->config.limit) return TENON_OK;
  return TENON_FAIL(TENON_OUT_OF_MEMORY, "over the limit of %zu bytes", arena->heap->config.limit);
}

tenon_status tn_refill(tn_arena *arena, size_t bytes, size_t size, bool direct, tn_block **out) {
  refill task = {.arena = arena, .bytes = bytes, .size = size};
  tenon_status status = check_limits(arena, size);
  if (status == TENON_OK) status = find_or_wait(&task, direct ? find_direct : find_cached);
  *out = task.block;
  return status == TENON_OUT_OF_MEMORY ? explain_shortage(arena->heap, bytes) : status;
}

// Handing blocks out and taking them back.
#include "alloc/allocator.h"

#include "alloc/accounting.h"
#include "alloc/backing.h"
#include "alloc/bypass.h"
#include "alloc/refill.h"

static void note_retirement(tenon_storage *storage) {
  tn_block *block = (tn_block *)storage;
  tn_arena *arena = block->arena;
  tn_arena_lock(arena);
  tn_discharge(arena, block);
  block->state = TN_BLOCK_RETIRING;
  arena->retiring_bytes += block->size;
  tn_arena_unlock(arena);
}

// After the unlock, a heap that is still open may be closed and freed by another thread.
static inline void take_back(tn_block *block, bool into_bins) {
  tn_arena *arena = block->arena;
  tn_heap *heap = arena->heap;
  tn_arena_lock(arena);
  if (block->state == TN_BLOCK_LIVE) {
    tn_discharge(arena, block);
  } else {
    arena->retiring_bytes -= block->size;
  }
  arena->blocks_out--;
  if (into_bins) {
    block->stamp = arena->home ? tn_stamp() : 0;
    tn_bins_put(&arena->bins, block);
  }
  const bool closed = arena->closed;
  tn_arena_unlock(arena);
  if (closed) tn_heap_release(heap);
}

// No work is using the block, and its request may be gone, so a stream is made for the purpose.
static void poison_freed(const tn_block *block) {
  const tn_heap_config *config = &block->arena->heap->config;
  const tn_target target = config->target;
  if (config->pinned || !target.driver->streams) {
    memset(tn_block_start(block), TENON_POISON_FREED, block->size);
    return;
  }
  void *stream = NULL;
  tn_saved_message message;
  tn_save_message(&message);
  if (TN_DRIVER_MAKE(target, streams->create(&tn_made), &stream) != TENON_OK) {
    tn_restore_message(&message);
    return;
  }
  TN_DRIVER_RELEASE(target,
                    memory->fill(tn_block_start(block), TENON_POISON_FREED, block->size, stream));
  TN_DRIVER_RELEASE(target, streams->wait(stream));
  TN_DRIVER_RELEASE(target, streams->destroy(stream));
}

static tenon_status poison_fresh(const tn_arena *arena, const tn_block *block) {
  const tn_heap_config *config = &arena->heap->config;
  if (config->pinned || !arena->timeline) {
    memset(tn_block_start(block), TENON_POISON_FRESH, block->size);
    return TENON_OK;
  }
  void *stream = arena->held ? arena->capture_stream : arena->timeline->stream;
  return TN_DRIVER_CALL(
      config->target, memory->fill(tn_block_start(block), TENON_POISON_FRESH, block->size, stream));
}

static void free_cached(tenon_storage *storage) {
  tn_block *block = (tn_block *)storage;
  if (block->arena->heap->config.poison) poison_freed(block);
  take_back(block, true);
}

static void free_direct(tenon_storage *storage) {
  tn_block *block = (tn_block *)storage;
  if (block->arena->heap->config.poison) poison_freed(block);
  tn_segment_free(block->arena->heap, block);
  take_back(block, false);
  tn_free(block);
}

static inline tn_block *take_cached(tn_arena *arena, size_t bytes, size_t size) {
  tn_block *block = NULL;
  tn_arena_lock(arena);
  if (tn_within_budget(arena, size) && tn_within_allowance(arena, bytes, size)) {
    block = tn_bins_take(&arena->bins, size);
    if (block) tn_charge(arena, block, bytes, true);
  }
  tn_arena_unlock(arena);
  return block;
}

static tenon_status allocate(tn_arena *arena, size_t bytes, tenon_storage **out) {
  // The CPU's cache is jemalloc itself.
  const bool direct = !arena->timeline || !tn_arena_is_caching(arena);
  if (direct && arena->held && !tn_arena_is_caching(arena)) {
    return TENON_FAIL(TENON_INVALID_STATE, "an uncached allocation cannot be captured in a graph");
  }
  const size_t size = direct ? bytes : tn_round_up(bytes ? bytes : 1, TN_GRANULE);
  tn_block *block = direct ? NULL : take_cached(arena, bytes, size);
  if (!block) TENON_TRY(tn_refill(arena, bytes, size, direct, &block));

  tenon_storage *storage = &block->storage;
  block->arena = arena;
  tn_storage_init(storage, bytes, direct ? 0 : arena->home);
  storage->destroy = direct ? free_direct : free_cached;
  storage->on_retire = note_retirement;
  storage->pinned = arena->heap->config.pinned;
  if (arena->timeline) tn_timeline_note_use(arena->timeline, storage);

  const tenon_status status = arena->heap->config.poison ? poison_fresh(arena, block) : TENON_OK;
  if (status == TENON_OK) {
    *out = storage;
  } else {
    tn_storage_release(storage);
  }
  return status;
}

static bool shrink(tenon_storage *storage, size_t bytes) {
  if (bytes == storage->bytes) return true;
  if (storage->destroy != free_cached) return false;
  tn_block *block = (tn_block *)storage;
  tn_arena *arena = block->arena;
  const size_t size = tn_round_up(bytes ? bytes : 1, TN_GRANULE), freed = block->size - size;
  tn_arena_lock(arena);
  const bool shrunk = freed == 0 || tn_bins_put_tail(&arena->bins, block, size, tn_stamp());
  if (shrunk) {
    tn_refund(arena, block, storage->bytes - bytes, freed);
    storage->bytes = bytes;
  }
  tn_arena_unlock(arena);
  return shrunk;
}

const tn_allocator tn_caching_allocator = {
    .create_heap = tn_heap_create,
    .close_heap = tn_heap_close,
    .create_arena = tn_arena_create,
    .begin = tn_arena_begin,
    .end = tn_arena_end,
    .hold = tn_arena_hold,
    .usage = tn_arena_measure,
    .allocate = allocate,
    .shrink = shrink,
};

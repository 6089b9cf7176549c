// Backing by plain driver allocations: for pinned memory, and for GPUs without virtual memory.
// A segment returns to the driver only when all of it is free.
#include "alloc/accounting.h"
#include "alloc/backing.h"

enum { SEGMENT_UNIT = 2 << 20 };

static bool is_on_cpu(const tn_heap *heap) { return heap->config.device.type == TENON_DEVICE_CPU; }

tenon_status tn_segment_allocate(tn_heap *heap, size_t size, tn_block **out) {
  tn_block *block = tn_block_new();
  if (!block) return TENON_OUT_OF_MEMORY;
  void *memory = NULL;
  tenon_status status = tn_claim_reserve(heap, size);
  if (status == TENON_OK) {
    status = tn_settle_reserve(
        heap, size,
        TN_DRIVER_CALL(heap->config.target,
                       memory->allocate(size ? size : 1, heap->config.pinned, &memory)));
  }
  if (status != TENON_OK) {
    tn_free(block);
    return status;
  }
  // The CPU's cache is jemalloc's, and counts against the limit too.
  if (is_on_cpu(heap)) tn_limit_kept_host_memory(heap->config.limit - atomic_load(&heap->reserved));
  block->storage.data = block->segment = memory;
  block->size = block->segment_size = size;
  *out = block;
  return TENON_OK;
}

void tn_segment_free(tn_heap *heap, const tn_block *block) {
  TN_DRIVER_RELEASE(heap->config.target, memory->free(block->segment, heap->config.pinned));
  tn_return_reserve(heap, block->segment_size);
  if (is_on_cpu(heap)) tn_note_host_memory_freed(block->segment_size);
}

static tenon_status grow(tn_heap *heap, size_t size) {
  const size_t rounded = tn_round_up(size, SEGMENT_UNIT);
  const bool has_room = rounded <= heap->config.limit - atomic_load(&heap->reserved);
  tn_block *block;
  TENON_TRY(tn_segment_allocate(heap, has_room ? rounded : size, &block));
  tn_pool_put(&heap->pool, block);
  return TENON_OK;
}

static tenon_status trim(tn_heap *heap) {
  tn_block *block = tn_pool_last_below(&heap->pool, UINTPTR_MAX);
  while (block) {
    tn_block *lower = tn_pool_last_below(&heap->pool, (uintptr_t)tn_block_start(block));
    if (block->size == block->segment_size) {
      tn_pool_remove(&heap->pool, block);
      tn_segment_free(heap, block);
      tn_free(block);
    }
    block = lower;
  }
  return TENON_OK;
}

const tn_backing tn_segment_backing = {.grow = grow, .trim = trim};

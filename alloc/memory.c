// The statistics and the trim of tenon/memory.h.
#include "alloc/accounting.h"
#include "alloc/heap.h"
#include "runtime/base/settings.h"
#include "runtime/request/request.h"

tenon_status tenon_runtime_memory_stats(tenon_runtime *runtime, tenon_device id,
                                        tenon_memory_kind kind, tenon_memory_stats *stats) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(stats);
  TENON_REQUIRE(kind == TENON_MEMORY_DEVICE || kind == TENON_MEMORY_HOST,
                "%s: %d is not a tenon_memory_kind", __func__, kind);
  tn_device *device;
  TENON_TRY(tn_runtime_find_device(runtime, id, &device));
  tn_heap *heap =
      kind == TENON_MEMORY_HOST && device->pinned_heap ? device->pinned_heap : device->heap;
  pthread_mutex_lock(&heap->lock);
  const tenon_memory_stats known = tn_count_heap(heap).stats;
  pthread_mutex_unlock(&heap->lock);
  return tn_write_struct("tenon_memory_stats", &known, sizeof known, stats);
}

tenon_status tenon_request_memory_stats(const tenon_request *request, tenon_request_stats *stats) {
  TENON_TRY(tn_check_request(__func__, request));
  TN_REQUIRE_NON_NULL(stats);
  tn_arena *arena = request->arena;
  tn_arena_lock(arena);
  const tenon_request_stats known = {.live_bytes = arena->request.live,
                                     .peak_bytes = arena->request.peak,
                                     .allocations = arena->request.allocations,
                                     .fills = (uint64_t)request->fill_count};
  tn_arena_unlock(arena);
  return tn_write_struct("tenon_request_stats", &known, sizeof known, stats);
}

tenon_status tenon_runtime_trim_memory(tenon_runtime *runtime) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  for (const tn_device *device = runtime->devices;
       device < runtime->devices + runtime->device_count; device++) {
    TENON_TRY(tn_heap_empty(device->heap));
    if (device->pinned_heap) TENON_TRY(tn_heap_empty(device->pinned_heap));
  }
  tn_trim_host_memory();
  return TENON_OK;
}

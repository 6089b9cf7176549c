// What the runtime needs of an allocator. alloc/ implements it, and tenon.c plugs it in.
//
// A heap is one kind of memory of one device. An arena is one pooled request's way into a heap.
#ifndef TENON_RUNTIME_DEVICE_ALLOCATOR_H_
#define TENON_RUNTIME_DEVICE_ALLOCATOR_H_

#include "runtime/device/timeline.h"

typedef struct tn_heap tn_heap;
typedef struct tn_arena tn_arena;

typedef struct tn_heap_config {
  tn_target target;
  tenon_device device;
  size_t limit;  // The embedder's cap, or else all the memory there is.
  bool pinned;
  bool caching;
  bool poison;
} tn_heap_config;

typedef struct tn_arena_usage {
  uint64_t live;       // Of this use.
  uint64_t allocated;  // Only ever grows.
} tn_arena_usage;

typedef struct tn_allocator {
  tenon_status (*create_heap)(const tn_heap_config *config, tn_heap **out);
  // Called once its arenas' timelines are done. The heap goes when its last storage does.
  void (*close_heap)(tn_heap *heap);
  // The heap owns the arena. `timeline` is NULL on the CPU.
  tenon_status (*create_arena)(tn_heap *heap, tn_timeline *timeline, tn_arena **out);
  // These bracket one request's use of the arena.
  void (*begin)(tn_arena *arena, size_t budget, bool caching);
  void (*end)(tn_arena *arena);
  // From now until `end` the arena belongs to a graph that is captured on `stream`: its free blocks
  // stay in it, and it refuses to bypass the cache.
  void (*hold)(tn_arena *arena, void *stream);
  tn_arena_usage (*usage)(tn_arena *arena);
  // The storage comes back already known to be in use on the arena's timeline.
  tenon_status (*allocate)(tn_arena *arena, size_t bytes, tenon_storage **out);
  // Frees all but the first `bytes` of storage that only its own request has used. Returns false
  // where it cannot.
  bool (*shrink)(tenon_storage *storage, size_t bytes);
} tn_allocator;

#endif  // TENON_RUNTIME_DEVICE_ALLOCATOR_H_

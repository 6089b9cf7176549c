// The lives of heaps and arenas.
#ifndef TENON_ALLOC_HEAP_H_
#define TENON_ALLOC_HEAP_H_

#include "alloc/state.h"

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

// The stream-aware caching allocator. Its words:
//
//   block    A range of addresses. A live one is a tensor's storage.
//   arena    The blocks of one pooled request. Its free blocks may still be in use on its stream,
//            so only that request takes them, under a lock that nobody else normally wants.
//   pool     The free blocks that no stream is using. Anyone may take them.
//   backing  Where the pool gets memory: movable pages of one address range, or else segments.
//   heap     A pool, its backing and its arenas: one kind of memory of one device.
//   direct   A block that bypasses all this, and is a driver allocation of its own.
//
// A block goes from the pool to an arena, is used and reused there, and returns once the arena's
// timeline has passed its last free: when the request ends, or when the pool runs short. So no
// stream hoards memory, and the heap grows only when what is free is all still in flight, or the
// small working set of a busy request.
//
// Locks are taken in the order heap, then timeline or arena.
#ifndef TENON_ALLOC_ALLOCATOR_H_
#define TENON_ALLOC_ALLOCATOR_H_

#include "runtime/device/allocator.h"

extern const tn_allocator tn_caching_allocator;

#endif  // TENON_ALLOC_ALLOCATOR_H_

// All of Tenon's host memory. It comes from a private jemalloc, so the host's malloc is untouched.
#ifndef TENON_RUNTIME_BASE_HOST_MEMORY_H_
#define TENON_RUNTIME_BASE_HOST_MEMORY_H_

#include <stdbool.h>
#include <stddef.h>

enum { TN_CACHE_LINE = 64 };

// Each returns NULL and sets the error message when there is no memory.
void *tn_malloc(size_t bytes);
void *tn_malloc_aligned(size_t bytes);       // To a cache line.
void *tn_calloc(size_t count, size_t size);  // Zeroed, and aligned to a cache line.
void tn_free(void *memory);

// Gives freed memory back to the system now, and not over the next ten seconds of use.
void tn_trim_host_memory(void);

// jemalloc keeps freed memory for reuse. The first counts a tensor's, and the second trims unless
// what is kept is within a few MiB of `most_bytes`.
void tn_note_host_memory_freed(size_t bytes);
void tn_limit_kept_host_memory(size_t most_bytes);

// Lets a test see every allocation and free, and refuse an allocation by returning false. Set it
// only while no other thread is in Tenon.
typedef struct tn_host_memory_observer {
  bool (*allow_allocation)(void);
  void (*freed)(void);
} tn_host_memory_observer;

void tn_observe_host_memory(const tn_host_memory_observer *observer);

#endif  // TENON_RUNTIME_BASE_HOST_MEMORY_H_

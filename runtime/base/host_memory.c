#include "runtime/base/host_memory.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tenon/status.h"

// The sanitizers cannot see into jemalloc.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ALLOCATOR(function) function

void tn_trim_host_memory(void) {}
static size_t count_kept_bytes(void) { return 0; }
#else
#include <jemalloc/jemalloc.h>
#define ALLOCATOR(function) tn_je_##function

// By default jemalloc unmaps 8 MiB and more at once, and each such tensor would fault in afresh. It
// would also give threads arenas of their own. Each of those keeps what its thread freed, and
// jemalloc 5.3.0 crashes if there is no memory to make one.
const char *tn_je_malloc_conf = "oversize_threshold:0,narenas:1";

// jemalloc 5.3.0 makes its first arena before it applies that setting.
__attribute__((constructor)) static void configure_first_arena(void) {
  size_t never = SIZE_MAX;
  tn_je_mallctl("arena.0.oversize_threshold", NULL, NULL, &never, sizeof never);
}

void tn_trim_host_memory(void) { tn_je_mallctl("arena.0.purge", NULL, NULL, NULL, 0); }

static size_t count_kept_bytes(void) {
  uint64_t refresh = 1;
  size_t pages = 0, size = sizeof pages;
  tn_je_mallctl("epoch", NULL, NULL, &refresh, sizeof refresh);
  if (tn_je_mallctl("stats.arenas.0.pdirty", &pages, &size, NULL, 0) != 0) return SIZE_MAX;
  return pages * (size_t)getpagesize();
}
#endif

// No less than what jemalloc keeps of freed tensors. Asking it takes microseconds, so that is done
// only when this is well over.
static atomic_size_t kept_at_most;
enum { SLACK = 4 << 20 };

void tn_note_host_memory_freed(size_t bytes) {
  atomic_fetch_add_explicit(&kept_at_most, bytes, memory_order_relaxed);
}

void tn_limit_kept_host_memory(size_t most_bytes) {
  if (atomic_load_explicit(&kept_at_most, memory_order_relaxed) <= most_bytes + SLACK) return;
  atomic_store(&kept_at_most, 0);
  const size_t kept = count_kept_bytes();
  if (kept > most_bytes) {
    tn_trim_host_memory();
  } else {
    tn_note_host_memory_freed(kept);
  }
}

static const tn_host_memory_observer *current_observer;

void tn_observe_host_memory(const tn_host_memory_observer *observer) {
  current_observer = observer;
}

static void *allocate(size_t bytes, bool aligned) {
  void *memory = NULL;
  if (!current_observer || current_observer->allow_allocation()) {
    const size_t size = bytes ? bytes : 1;
    if (!aligned) {
      memory = ALLOCATOR(malloc)(size);
    } else if (ALLOCATOR(posix_memalign)(&memory, TN_CACHE_LINE, size) != 0) {
      memory = NULL;
    }
    if (!memory && current_observer) current_observer->freed();
  }
  if (!memory) tenon_set_error_message("out of host memory for %zu bytes", bytes);
  return memory;
}

void *tn_malloc(size_t bytes) { return allocate(bytes, false); }

void *tn_malloc_aligned(size_t bytes) { return allocate(bytes, true); }

void *tn_calloc(size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) bytes = SIZE_MAX;
  void *memory = allocate(bytes, true);
  return memory ? memset(memory, 0, bytes) : NULL;
}

void tn_free(void *memory) {
  if (memory && current_observer) current_observer->freed();
  ALLOCATOR(free)(memory);
}

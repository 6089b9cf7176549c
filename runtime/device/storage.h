// Counted storage. It carries the deleter chosen when it was made, and knows which streams used it.
#ifndef TENON_RUNTIME_DEVICE_STORAGE_H_
#define TENON_RUNTIME_DEVICE_STORAGE_H_

#include <stdatomic.h>

#include "tenon/tensor.h"

struct tenon_storage {
  atomic_size_t references;
  char *data;
  size_t bytes;
  // Frees the memory and this struct, once every timeline in `users` has passed.
  void (*destroy)(tenon_storage *storage);
  // Optional. Told when the last reference has gone, if `destroy` may have to wait.
  void (*on_retire)(tenon_storage *storage);
  // The id of a timeline whose work `destroy` itself takes into account, or 0.
  uint64_t home;
  _Atomic uint64_t users;  // The bits of the other timelines that queued work on the memory.
  _Atomic uint64_t
      written;           // The last write that may not have finished: see runtime/device/writers.h.
  uint64_t released_at;  // The clock when the last reference went.
  tenon_storage *next;   // For whichever list holds it: a call's scratch, or a timeline's.
  bool pinned;
  bool read_only;
};

static inline void tn_storage_init(tenon_storage *storage, size_t bytes, uint64_t home) {
  atomic_init(&storage->references, 1);
  atomic_init(&storage->users, 0);
  atomic_init(&storage->written, 0);
  storage->bytes = bytes;
  storage->home = home;
  storage->read_only = false;
}

static inline void tn_storage_retain(tenon_storage *storage) {
  atomic_fetch_add_explicit(&storage->references, 1, memory_order_relaxed);
}

// Destroys `storage`, which has no references, now or when its users have passed.
void tn_retire_storage(tenon_storage *storage);

static inline void tn_storage_release(tenon_storage *storage) {
  // A sole owner cannot be raced, and so saves the locked instruction.
  if (atomic_load_explicit(&storage->references, memory_order_acquire) != 1 &&
      atomic_fetch_sub_explicit(&storage->references, 1, memory_order_acq_rel) != 1) {
    return;
  }
  if (atomic_load_explicit(&storage->users, memory_order_relaxed)) {
    tn_retire_storage(storage);
  } else {
    storage->destroy(storage);
  }
}

#endif  // TENON_RUNTIME_DEVICE_STORAGE_H_

// Ordering a use of memory after the write before it, which may still be queued on another stream.
//
// tenon_storage.written packs the writer's timeline with the stamp of its write. Whoever finds that
// passed sets it to 0, so a finished tensor, such as a weight, costs its readers one load.
#ifndef TENON_RUNTIME_DEVICE_WRITERS_H_
#define TENON_RUNTIME_DEVICE_WRITERS_H_

#include "runtime/device/timeline.h"

// Whether a write may be unfinished that `own`, which may be NULL, did not queue.
static inline bool tn_has_other_writer(const tenon_storage *storage, const tn_timeline *own) {
  const uint64_t written = atomic_load_explicit(&storage->written, memory_order_acquire);
  return written && (!own || written % TN_MOST_TIMELINES != own->slot);
}

// Orders `stream`, of `target`, after the last write. With a NULL stream, the host waits for it.
tenon_status tn_follow_writer(tenon_storage *storage, tn_target target, void *stream);

// For the thread that holds `timeline`, once it has queued a write.
void tn_note_write(tn_timeline *timeline, tenon_storage *storage);

#endif  // TENON_RUNTIME_DEVICE_WRITERS_H_

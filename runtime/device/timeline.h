// A timeline knows how far one stream has got, so that memory is reused only after its last use.
//
// Time is a counter shared by the process, the clock. Whatever is freed takes a stamp from it, and
// a timeline has "passed" a stamp once all that was queued on it before then has finished. Freeing
// therefore costs one load, and streams are asked only when someone wants the memory.
//
// A pooled request keeps its timeline from one use to the next, whichever stream it then has. The
// structs are static, so a tensor may consult one on any thread and after its runtime is gone.
#ifndef TENON_RUNTIME_DEVICE_TIMELINE_H_
#define TENON_RUNTIME_DEVICE_TIMELINE_H_

#include <pthread.h>

#include "runtime/base/host_memory.h"
#include "runtime/device/driver.h"
#include "runtime/device/storage.h"

enum { TN_MOST_TIMELINES = 4096 };

typedef struct tn_timeline {
  _Alignas(TN_CACHE_LINE) _Atomic uint64_t passed;  // Every stamp below this has passed.
  uint64_t id;                                      // Never reused.
  uint64_t bit;  // Stands for it in tenon_storage.users, and for every 64th timeline with it.
  unsigned slot;
  bool taken;

  pthread_mutex_t lock;  // Guards the rest.
  tn_target target;
  void *stream;  // NULL while closed.
  bool stream_is_callers;
  // It was closed while the host captured this stream, when no event can mark the work so far. That
  // has to wait until the stream is next met, which for the legacy stream is at any poll.
  void *stranded_on;
  uint64_t held_at;  // See tn_timeline_hold. 0 if it is not held.
  pthread_t opener;
  void *event;
  uint64_t event_time;  // The clock when `event` was recorded, or 0 if it has been seen to pass.
  tenon_storage *deferred,
      *last_deferred;  // Released, and waiting for this timeline; oldest first.
} tn_timeline;

extern _Atomic uint64_t tn_clock;

static inline uint64_t tn_stamp(void) {
  return atomic_load_explicit(&tn_clock, memory_order_acquire);
}

tn_timeline *tn_timeline_at(unsigned slot);

tenon_status tn_timeline_create(tn_target target, tn_timeline **out);
// Waits for the work of a closed timeline, and does its deferred frees.
void tn_timeline_finish(tn_timeline *timeline);
// For a timeline that is done.
void tn_timeline_destroy(tn_timeline *timeline);

// ---- For the thread that holds the request ----

// Whether it may be opened on `stream`, as it always may unless it is stranded on another.
bool tn_timeline_can_open(tn_timeline *timeline, const void *stream);
// Starts following `stream`, which is first ordered after the timeline's unfinished work.
tenon_status tn_timeline_open(tn_timeline *timeline, void *stream, bool stream_is_callers);
// After this the stream is never touched, and may be destroyed.
void tn_timeline_close(tn_timeline *timeline);
tenon_status tn_timeline_wait(tn_timeline *timeline);
// While held it passes no new stamp, because work is being captured that it will get later.
void tn_timeline_hold(tn_timeline *timeline, bool held);
// Goes on with `stream`, which the caller has ordered after the present one.
void tn_timeline_move(tn_timeline *timeline, void *stream);

// For weights that every request reads, this only loads from a cache line that nobody writes.
static inline void tn_timeline_note_use(const tn_timeline *timeline, tenon_storage *storage) {
  if (storage->home == timeline->id) return;
  if (atomic_load_explicit(&storage->users, memory_order_relaxed) & timeline->bit) return;
  atomic_fetch_or_explicit(&storage->users, timeline->bit, memory_order_relaxed);
}

// ---- For any thread. None of these waits for the GPU. ----

// Every stamp below the result is known to have passed. Asks the driver nothing.
static inline uint64_t tn_timeline_passed(const tn_timeline *timeline) {
  return atomic_load_explicit(&timeline->passed, memory_order_acquire);
}

// Whether it is known to be closed, with all its work finished.
static inline bool tn_timeline_is_done(const tn_timeline *timeline) {
  return tn_timeline_passed(timeline) == UINT64_MAX;
}

// Asks the driver, and sees to it that a later poll learns of the work queued so far. Another
// thread's cudaStreamPerThread can be reached only by holding up all blocking streams, which is
// done if the caller is `desperate`.
uint64_t tn_timeline_poll(tn_timeline *timeline, bool desperate);

// Orders what `stream`, of `target`, queues next after what the timeline had queued by `stamp`.
// With a NULL stream, it only sees to it that a poll will pass the stamp.
tenon_status tn_timeline_precede(tn_timeline *timeline, uint64_t stamp, tn_target target,
                                 void *stream);

// Fails if the host is capturing its `stream`, where any query, event or work would spoil that.
tenon_status tn_refuse_hosts_capture(tn_target target, void *stream);

// Does the deferred frees that have passed, on one timeline or all. These run deleters, so the
// caller holds no lock. The second returns the oldest stamp still deferred, or UINT64_MAX.
void tn_timeline_collect(tn_timeline *timeline);
uint64_t tn_collect_all_timelines(bool desperate);

#endif  // TENON_RUNTIME_DEVICE_TIMELINE_H_

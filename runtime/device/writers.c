#include "runtime/device/writers.h"

#include "runtime/base/clock.h"

enum { POLL_INTERVAL = 20 * TN_MICROSECOND };

static tenon_status follow(tenon_storage *storage, uint64_t written, tn_target target,
                           void *stream) {
  tn_timeline *writer = tn_timeline_at(written % TN_MOST_TIMELINES);
  const uint64_t stamp = written / TN_MOST_TIMELINES;
  // The host polls, because waiting for the event would hold the writer's lock.
  while (stamp >= tn_timeline_passed(writer) && stamp >= tn_timeline_poll(writer, false)) {
    TENON_TRY(tn_timeline_precede(writer, stamp, target, stream));
    if (stream) return TENON_OK;
    tn_sleep(POLL_INTERVAL);
  }
  atomic_compare_exchange_strong(&storage->written, &written, 0);
  return TENON_OK;
}

tenon_status tn_follow_writer(tenon_storage *storage, tn_target target, void *stream) {
  const uint64_t written = atomic_load(&storage->written);
  if (!written) return TENON_OK;
  return tn_in_context("cannot follow the write of a tensor",
                       follow(storage, written, target, stream));
}

// Requests may write different parts of one storage at once. The last to get here follows the
// others, and so stands for them all.
void tn_note_write(tn_timeline *timeline, tenon_storage *storage) {
  uint64_t written = atomic_load(&storage->written), own;
  do {
    if (written && written % TN_MOST_TIMELINES != timeline->slot)
      (void)follow(storage, written, timeline->target, timeline->stream);
    own = tn_stamp() * TN_MOST_TIMELINES + timeline->slot;
  } while (written != own && !atomic_compare_exchange_weak(&storage->written, &written, own));
}

#include "runtime/device/timeline.h"

#define DONE UINT64_MAX

// On a line of its own, since every free reads it.
_Alignas(TN_CACHE_LINE) _Atomic uint64_t tn_clock = 1;

static tn_timeline timelines[TN_MOST_TIMELINES];
static atomic_int timeline_count;  // How many of them have ever been taken.
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

// A time later than every stamp taken so far.
static uint64_t tick(void) { return atomic_fetch_add(&tn_clock, 1) + 1; }

static tn_timeline *take_timeline(void) {
  pthread_mutex_lock(&table_lock);
  const int count = atomic_load(&timeline_count);
  int slot = 0;
  while (slot < count && timelines[slot].taken) slot++;
  tn_timeline *timeline = slot < TN_MOST_TIMELINES ? &timelines[slot] : NULL;
  if (timeline && slot == count) {
    pthread_mutex_init(&timeline->lock, NULL);
    atomic_init(&timeline->passed, DONE);
    timeline->slot = (unsigned)slot;
    timeline->bit = UINT64_C(1) << (slot % 64);
    atomic_store(&timeline_count, count + 1);
  }
  if (timeline) timeline->taken = true;
  pthread_mutex_unlock(&table_lock);
  return timeline;
}

tn_timeline *tn_timeline_at(unsigned slot) { return &timelines[slot]; }

tenon_status tn_refuse_hosts_capture(tn_target target, void *stream) {
  bool capturing = false;
  TENON_TRY(TN_DRIVER_CALL(target, streams->is_capturing(stream, &capturing)));
  if (!capturing) return TENON_OK;
  return TENON_FAIL(TENON_INVALID_STATE,
                    "the stream is being captured, and its graph would not own Tenon's memory; "
                    "use tenon_graph_capture");
}

tenon_status tn_timeline_create(tn_target target, tn_timeline **out) {
  void *event;
  TENON_TRY(TN_DRIVER_CALL(target, events->create(false, &event)));
  tn_timeline *timeline = take_timeline();
  if (!timeline) {
    TN_DRIVER_RELEASE(target, events->destroy(event));
    return TENON_FAIL(TENON_UNSUPPORTED, "a process can have %d GPU requests and graphs at once",
                      TN_MOST_TIMELINES);
  }
  pthread_mutex_lock(&timeline->lock);
  timeline->id = tick();
  timeline->target = target;
  timeline->event = event;
  pthread_mutex_unlock(&timeline->lock);
  *out = timeline;
  return TENON_OK;
}

// The functions from here to `poll` need the timeline's lock.

static uint64_t present_of(const tn_timeline *timeline) {
  return timeline->held_at ? timeline->held_at : tick();
}

static void advance(tn_timeline *timeline, uint64_t time) {
  if (time >= timeline->event_time) timeline->event_time = 0;
  if (!timeline->stream && !timeline->event_time && !timeline->stranded_on) time = DONE;
  if (time > tn_timeline_passed(timeline)) atomic_store(&timeline->passed, time);
}

// A lost device runs nothing more, so its work counts as finished.
static bool is_finished(tenon_status polled, const bool *finished) {
  return polled == TENON_OK ? *finished : polled == TENON_DEVICE_LOST;
}

// The handle by which this thread reaches the stream, or NULL.
static void *reachable_stream(const tn_timeline *timeline, bool desperate) {
  if (timeline->stream != TN_PER_THREAD_STREAM || pthread_equal(timeline->opener, pthread_self())) {
    return timeline->stream;
  }
  return desperate ? TN_LEGACY_STREAM : NULL;
}

static tenon_status check_stream(const tn_timeline *timeline, void *stream) {
  const tenon_status status =
      timeline->stream_is_callers ? tn_refuse_hosts_capture(timeline->target, stream) : TENON_OK;
  return status == TENON_DEVICE_LOST ? TENON_OK : status;
}

static tenon_status record_event(tn_timeline *timeline, void *stream) {
  const uint64_t now = present_of(timeline);
  TENON_TRY(TN_DRIVER_CALL(timeline->target, events->record(timeline->event, stream)));
  timeline->event_time = now;
  return TENON_OK;
}

static bool advance_if_idle(tn_timeline *timeline, void *stream) {
  const uint64_t now = present_of(timeline);
  bool idle = false;
  if (!is_finished(TN_DRIVER_CALL(timeline->target, streams->is_idle(stream, &idle)), &idle)) {
    return false;
  }
  advance(timeline, now);
  return true;
}

// Marks the end of the work on `stream`, and lets go of it.
static void leave_stream(tn_timeline *timeline, void *stream) {
  const bool is_stranded = check_stream(timeline, stream) == TENON_INVALID_STATE;
  bool finished = !is_stranded && advance_if_idle(timeline, stream);
  if (!is_stranded && !finished && record_event(timeline, stream) != TENON_OK) {
    // Without an event there is no later way to tell.
    TN_DRIVER_RELEASE(timeline->target, streams->wait(stream));
    finished = true;
  }
  timeline->stream = NULL;
  // The legacy stream follows every thread's cudaStreamPerThread.
  timeline->stranded_on = !is_stranded                     ? NULL
                          : stream == TN_PER_THREAD_STREAM ? TN_LEGACY_STREAM
                                                           : stream;
  if (finished) advance(timeline, DONE);
}

static void poll(tn_timeline *timeline, bool desperate) {
  if (tn_timeline_is_done(timeline)) return;
  tn_saved_message message;  // A failed poll only means "not yet".
  tn_save_message(&message);
  if (timeline->stranded_on == TN_LEGACY_STREAM) leave_stream(timeline, TN_LEGACY_STREAM);
  void *stream = reachable_stream(timeline, desperate);
  if (stream && check_stream(timeline, stream) != TENON_OK) stream = NULL;
  if (!stream || !advance_if_idle(timeline, stream)) {
    bool passed = false;
    if (timeline->event_time &&
        is_finished(TN_DRIVER_CALL(timeline->target, events->has_passed(timeline->event, &passed)),
                    &passed)) {
      advance(timeline, timeline->event_time);
    }
    // An event is left in place until it passes, or a stream that is never idle would outrun it.
    if (stream && !timeline->event_time) (void)record_event(timeline, stream);
  }
  tn_restore_message(&message);
}

void tn_timeline_finish(tn_timeline *timeline) {
  const tn_target target = timeline->target;
  if (!tn_timeline_can_open(timeline, NULL)) tn_timeline_poll(timeline, false);
  if (!tn_timeline_is_done(timeline)) TN_DRIVER_RELEASE(target, events->wait(timeline->event));
  pthread_mutex_lock(&timeline->lock);
  timeline->stranded_on = NULL;
  advance(timeline, DONE);
  pthread_mutex_unlock(&timeline->lock);
  tn_timeline_collect(timeline);
}

void tn_timeline_destroy(tn_timeline *timeline) {
  TN_DRIVER_RELEASE(timeline->target, events->destroy(timeline->event));
  pthread_mutex_lock(&table_lock);
  timeline->taken = false;
  pthread_mutex_unlock(&table_lock);
}

bool tn_timeline_can_open(tn_timeline *timeline, const void *stream) {
  pthread_mutex_lock(&timeline->lock);
  const bool can = !timeline->stranded_on || timeline->stranded_on == stream;
  pthread_mutex_unlock(&timeline->lock);
  return can;
}

tenon_status tn_timeline_open(tn_timeline *timeline, void *stream, bool stream_is_callers) {
  tenon_status status = TENON_OK;
  pthread_mutex_lock(&timeline->lock);
  if (tn_timeline_is_done(timeline)) {
    atomic_store(&timeline->passed, tick());
  } else {
    status = TN_DRIVER_CALL(timeline->target, streams->follow(stream, timeline->event));
  }
  if (status == TENON_OK) {
    timeline->stream = stream;
    timeline->stranded_on = NULL;
    timeline->stream_is_callers = stream_is_callers;
    timeline->opener = pthread_self();
  }
  pthread_mutex_unlock(&timeline->lock);
  return status;
}

void tn_timeline_close(tn_timeline *timeline) {
  tn_saved_message message;
  tn_save_message(&message);
  pthread_mutex_lock(&timeline->lock);
  leave_stream(timeline, reachable_stream(timeline, true));
  pthread_mutex_unlock(&timeline->lock);
  tn_restore_message(&message);
  tn_timeline_collect(timeline);
}

tenon_status tn_timeline_wait(tn_timeline *timeline) {
  const uint64_t now = tick();
  const tenon_status status = TN_DRIVER_CALL(timeline->target, streams->wait(timeline->stream));
  if (status == TENON_OK || status == TENON_DEVICE_LOST) {
    pthread_mutex_lock(&timeline->lock);
    advance(timeline, now);
    pthread_mutex_unlock(&timeline->lock);
  }
  return status;
}

void tn_timeline_hold(tn_timeline *timeline, bool held) {
  pthread_mutex_lock(&timeline->lock);
  timeline->held_at = held ? tick() : 0;
  pthread_mutex_unlock(&timeline->lock);
}

void tn_timeline_move(tn_timeline *timeline, void *stream) {
  pthread_mutex_lock(&timeline->lock);
  timeline->stream = stream;
  pthread_mutex_unlock(&timeline->lock);
}

// Needs the lock.
static tenon_status precede(tn_timeline *timeline, uint64_t stamp, tn_target target, void *later) {
  if (stamp < tn_timeline_passed(timeline)) return TENON_OK;
  if (timeline->event_time <= stamp) {
    void *stream = reachable_stream(timeline, true);
    if (!stream) return TENON_FAIL(TENON_INVALID_STATE, "its request ended during a capture");
    TENON_TRY(check_stream(timeline, stream));
    TENON_TRY(record_event(timeline, stream));
  }
  return later ? TN_DRIVER_CALL(target, streams->follow(later, timeline->event)) : TENON_OK;
}

tenon_status tn_timeline_precede(tn_timeline *timeline, uint64_t stamp, tn_target target,
                                 void *stream) {
  pthread_mutex_lock(&timeline->lock);
  const tenon_status status = precede(timeline, stamp, target, stream);
  pthread_mutex_unlock(&timeline->lock);
  return status;
}

uint64_t tn_timeline_poll(tn_timeline *timeline, bool desperate) {
  pthread_mutex_lock(&timeline->lock);
  poll(timeline, desperate);
  pthread_mutex_unlock(&timeline->lock);
  return tn_timeline_passed(timeline);
}

// Defers the freeing of `storage` unless the timeline has passed its release.
static bool defer(tn_timeline *timeline, tenon_storage *storage) {
  if (storage->released_at < tn_timeline_passed(timeline)) return false;
  pthread_mutex_lock(&timeline->lock);
  poll(timeline, false);
  const bool must_wait = storage->released_at >= tn_timeline_passed(timeline);
  if (must_wait) {
    storage->next = NULL;
    *(timeline->deferred ? &timeline->last_deferred->next : &timeline->deferred) = storage;
    timeline->last_deferred = storage;
  }
  pthread_mutex_unlock(&timeline->lock);
  return must_wait;
}

static void destroy_or_defer(tenon_storage *storage) {
  const int count = atomic_load(&timeline_count);
  for (uint64_t users = atomic_load(&storage->users); users; users &= users - 1) {
    for (int slot = __builtin_ctzll(users); slot < count; slot += 64) {
      if (defer(&timelines[slot], storage)) return;
    }
  }
  storage->destroy(storage);
}

void tn_retire_storage(tenon_storage *storage) {
  if (storage->on_retire) storage->on_retire(storage);
  storage->released_at = tn_stamp();
  destroy_or_defer(storage);
}

// Returns the stamp of the oldest storage whose freeing is still deferred, or DONE.
static uint64_t collect(tn_timeline *timeline, bool should_poll, bool desperate) {
  tenon_storage *ready = NULL;
  pthread_mutex_lock(&timeline->lock);
  if (timeline->deferred && should_poll) poll(timeline, desperate);
  const uint64_t passed = tn_timeline_passed(timeline);
  while (timeline->deferred && timeline->deferred->released_at < passed) {
    tenon_storage *storage = timeline->deferred;
    timeline->deferred = storage->next;
    storage->next = ready;
    ready = storage;
  }
  const uint64_t oldest = timeline->deferred ? timeline->deferred->released_at : DONE;
  pthread_mutex_unlock(&timeline->lock);
  while (ready) {
    tenon_storage *storage = ready;
    ready = storage->next;
    destroy_or_defer(storage);
  }
  return oldest;
}

void tn_timeline_collect(tn_timeline *timeline) { collect(timeline, false, false); }

uint64_t tn_collect_all_timelines(bool desperate) {
  const int count = atomic_load(&timeline_count);
  for (int slot = 0; slot < count; slot++) collect(&timelines[slot], true, desperate);
  // What one timeline lets go may wait for another that was already seen, hence the second look.
  uint64_t oldest = DONE;
  for (int slot = 0; slot < count; slot++) {
    const uint64_t deferred_since = collect(&timelines[slot], false, false);
    if (deferred_since < oldest) oldest = deferred_since;
  }
  return oldest;
}

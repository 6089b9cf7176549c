#include "runtime/device/host_streams.h"

// A mark that is reused passes later, so that is done only once there are this many.
enum { MOST_BUSY_MARKS = 16 };

typedef struct mark {
  tn_timeline *timeline;
  void *stream;
  struct mark *next;
} mark;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const tn_driver *driver;
static int runtimes, gpu_count;
static mark *marks;  // The latest is first.

// Runs deleters, so the caller holds no lock.
static void finish(mark *list) {
  while (list) {
    mark *first = list;
    list = first->next;
    tn_timeline_finish(first->timeline);
    tn_timeline_destroy(first->timeline);
    tn_free(first);
  }
}

void tn_host_streams_retain(const tn_driver *gpu_driver, int device_count) {
  pthread_mutex_lock(&lock);
  runtimes++;
  driver = gpu_driver;
  gpu_count = device_count;
  pthread_mutex_unlock(&lock);
}

void tn_host_streams_release(void) {
  pthread_mutex_lock(&lock);
  mark *left = --runtimes == 0 ? marks : NULL;
  if (left) marks = NULL;
  pthread_mutex_unlock(&lock);
  finish(left);
}

bool tn_find_host_target(int device, tn_target *out) {
  pthread_mutex_lock(&lock);
  const bool is_known = runtimes > 0;
  int count = gpu_count;
  *out = (tn_target){is_known ? driver : &tn_cuda_driver, device};
  pthread_mutex_unlock(&lock);
  if (is_known) return device < count;
  tn_saved_message message;
  tn_save_message(&message);
  tn_gate_enter();
  if (out->driver->count_devices(&count) != TENON_OK) count = 0;
  tn_gate_leave();
  tn_restore_message(&message);
  return device < count;
}

// Opening a busy mark queues a wait on the stream, which a capture would not survive.
static mark *take_spare(tn_target target, void *stream, bool may_be_busy) {
  mark **chosen = NULL;
  int busy = 0;
  pthread_mutex_lock(&lock);
  for (mark **link = &marks; *link && busy >= 0; link = &(*link)->next) {
    tn_timeline *timeline = (*link)->timeline;
    if (timeline->target.index != target.index) continue;
    tn_timeline_poll(timeline, false);
    if (tn_timeline_is_done(timeline)) {
      chosen = link;
      busy = -1;
    } else if (may_be_busy && (*link)->stream == stream && stream != TN_PER_THREAD_STREAM &&
               tn_timeline_can_open(timeline, stream) &&
               (++busy >= MOST_BUSY_MARKS || !tn_timeline_can_open(timeline, NULL))) {
      chosen = link;
    }
  }
  mark *spare = chosen ? *chosen : NULL;
  if (spare) *chosen = spare->next;
  pthread_mutex_unlock(&lock);
  return spare;
}

static void put_back(mark *used) {
  pthread_mutex_lock(&lock);
  const bool is_kept = runtimes > 0;
  used->next = is_kept ? marks : NULL;
  if (is_kept) marks = used;
  pthread_mutex_unlock(&lock);
  if (!is_kept) finish(used);
}

static tenon_status take(tn_target target, void *stream, bool may_be_busy, mark **out) {
  if ((*out = take_spare(target, stream, may_be_busy))) return TENON_OK;
  if (!(*out = tn_calloc(1, sizeof **out))) return TENON_OUT_OF_MEMORY;
  const tenon_status status = tn_timeline_create(target, &(*out)->timeline);
  if (status != TENON_OK) tn_free(*out);
  return status;
}

static tenon_status note(tn_target target, void *stream, bool is_captured, tenon_storage *storage,
                         bool writes) {
  mark *taken;
  TENON_TRY(take(target, stream, !is_captured, &taken));
  const tenon_status status = tn_timeline_open(taken->timeline, stream, true);
  if (status == TENON_OK) {
    taken->stream = stream;
    if (writes) {
      tn_note_write(taken->timeline, storage);
    } else {
      tn_timeline_note_use(taken->timeline, storage);
    }
    tn_timeline_close(taken->timeline);
  }
  put_back(taken);
  return status;
}

tenon_status tn_note_host_write(tn_target target, void *stream, tenon_storage *storage) {
  TENON_TRY(tn_refuse_hosts_capture(target, stream));
  return note(target, stream, false, storage, true);
}

void tn_note_host_use(tn_target target, void *stream, tenon_storage *storage) {
  tn_saved_message message;
  tn_save_message(&message);
  const bool is_captured = tn_refuse_hosts_capture(target, stream) == TENON_INVALID_STATE;
  if (note(target, stream, is_captured, storage, false) != TENON_OK && !is_captured)
    TN_DRIVER_RELEASE(target, streams->wait(stream));
  tn_restore_message(&message);
}

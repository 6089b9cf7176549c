// The fake GPU's streams and events.
#include <stdlib.h>

#include "tests/support/fake_state.h"

enum { MOST_STREAMS = 1 << 16 };

typedef struct fake_stream stream;
typedef fake_mark mark;

typedef struct entry {
  fake_work work;
  mark awaited;
} entry;

struct fake_stream {
  entry *entries;
  fake_graph *capture;
  size_t queued, done;
  size_t ordered;  // For fake_may_race: how many entries are known to come first.
  int polls;
  bool destroyed, held, per_thread;
};

// Streams are never reused, so that a use after destruction is seen.
static stream streams[MOST_STREAMS];
static int stream_count, generation = 1;
static stream *legacy;
static bool blocking_stream_captures;

static stream *new_stream(void) {
  if (stream_count == MOST_STREAMS) abort();
  streams[stream_count] = (stream){0};
  return &streams[stream_count++];
}

void *fake_new_stream(void) { return new_stream(); }

void fake_reset_streams(void) {
  for (int i = 0; i < stream_count; i++) free(streams[i].entries);
  stream_count = 0;
  generation++;
  legacy = new_stream();
}

void *fake_grow(void *items, size_t count, size_t item_size) {
  if (count & (count - 1)) return items;
  void *grown = realloc(items, (count ? 2 * count : 1) * item_size);
  if (!grown) abort();
  return grown;
}

static void append(stream *s, entry next) {
  s->entries = fake_grow(s->entries, s->queued, sizeof next);
  s->entries[s->queued++] = next;
}

static stream *resolve(void *handle) {
  static _Thread_local stream *own;
  static _Thread_local int own_generation;
  if (handle == TN_PER_THREAD_STREAM) {
    if (!own || own_generation != generation) own = new_stream(), own_generation = generation;
    own->per_thread = true;
    return own;
  }
  if (handle == TN_LEGACY_STREAM) {  // It follows the per-thread streams, which are blocking.
    if (blocking_stream_captures) fake_violate("the legacy stream was used during a capture");
    for (stream *s = streams; s < streams + stream_count; s++) {
      if (s->per_thread && s->done < s->queued) append(legacy, (entry){.awaited = {s, s->queued}});
    }
    return legacy;
  }
  if (((stream *)handle)->destroyed) fake_violate("a destroyed stream was used");
  return handle;
}

static void run_to(mark goal) {
  stream *s = goal.stream;
  for (; s && s->done < goal.position; s->done++) {
    const entry *next = &s->entries[s->done];
    run_to(next->awaited);
    if (next->work.source) memcpy(next->work.address, next->work.source, next->work.bytes);
    if (next->work.fills) memset(next->work.address, next->work.value, next->work.bytes);
    s->polls = 0;
  }
}

static bool poll_mark(mark goal) {
  stream *s = goal.stream;
  if (!s || s->done >= goal.position) return true;
  if (!s->held && fake_settings.polls_to_finish && ++s->polls >= fake_settings.polls_to_finish)
    run_to(goal);
  return s->done >= goal.position;
}

bool fake_has_passed(mark goal) { return goal.stream->done >= goal.position; }

static mark end_of(stream *s) {
  if (s->capture) fake_violate("a stream was waited for, polled or marked during its capture");
  return (mark){s, s->queued};
}

fake_graph **fake_capture_of(void *handle) { return &resolve(handle)->capture; }

void fake_queue(void *handle, fake_work work) {
  stream *s = resolve(handle);
  if (s->capture) {
    s->capture->nodes = fake_grow(s->capture->nodes, s->capture->count, sizeof work);
    s->capture->nodes[s->capture->count++] = work;
    return;
  }
  append(s, (entry){.work = work});
  fake_record_work(&work, end_of(s));
}

bool fake_streams_are_idle(void) {
  for (int i = 0; i < stream_count; i++) {
    if (streams[i].done < streams[i].queued) return false;
  }
  return true;
}

void fake_synchronize(void) {
  if (fake_captures) fake_violate("the device was waited for during a capture");
  for (int i = 0; i < stream_count; i++) run_to(end_of(&streams[i]));
}

static void order_before(mark goal) {
  stream *s = goal.stream;
  while (s && s->ordered < goal.position) order_before(s->entries[s->ordered++].awaited);
}

static bool overlaps(const char *first, size_t first_bytes, const char *second,
                     size_t second_bytes) {
  return first && (uintptr_t)first < (uintptr_t)second + second_bytes &&
         (uintptr_t)second < (uintptr_t)first + first_bytes;
}

static bool may_race(const void *address, size_t bytes, stream *next_on) {
  for (int i = 0; i < stream_count; i++) streams[i].ordered = streams[i].done;
  if (next_on) order_before((mark){next_on, next_on->queued});
  for (const stream *s = streams; s < streams + stream_count; s++) {
    for (size_t i = s->ordered; i < s->queued; i++) {
      const fake_work *work = &s->entries[i].work;
      if (overlaps(work->address, work->bytes, address, bytes) ||
          overlaps(work->source, work->bytes, address, bytes)) {
        return true;
      }
    }
  }
  return false;
}

bool fake_is_in_use(const void *address, size_t bytes) { return may_race(address, bytes, NULL); }

bool fake_may_race(const void *address, size_t bytes, void *handle) {
  FAKE_LOCKED();
  return may_race(address, bytes, handle ? resolve(handle) : NULL);
}

static void advance(stream *s, int steps) {
  const size_t goal = s->done + (size_t)steps;
  run_to((mark){s, goal < s->queued ? goal : s->queued});
}

void fake_advance(void *handle, int steps) {
  FAKE_LOCKED();
  advance(handle == TN_PER_THREAD_STREAM ? resolve(handle) : handle, steps);
}

void fake_advance_any(unsigned choice, int steps) {
  FAKE_LOCKED();
  for (int i = 0; i < stream_count; i++) {
    stream *s = &streams[(choice + (unsigned)i) % (unsigned)stream_count];
    if (s->done == s->queued) continue;
    advance(s, steps);
    return;
  }
}

void fake_finish_all(void) {
  FAKE_LOCKED();
  for (int i = 0; i < stream_count; i++) run_to((mark){&streams[i], streams[i].queued});
}

void fake_hold(void *handle, bool held) {
  FAKE_LOCKED();
  resolve(handle)->held = held;
}

void *fake_create_stream(void) {
  FAKE_LOCKED();
  return new_stream();
}

void fake_destroy_stream(void *handle) {
  FAKE_LOCKED();
  resolve(handle)->destroyed = true;
}

void fake_launch_on(void *handle, void *address, size_t bytes) {
  fake_announce_launch();
  FAKE_LOCKED();
  fake_queue(handle, (fake_work){.address = address, .bytes = bytes, .is_kernel = true});
}

bool fake_wait_on(void *handle) {
  FAKE_LOCKED();
  stream *s = resolve(handle);
  if (s->capture) {
    s->capture->is_broken = true;
    return false;
  }
  run_to(end_of(s));
  return true;
}

void fake_begin_host_capture(void *handle) {
  FAKE_LOCKED();
  resolve(handle)->capture = calloc(1, sizeof(fake_graph));
}

int fake_end_host_capture(void *handle) {
  FAKE_LOCKED();
  fake_graph *graph = resolve(handle)->capture;
  const int nodes = (int)graph->count;
  resolve(handle)->capture = NULL;
  free(graph->nodes);
  free(graph);
  return nodes;
}

void fake_capture_blocking_stream(bool capturing) {
  FAKE_LOCKED();
  blocking_stream_captures = capturing;
}

static tenon_status create_stream(void **out) {
  FAKE_CALL_INTO(out);
  fake_live.streams++;
  *out = new_stream();
  return TENON_OK;
}

static tenon_status destroy_stream(void *handle) {
  FAKE_CALL();
  fake_live.streams--;
  resolve(handle)->destroyed = true;
  return TENON_OK;
}

static tenon_status wait_for_stream(void *handle) {
  FAKE_CALL();
  fake_live.waits++;
  run_to(end_of(resolve(handle)));
  return TENON_OK;
}

static tenon_status is_idle(void *handle, bool *idle) {
  *idle = true;  // The most harmful rubbish that a failure could leave.
  FAKE_CALL();
  *idle = poll_mark(end_of(resolve(handle)));
  return TENON_OK;
}

static tenon_status is_capturing(void *handle, bool *capturing) {
  FAKE_CALL();
  *capturing = (handle == TN_LEGACY_STREAM && blocking_stream_captures) || resolve(handle)->capture;
  return TENON_OK;
}

static tenon_status follow(void *handle, void *event) {
  FAKE_CALL();
  if (resolve(handle)->capture) fake_violate("a stream followed an event during its capture");
  append(resolve(handle), (entry){.awaited = *(mark *)event});
  return TENON_OK;
}

// Takes no time, and so leaves no delay to be measured.
static tenon_status hold(void *handle, const unsigned *counter, unsigned goal, int64_t timeout) {
  (void)goal, (void)timeout;
  FAKE_CALL();
  end_of(resolve(handle));
  if (counter) append(resolve(handle), (entry){0});
  return TENON_OK;
}

const tn_stream_driver fake_stream_driver = {
    create_stream, destroy_stream, wait_for_stream, is_idle, is_capturing, follow, hold};

static tenon_status create_event(bool timed, void **out) {
  (void)timed;
  FAKE_CALL_INTO(out);
  fake_live.events++;
  *out = calloc(1, sizeof(mark));
  return TENON_OK;
}

static tenon_status destroy_event(void *event) {
  FAKE_CALL();
  fake_live.events--;
  free(event);
  return TENON_OK;
}

static tenon_status record(void *event, void *handle) {
  FAKE_CALL();
  *(mark *)event = end_of(resolve(handle));
  return TENON_OK;
}

static tenon_status wait_for_event(void *event) {
  FAKE_CALL();
  fake_live.waits++;
  run_to(*(mark *)event);
  return TENON_OK;
}

static tenon_status has_passed(void *event, bool *passed) {
  *passed = true;
  FAKE_CALL();
  *passed = poll_mark(*(mark *)event);
  return TENON_OK;
}

// Each piece of work takes a microsecond.
static tenon_status elapsed(void *first, void *second, int64_t *nanoseconds) {
  FAKE_CALL_INTO(nanoseconds);
  const mark *from = first, *to = second;
  if (!fake_has_passed(*from) || !fake_has_passed(*to))
    fake_violate("an event was timed before it passed");
  *nanoseconds = 0;
  for (size_t i = from->stream == to->stream ? from->position : 0; i < to->position; i++) {
    const fake_work *work = &to->stream->entries[i].work;
    *nanoseconds += work->is_kernel || work->address ? 1000 : 0;
  }
  return TENON_OK;
}

const tn_event_driver fake_event_driver = {create_event,   destroy_event, record,
                                           wait_for_event, has_passed,    elapsed};

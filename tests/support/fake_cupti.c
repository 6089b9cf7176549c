// The fake CUPTI and NVTX. What destroys a real context, or is undefined, is a violation here.
#include <stdlib.h>

#include "tests/support/fake_state.h"

typedef struct record {
  tn_gpu_work work;
  fake_mark end;
} record;

static fake_cupti state;
static bool subscribed;
static record *records;
static size_t record_count;
static int flushing;
static uint32_t launches;
static uint64_t nodes;
static _Thread_local uint32_t own_launch;

// CUPTI's calls need no current device.
#define FAKE_CUPTI_CALL() \
  FAKE_LOCKED();          \
  TENON_TRY(fake_fail_if_due(__func__))

void fake_reset_cupti(void) {
  if (state.attached) abort();  // Tenon's state is the process's, and would disagree.
  state = (fake_cupti){.cupti_version = 130000, .runtime_version = 13000, .driver_version = 13000};
}

fake_cupti *fake_cupti_state(void) { return &state; }

bool fake_cupti_is_attached(void) {
  FAKE_LOCKED();
  return state.attached;
}

static uint32_t next_launch(void) {
  FAKE_LOCKED();
  return state.enabled ? ++launches : 0;
}

void fake_announce_launch(void) {
  own_launch = next_launch();
  if (own_launch) tn_note_launch(own_launch);
}

void fake_record_work(const fake_work *work, fake_mark end) {
  if (!own_launch || !state.enabled) return;
  nodes++;
  if (state.drop_one_in && nodes % state.drop_one_in == 0) return;
  const tenon_event_kind kind = work->is_kernel ? TENON_EVENT_KERNEL
                                : work->fills   ? TENON_EVENT_FILL
                                                : TENON_EVENT_COPY;
  const int64_t start = 1000 * (int64_t)end.position;
  records = fake_grow(records, record_count, sizeof *records);
  records[record_count++] = (record){{.kind = kind,
                                      .launch = own_launch,
                                      .node = nodes,
                                      .name = work->is_kernel ? FAKE_KERNEL_NAME : "fake",
                                      .start = start,
                                      .end = start + 1000,
                                      .bytes = work->is_kernel ? 0 : work->bytes,
                                      .grid = {(int32_t)work->bytes, 1, 1},
                                      .block = {1, 1, 1}},
                                     end};
}

static tenon_status load(tn_cuda_versions *versions) {
  FAKE_SCRIBBLE(versions);
  FAKE_CUPTI_CALL();
  if (state.missing) return TENON_FAIL(TENON_UNAVAILABLE, "CUPTI is missing");
  state.loads++;
  *versions = (tn_cuda_versions){state.cupti_version, state.runtime_version, state.driver_version};
  return TENON_OK;
}

static tenon_status subscribe(void) {
  FAKE_CUPTI_CALL();
  if (state.held_by_another_tool) return TENON_FAIL(TENON_UNAVAILABLE, "another tool holds CUPTI");
  state.attaches += !state.attached;
  state.attached = subscribed = true;
  return TENON_OK;
}

static tenon_status set_enabled(bool enabled) {
  FAKE_CUPTI_CALL();
  if (!state.attached) fake_violate("CUPTI was switched without being attached");
  if (!fake_is_paused()) fake_violate("CUPTI was switched while another thread was in CUDA");
  state.enabled = enabled && subscribed;
  return TENON_OK;
}

static tenon_status take_records(bool forced, record **taken, size_t *count) {
  FAKE_CUPTI_CALL();
  if (!state.attached) fake_violate("CUPTI was flushed without being attached");
  flushing++;
  state.forced_flushes += forced;
  for (size_t i = 0; i < record_count; i++) {
    if (fake_has_passed(records[i].end)) continue;
    if (!forced) return TENON_OK;
    fake_violate("a forced flush spoilt the record of unfinished work");
  }
  *taken = records;
  *count = record_count;
  records = NULL;
  record_count = 0;
  return TENON_OK;
}

static tenon_status flush(bool forced) {
  record *taken = NULL;
  size_t count = 0;
  TENON_TRY(take_records(forced, &taken, &count));
  while (count > 0) tn_note_gpu_work(&taken[--count].work);  // CUPTI promises no order.
  free(taken);
  FAKE_LOCKED();
  flushing--;
  return TENON_OK;
}

static tenon_status finalize(void) {
  FAKE_LOCKED();
  subscribed = false;
  TENON_TRY(fake_fail_if_due(__func__));
  if (!state.attached) fake_violate("CUPTI was finalized without being attached");
  if (flushing || record_count) fake_violate("CUPTI was finalized before its flushes were done");
  if (!fake_is_paused() || !fake_streams_are_idle())
    fake_violate("CUPTI was finalized while CUDA was in use");
  if (fake_traced_executables) fake_violate("an executable graph that CUPTI traced outlived it");
  state.attached = state.enabled = false;
  state.finalizations++;
  launches = 0;
  return TENON_OK;
}

static int64_t now(void) { return 0; }

static void push(const char *name) {
  (void)name;
  FAKE_LOCKED();
  state.ranges++;
  state.open_ranges++;
}

static void pop(void) {
  FAKE_LOCKED();
  state.open_ranges--;
}

static uint64_t start(const char *name) {
  push(name);
  return 7;
}

static void end(uint64_t range) {
  if (range == 7) pop();
}

tn_tracer fake_tracer = {load,
                         subscribe,
                         set_enabled,
                         flush,
                         finalize,
                         now,
                         &(const tn_range_marker){push, pop, start, end},
                         0};

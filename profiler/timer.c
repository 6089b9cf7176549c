#include "profiler/timer.h"

#include "profiler/recorder.h"
#include "runtime/base/clock.h"

// What CUPTI gives for a kernel that does nothing. That much of its time is the kernel's own.
enum { EMPTY_KERNEL = 800 };
// A longer delay is other requests' work, and none of the timer's.
enum { LONGEST_DELAY = 5 * TN_MICROSECOND, DELAY_SAMPLES = 3 };

// The driver gives a copy between the host and the device to a copy engine, except a small one to
// the device. Waking that engine takes several microseconds, so it first gets a part of the copy.
enum { SMALLEST_ENGINE_UPLOAD = 4 << 10, SMALLEST_PROMPT_UPLOAD = 64 << 10 };

// The delay is a kernel's, or only that between two events.
typedef enum delay_kind { KERNEL_DELAY, EVENT_DELAY, DELAY_KINDS } delay_kind;

typedef struct timed {
  tn_gpu_work work;  // Owns its name.
  delay_kind delay;
  void *events[2];
} timed;

static timed *last_timed(const tn_recorder *recorder) {
  return (timed *)recorder->timer.timed.items + recorder->timer.timed.count - 1;
}

static void free_timed(const tn_recorder *recorder, const timed *item) {
  tn_free((char *)item->work.name);
  for (int i = 0; i < 2; i++) {
    if (item->events[i]) TN_DRIVER_RELEASE(recorder->target, events->destroy(item->events[i]));
  }
}

tenon_status tn_hold_stream(const tn_recorder *recorder, int64_t timeout) {
  const tenon_request *request = recorder->request;
  const unsigned *counter = &request->readback->holds_released;
  return TN_DRIVER_CALL(recorder->target,
                        streams->hold(request->stream, counter, *counter + 1, timeout));
}

void tn_release_stream(const tn_recorder *recorder) {
  __atomic_add_fetch(&recorder->request->readback->holds_released, 1, __ATOMIC_RELEASE);
}

static tenon_status get_ready(const tn_recorder *recorder, timed *item) {
  for (int i = 0; i < 2; i++) {
    if (item->events[i]) continue;
    TENON_TRY(TN_DRIVER_MAKE(recorder->target, events->create(true, &tn_made), &item->events[i]));
  }
  return tn_hold_stream(recorder, TN_MILLISECOND);
}

static tenon_status record(const tn_recorder *recorder, void *event) {
  return TN_DRIVER_CALL(recorder->target, events->record(event, recorder->request->stream));
}

// Sets the name and the delay, and gives the bytes that wake the copy engine, or 0.
static tenon_status examine_copy(const tn_recorder *recorder, const tn_work *copy, timed *item,
                                 const char **name, size_t *waking_bytes) {
  static const char *const names[2][2] = {{"device to device", "device to host"},
                                          {"host to device", "host to host"}};
  tn_place from, to;
  TENON_TRY(TN_DRIVER_CALL(recorder->target, memory->locate(copy->from, &from)));
  TENON_TRY(TN_DRIVER_CALL(recorder->target, memory->locate(copy->to, &to)));
  *name = names[from != TN_ON_DEVICE][to != TN_ON_DEVICE];
  const bool downloads = from == TN_ON_DEVICE && to == TN_PINNED;
  const bool uploads = from == TN_PINNED && to == TN_ON_DEVICE;
  if (downloads || (uploads && copy->row_bytes >= SMALLEST_ENGINE_UPLOAD))
    *waking_bytes = downloads ? 1 : SMALLEST_ENGINE_UPLOAD;
  if (downloads || (uploads && copy->bytes >= SMALLEST_PROMPT_UPLOAD)) item->delay = EVENT_DELAY;
  return TENON_OK;
}

static tenon_status start(tn_recorder *recorder, const tn_work *work, timed *item) {
  const char *name = work->kind == TN_WORK_FILL ? "fill" : work->name;
  size_t waking_bytes = 0;
  if (work->kind == TN_WORK_COPY)
    TENON_TRY(examine_copy(recorder, work, item, &name, &waking_bytes));
  if (!(item->work.name = tn_copy_text(name ? name : "kernel"))) return TENON_OUT_OF_MEMORY;
  TENON_TRY(get_ready(recorder, item));
  if (waking_bytes) {
    TENON_TRY(TN_DRIVER_CALL(recorder->target, memory->copy(work->to, work->from, waking_bytes,
                                                            recorder->request->stream)));
  }
  return record(recorder, item->events[0]);
}

static void abandon(tn_recorder *recorder) {
  tn_release_stream(recorder);
  free_timed(recorder, last_timed(recorder));
  recorder->timer.timed.count--;
}

static void begin_node(tn_recorder *recorder, const tn_work *work, size_t node) {
  static const tenon_event_kind kinds[] = {[TN_WORK_KERNEL] = TENON_EVENT_KERNEL,
                                           [TN_WORK_COPY] = TENON_EVENT_COPY,
                                           [TN_WORK_FILL] = TENON_EVENT_FILL};
  timed *item = TN_ARRAY_PUSH(&recorder->timer.timed, timed);
  if (!item) return;
  item->work = (tn_gpu_work){.kind = kinds[work->kind],
                             .launch = recorder->timer.launches,
                             .node = node,
                             .bytes = work->bytes};
  for (int i = 0; i < 3; i++) {
    item->work.grid[i] = (int32_t)work->grid[i];
    item->work.block[i] = (int32_t)work->block[i];
  }
  recorder->timer.is_running = start(recorder, work, item) == TENON_OK;
  if (!recorder->timer.is_running) abandon(recorder);
}

static bool add_launch(tn_recorder *recorder, tn_launch launch) {
  launch.id = ++recorder->timer.launches;
  return tn_ledger_add(&recorder->ledger, &launch);
}

void tn_timer_begin(tn_recorder *recorder, const tn_work *work) {
  if (!recorder->observation && add_launch(recorder, tn_recorder_launch(recorder)))
    begin_node(recorder, work, 0);
}

void tn_timer_end(tn_recorder *recorder, tenon_status status) {
  if (!recorder->timer.is_running) return;
  recorder->timer.is_running = false;
  if (status == TENON_OK && record(recorder, last_timed(recorder)->events[1]) == TENON_OK) {
    tn_release_stream(recorder);
  } else {
    abandon(recorder);
  }
}

tenon_status tn_timer_launch(tn_recorder *recorder, tn_launch launch, const tn_work *nodes) {
  const bool has_room = launch.expected > 0 && add_launch(recorder, launch);
  for (size_t i = 0; i < launch.expected; i++) {
    if (has_room) begin_node(recorder, &nodes[i], i);
    const tenon_status status =
        TN_DRIVER_CALL(recorder->target, graphs->launch_work(&nodes[i], recorder->request->stream));
    tn_timer_end(recorder, status);
    TENON_TRY(status);
  }
  return TENON_OK;
}

static tenon_status time_nothing(const tn_recorder *recorder, delay_kind kind, timed *item,
                                 int64_t *delay) {
  const tn_target target = recorder->target;
  tenon_status status = get_ready(recorder, item);
  if (status == TENON_OK) status = record(recorder, item->events[0]);
  if (status == TENON_OK && kind == KERNEL_DELAY)
    status = TN_DRIVER_CALL(target, streams->hold(recorder->request->stream, NULL, 0, 0));
  if (status == TENON_OK) status = record(recorder, item->events[1]);
  tn_release_stream(recorder);
  TENON_TRY(status);
  TENON_TRY(TN_DRIVER_CALL(target, events->wait(item->events[1])));
  TENON_TRY(TN_DRIVER_CALL(target, events->elapsed(item->events[0], item->events[1], delay)));
  if (kind == KERNEL_DELAY) *delay -= EMPTY_KERNEL;
  return TENON_OK;
}

static tenon_status measure_delay(const tn_recorder *recorder, delay_kind kind, int64_t *least) {
  timed item = {0};
  tenon_status status = TENON_OK;
  *least = LONGEST_DELAY;
  for (int i = 0; i < DELAY_SAMPLES && status == TENON_OK; i++) {
    int64_t delay = LONGEST_DELAY;
    status = time_nothing(recorder, kind, &item, &delay);
    if (delay < *least) *least = delay > 0 ? delay : 0;
  }
  free_timed(recorder, &item);
  return status;
}

tenon_status tn_timer_read(tn_recorder *recorder, void *last, int64_t last_time) {
  const tn_target target = recorder->target;
  int64_t delays[DELAY_KINDS] = {-1, -1};
  TN_FOR_EACH(timed, item, &recorder->timer.timed) {
    int64_t *delay = &delays[item->delay], duration, to_last;
    if (*delay < 0) TENON_TRY(measure_delay(recorder, item->delay, delay));
    TENON_TRY(TN_DRIVER_CALL(target, events->elapsed(item->events[0], item->events[1], &duration)));
    TENON_TRY(TN_DRIVER_CALL(target, events->elapsed(item->events[1], last, &to_last)));
    item->work.end = last_time - to_last;
    item->work.start = item->work.end - (duration > *delay ? duration - *delay : 0);
  }
  TN_FOR_EACH(const timed, item, &recorder->timer.timed)
  tn_ledger_file(&recorder->ledger, &item->work);
  return TENON_OK;
}

void tn_timer_free(tn_recorder *recorder) {
  TN_FOR_EACH(const timed, item, &recorder->timer.timed) free_timed(recorder, item);
  tn_free(recorder->timer.timed.items);
  recorder->timer = (tn_timer){0};
}

// Giving the recorded events their GPU times, and merging their work in among them.
#include "profiler/recorder.h"
#include "runtime/base/clock.h"

// A plain flush leaves out a buffer that also holds another request's unfinished work. That
// usually passes within these tries, which disturb nobody.
enum { PLAIN_FLUSHES = 20, FLUSH_INTERVAL = 250 * TN_MICROSECOND };

// `last` passed at `last_time`. Times are taken back from there, as the stream was idle then.
static tenon_status time_by_marks(tn_recorder *recorder, void *last, int64_t last_time) {
  TN_FOR_EACH(tn_recorded, recorded, &recorder->recorded) {
    if (!recorded->marks[0] || !recorded->marks[1]) continue;
    int64_t start, end;
    TENON_TRY(TN_DRIVER_CALL(recorder->target, events->elapsed(recorded->marks[0], last, &start)));
    TENON_TRY(TN_DRIVER_CALL(recorder->target, events->elapsed(recorded->marks[1], last, &end)));
    recorded->event.gpu = (tenon_interval){last_time - start, start - end};
  }
  return TENON_OK;
}

static tenon_status read_events(tn_recorder *recorder) {
  const tn_target target = recorder->target;
  void *last;
  TENON_TRY(TN_DRIVER_CALL(target, events->create(true, &last)));
  tenon_status status = TN_DRIVER_CALL(target, events->record(last, recorder->request->stream));
  if (status == TENON_OK) status = TN_DRIVER_CALL(target, events->wait(last));
  const int64_t last_time = tn_now() - recorder->began;
  if (status == TENON_OK) status = time_by_marks(recorder, last, last_time);
  if (status == TENON_OK) status = tn_timer_read(recorder, last, last_time);
  TN_DRIVER_RELEASE(target, events->destroy(last));
  return status;
}

// What does not arrive is counted as lost, so a failure here does not fail the trace.
static void collect_work(tn_recorder *recorder) {
  const tn_cupti_client *cupti = &recorder->profiling->cupti;
  for (int i = 0; i < PLAIN_FLUSHES && !tn_ledger_is_complete(&recorder->ledger); i++) {
    if (i > 0) tn_sleep(FLUSH_INTERVAL);
    (void)cupti->tracer->flush(false);
  }
  if (!tn_ledger_is_complete(&recorder->ledger) && tn_cupti_drain(cupti) != TENON_OK) {
    tn_save_message(&recorder->note);
  }
  tn_ledger_close(&recorder->ledger);
}

typedef struct merger {
  tn_recorder *recorder;
  tenon_trace_event *events;
  size_t count;
  size_t moved;     // How many recorded events are among them.
  int64_t *places;  // Where each of those went.
  const tn_gpu_work *previous;
} merger;

static tenon_trace_event *append(merger *m, const tenon_trace_event *source,
                                 int64_t recorded_parent) {
  tenon_trace_event *event = &m->events[m->count++];
  *event = *source;
  event->struct_size = sizeof *event;
  event->parent = recorded_parent < 0 ? -1 : m->places[recorded_parent];
  event->depth = event->parent < 0 ? 0 : m->events[event->parent].depth + 1;
  return event;
}

static void move_recorded(merger *m, size_t end) {
  for (; m->moved < end; m->moved++) {
    tenon_trace_event *source = &((tn_recorded *)m->recorder->recorded.items)[m->moved].event;
    m->places[m->moved] = append(m, source, source->parent) - m->events;
    source->name = source->details = NULL;
  }
}

static void widen(tenon_interval *outer, tenon_interval inner) {
  if (outer->duration < 0) *outer = inner;
  const int64_t outer_end = outer->start + outer->duration,
                inner_end = inner.start + inner.duration;
  if (inner.start < outer->start) outer->start = inner.start;
  outer->duration = (inner_end > outer_end ? inner_end : outer_end) - outer->start;
}

// A dependent launch starts early only to wait, so its time counts from the end of the one before.
static tenon_interval time_of(merger *m, const tn_gpu_work *work) {
  const tn_gpu_work *previous = m->previous;
  const bool waited = previous && previous->stream == work->stream && previous->end > work->start &&
                      previous->end <= work->end;
  const int64_t start = waited ? previous->end : work->start;
  m->previous = work;
  return (tenon_interval){start - m->recorder->began_on_tracer, work->end - start};
}

static void add_work(merger *m, const tn_gpu_work *work, int64_t launched, int64_t parent) {
  tn_recorder *recorder = m->recorder;
  char name[TN_LONGEST_NAME], shape[96];
  tn_demangle(work->name, name, sizeof name);
  snprintf(shape, sizeof shape, "grid %dx%dx%d, block %dx%dx%d", work->grid[0], work->grid[1],
           work->grid[2], work->block[0], work->block[1], work->block[2]);
  const tenon_trace_event event = {
      .kind = work->kind,
      .name = tn_copy_text(name),
      .details = work->kind == TENON_EVENT_KERNEL ? tn_copy_text(shape) : "",
      .host = {launched, 0},
      .gpu = time_of(m, work),
      .bytes = work->bytes};
  if (!event.name || !event.details) {
    tn_free_event(&event);
    recorder->lost++;
    return;
  }
  append(m, &event, parent);
}

// A graph's work goes under its steps only if all of it is there to be counted off.
static void merge_launch(merger *m, const tn_launch *launch, const tn_ledger_entry *entries,
                         size_t count) {
  const tn_recorded *recorded = m->recorder->recorded.items;
  size_t step = launch->position - (count == launch->expected ? launch->step_count : 0);
  for (size_t node = 0; node < count; node++) {
    while (step < launch->position && recorded[step].end_node <= node) step++;
    const bool in_step = step < launch->position && recorded[step].first_node <= node;
    move_recorded(m, step + in_step);
    add_work(m, &entries[node].work, launch->time, in_step ? (int64_t)step : launch->parent);
  }
  if (count < launch->expected) m->recorder->lost += (int64_t)(launch->expected - count);
}

static void merge_ledger(merger *m) {
  const tn_ledger *ledger = &m->recorder->ledger;
  const tn_launch *launches = ledger->launches.items;
  const tn_ledger_entry *entries = ledger->entries.items;
  for (size_t launch = 0, first = 0, end = 0; launch < ledger->launches.count;
       launch++, first = end) {
    while (end < ledger->entries.count && entries[end].launch == launch) end++;
    merge_launch(m, &launches[launch], end > first ? entries + first : NULL, end - first);
  }
  m->recorder->lost += (int64_t)ledger->refused;
}

tenon_status tn_assemble_trace(tn_recorder *recorder, tenon_trace *trace) {
  tn_recorder_unwind(recorder, 0);
  TENON_TRY(tn_request_drain(recorder->request));
  const int64_t duration = tn_now() - recorder->began;
  if (recorder->level == TENON_PROFILE_CUPTI) {
    collect_work(recorder);
  } else if (recorder->request->stream) {
    TENON_TRY(read_events(recorder));
  }

  const size_t most = recorder->recorded.count + recorder->ledger.entries.count;
  merger m = {.recorder = recorder,
              .events = trace->events.items = tn_calloc(most, sizeof *m.events),
              .places = tn_calloc(recorder->recorded.count, sizeof *m.places)};
  if (!m.events || !m.places) {
    tn_free(m.places);
    return TENON_OUT_OF_MEMORY;
  }
  merge_ledger(&m);
  move_recorded(&m, recorder->recorded.count);
  tn_free(m.places);
  for (size_t i = m.count; i-- > 0;) {
    const tenon_trace_event *event = &m.events[i];
    if (event->parent >= 0 && event->gpu.duration >= 0)
      widen(&m.events[event->parent].gpu, event->gpu);
  }
  trace->events.count = m.count;
  trace->note = recorder->note;
  trace->summary = (tenon_trace_summary){.struct_size = sizeof trace->summary,
                                         .level = recorder->level,
                                         .note = trace->note.text,
                                         .device = tenon_request_device(recorder->request),
                                         .duration_ns = duration,
                                         .event_count = (int64_t)m.count,
                                         .lost_events = recorder->lost};
  return TENON_OK;
}

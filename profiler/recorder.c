#include "profiler/recorder.h"

#include "profiler/observer.h"
#include "runtime/base/clock.h"
#include "runtime/graph/capture.h"

// Whose launches this thread is making.
static _Thread_local tn_recorder *launcher;

static tn_recorded *recorded_at(const tn_recorder *recorder, int64_t index) {
  return (tn_recorded *)recorder->recorded.items + index;
}

static int64_t innermost_event(const tn_recorder *recorder) {
  const size_t kept = recorder->depth < TN_DEEPEST_EVENT ? recorder->depth : TN_DEEPEST_EVENT;
  return kept ? recorder->scopes[kept - 1].innermost : -1;
}

// Returns its index, or -1 if it is lost.
static int64_t add_event(tn_recorder *recorder, tenon_event_kind kind, const char *name) {
  const bool fits = recorder->recorded.count < recorder->profiling->capacity;
  char *copy = fits ? tn_copy_text(name) : NULL;
  tn_recorded *added = copy ? TN_ARRAY_PUSH(&recorder->recorded, tn_recorded) : NULL;
  if (!added) {
    tn_free(copy);
    recorder->lost++;
    return -1;
  }
  added->event = (tenon_trace_event){.kind = kind,
                                     .name = copy,
                                     .details = "",
                                     .parent = innermost_event(recorder),
                                     .host = TN_NO_TIME,
                                     .gpu = TN_NO_TIME};
  return (int64_t)recorder->recorded.count - 1;
}

void tn_recorder_add_queue(tn_recorder *recorder, int64_t duration) {
  recorder->began -= duration;
  recorder->began_on_tracer -= duration;
  const int64_t index = add_event(recorder, TENON_EVENT_SPAN, "queue");
  if (index >= 0) recorded_at(recorder, index)->event.host = (tenon_interval){0, duration};
}

static void set_details(tenon_trace_event *event, const char *details) {
  const char *copy = details[0] ? tn_copy_text(details) : NULL;
  if (copy) event->details = copy;
}

// Returns NULL on failure, and the event then has no GPU time.
static void *mark_stream(const tn_recorder *recorder) {
  void *mark, *stream = recorder->request->stream;
  // A span may begin or end while the host captures the stream.
  if (!stream || recorder->observation ||
      (recorder->request->callers_stream &&
       tn_refuse_hosts_capture(recorder->target, stream) != TENON_OK) ||
      TN_DRIVER_CALL(recorder->target, events->create(true, &mark)) != TENON_OK) {
    return NULL;
  }
  if (TN_DRIVER_CALL(recorder->target, events->record(mark, stream)) == TENON_OK) return mark;
  TN_DRIVER_RELEASE(recorder->target, events->destroy(mark));
  return NULL;
}

void tn_recorder_mark(tn_recorder *recorder, int64_t index) {
  if (index >= 0 && !recorded_at(recorder, index)->marks[0])
    recorded_at(recorder, index)->marks[0] = mark_stream(recorder);
}

void tn_recorder_note_unseen(tn_recorder *recorder, int64_t index) {
  tenon_set_error_message("the kernels that %s launched itself are not listed: %s",
                          index >= 0 ? recorded_at(recorder, index)->event.name : "an op",
                          tenon_error_message());
  tn_save_message(&recorder->note);
}

static tn_arena_usage memory_of(const tn_recorder *recorder) {
  return recorder->request->allocator->usage(recorder->request->arena);
}

static void open_scope(tn_recorder *recorder, tenon_event_kind kind, const char *name) {
  tn_observer_attribute(recorder);
  if (recorder->depth >= TN_DEEPEST_EVENT) {
    recorder->depth++;
    recorder->lost++;
    return;
  }
  tn_scope scope = {
      .is_span = kind == TENON_EVENT_SPAN, .index = -1, .innermost = innermost_event(recorder)};
  const tn_range_marker *ranges = recorder->profiling->ranges;
  if (ranges && scope.is_span) scope.range = ranges->start(name);
  if (ranges && !scope.is_span) ranges->push(name);
  if (recorder->level != TENON_PROFILE_OFF) scope.index = add_event(recorder, kind, name);
  if (scope.index >= 0) {
    tn_recorded *recorded = recorded_at(recorder, scope.index);
    scope.innermost = scope.index;
    scope.allocated_before = memory_of(recorder).allocated;
    if (recorder->level == TENON_PROFILE_OPS) recorded->marks[0] = mark_stream(recorder);
    recorded->event.host.start = tn_now() - recorder->began;
  }
  recorder->scopes[recorder->depth++] = scope;
}

// Returns the scope's event, if it has one.
static tenon_trace_event *close_scope(tn_recorder *recorder) {
  tn_observer_attribute(recorder);
  if (--recorder->depth >= TN_DEEPEST_EVENT) return NULL;
  const tn_scope *scope = &recorder->scopes[recorder->depth];
  const tn_range_marker *ranges = recorder->profiling->ranges;
  if (ranges && scope->is_span) ranges->end(scope->range);
  if (ranges && !scope->is_span) ranges->pop();
  if (scope->index < 0 || recorder->level == TENON_PROFILE_OFF) return NULL;
  tn_recorded *recorded = recorded_at(recorder, scope->index);
  tenon_trace_event *event = &recorded->event;
  event->host.duration = tn_now() - recorder->began - event->host.start;
  if (recorded->marks[0]) recorded->marks[1] = mark_stream(recorder);
  const tn_arena_usage memory = memory_of(recorder);
  event->bytes = memory.allocated - scope->allocated_before;
  event->live_bytes = memory.live;
  return event;
}

void tn_recorder_unwind(tn_recorder *recorder, size_t depth) {
  while (recorder->depth > depth) close_scope(recorder);
}

void tn_recorder_enter(tn_recorder *recorder, tn_step *step) {
  step->depth = recorder->depth;
  step->outer = launcher;
  open_scope(recorder, TENON_EVENT_OP, step->name);
  launcher = recorder->level == TENON_PROFILE_CUPTI && !step->queues_nothing ? recorder : NULL;
}

void tn_recorder_leave(tn_recorder *recorder, const tn_step *step, tenon_status status) {
  launcher = step->outer;
  tn_recorder_unwind(recorder, step->depth + 1);
  tenon_trace_event *event = recorder->depth > step->depth ? close_scope(recorder) : NULL;
  if (!event) return;
  event->status = status;
  set_details(event, tn_describe_step(step).text);
}

void tenon_span_begin(tenon_request *request, const char *name) {
  if (request && request->recorder && !tn_is_forked_child)
    open_scope(request->recorder, TENON_EVENT_SPAN, name ? name : "");
}

void tenon_span_end(tenon_request *request) {
  tn_recorder *recorder = request ? request->recorder : NULL;
  if (!recorder || recorder->depth == 0 || tn_is_forked_child) return;
  if (recorder->depth > TN_DEEPEST_EVENT || recorder->scopes[recorder->depth - 1].is_span)
    close_scope(recorder);
}

tn_launch tn_recorder_launch(const tn_recorder *recorder) {
  return (tn_launch){.time = tn_now() - recorder->began,
                     .parent = innermost_event(recorder),
                     .position = recorder->recorded.count,
                     .expected = 1};
}

// Returns how many events it added.
static size_t add_steps(tn_recorder *recorder, const tn_capture *capture) {
  const size_t before = recorder->recorded.count;
  TN_FOR_EACH(const tn_outline_step, step, &capture->outline) {
    const int64_t index = add_event(recorder, TENON_EVENT_OP, step->name);
    if (index < 0) continue;
    tn_recorded *recorded = recorded_at(recorder, index);
    set_details(&recorded->event, step->shapes.text);
    recorded->event.live_bytes = memory_of(recorder).live;
    recorded->first_node = step->first_node;
    recorded->end_node = step->end_node;
  }
  return recorder->recorded.count - before;
}

static tenon_status replay_node_by_node(tn_recorder *recorder, const tn_capture *capture,
                                        const tn_array *work) {
  const size_t steps = add_steps(recorder, capture);
  tn_launch launch = tn_recorder_launch(recorder);
  launch.expected = work->count;
  launch.step_count = steps;
  return tn_timer_launch(recorder, launch, work->items);
}

tenon_status tn_recorder_replay(tn_recorder *recorder, const tn_capture *capture,
                                tn_executable *executable) {
  if (recorder->level == TENON_PROFILE_KERNELS) {
    tn_array work = {0};
    const bool is_listed =
        TN_DRIVER_CALL(recorder->target, graphs->list_work(capture->graph, &work)) == TENON_OK;
    const tenon_status status =
        is_listed ? replay_node_by_node(recorder, capture, &work) : TENON_OK;
    tn_free(work.items);
    if (is_listed) return status;
    tn_recorder_note_unseen(recorder, innermost_event(recorder));
    tn_recorder_mark(recorder, innermost_event(recorder));
  } else if (recorder->level == TENON_PROFILE_CUPTI) {
    recorder->next_launch_nodes = capture->work_nodes;
    recorder->next_launch_steps = add_steps(recorder, capture);
  }
  const tenon_status status =
      tn_executable_launch(executable, capture->graph, recorder->request->stream);
  recorder->next_launch_nodes = 1;
  recorder->next_launch_steps = 0;
  return status;
}

void tn_note_launch(uint32_t id) {
  tn_recorder *recorder = launcher;
  if (!recorder || recorder->next_launch_nodes == 0) return;
  tn_launch launch = tn_recorder_launch(recorder);
  launch.id = id;
  launch.expected = recorder->next_launch_nodes;
  launch.step_count = recorder->next_launch_steps;
  tn_ledger_add(&recorder->ledger, &launch);
}

void tn_recorder_truncate(tn_recorder *recorder, size_t count) {
  for (; recorder->recorded.count > count; recorder->recorded.count--) {
    const tn_recorded *last = recorded_at(recorder, (int64_t)recorder->recorded.count - 1);
    tn_free_event(&last->event);
    for (int i = 0; i < 2; i++) {
      if (last->marks[i]) TN_DRIVER_RELEASE(recorder->target, events->destroy(last->marks[i]));
    }
  }
}

void tn_recorder_stop(tn_recorder *recorder) {
  tn_recorder_truncate(recorder, 0);
  tn_free(recorder->recorded.items);
  recorder->recorded = (tn_array){0};
  if (recorder->level >= TENON_PROFILE_KERNELS) {
    tn_timer_free(recorder);
    tn_ledger_close(&recorder->ledger);
    tn_ledger_free(&recorder->ledger);
  }
  if (recorder->level == TENON_PROFILE_CUPTI) tn_cupti_release(&recorder->profiling->cupti);
  recorder->level = TENON_PROFILE_OFF;
}

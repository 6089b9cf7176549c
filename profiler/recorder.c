#include "profiler/recorder.h"

#include "runtime/capture.h"
#include "runtime/clock.h"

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

static void set_details(tenon_trace_event *event, const char *details) {
  const char *copy = details[0] ? tn_copy_text(details) : NULL;
  if (copy) event->details = copy;
}

// Returns NULL on failure, and the event then has no GPU time.
static void *mark_stream(const tn_recorder *recorder) {
  void *mark, *stream = recorder->request->stream;
  if (recorder->level != TENON_PROFILE_OPS || !stream ||
      TN_DRIVER_CALL(recorder->target, events->create(true, &mark)) != TENON_OK) {
    return NULL;
  }
  if (TN_DRIVER_CALL(recorder->target, events->record(mark, stream)) == TENON_OK) return mark;
  TN_DRIVER_RELEASE(recorder->target, events->destroy(mark));
  return NULL;
}

static tn_arena_usage memory_of(const tn_recorder *recorder) {
  return recorder->request->allocator->usage(recorder->request->arena);
}

static void open_scope(tn_recorder *recorder, tenon_event_kind kind, const char *name) {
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
    recorded->marks[0] = mark_stream(recorder);
    recorded->event.host.start = tn_now() - recorder->began;
  }
  recorder->scopes[recorder->depth++] = scope;
}

// Returns the scope's event, if it has one.
static tenon_trace_event *close_scope(tn_recorder *recorder) {
  if (--recorder->depth >= TN_DEEPEST_EVENT) return NULL;
  const tn_scope *scope = &recorder->scopes[recorder->depth];
  const tn_range_marker *ranges = recorder->profiling->ranges;
  if (ranges && scope->is_span) ranges->end(scope->range);
  if (ranges && !scope->is_span) ranges->pop();
  if (scope->index < 0 || recorder->level == TENON_PROFILE_OFF) return NULL;
  tn_recorded *recorded = recorded_at(recorder, scope->index);
  tenon_trace_event *event = &recorded->event;
  event->host.duration = tn_now() - recorder->began - event->host.start;
  recorded->marks[1] = mark_stream(recorder);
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
  launcher = recorder->level == TENON_PROFILE_KERNELS && !step->queues_nothing ? recorder : NULL;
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

void tn_recorder_expect_graph(tn_recorder *recorder, const tn_capture *capture) {
  recorder->next_launch_nodes = capture ? capture->work_nodes : 1;
  recorder->next_launch_steps = 0;
  if (!capture || recorder->level != TENON_PROFILE_KERNELS) return;
  TN_FOR_EACH(const tn_outline_step, step, &capture->outline) {
    const int64_t index = add_event(recorder, TENON_EVENT_OP, step->name);
    if (index < 0) continue;
    tn_recorded *recorded = recorded_at(recorder, index);
    set_details(&recorded->event, step->shapes.text);
    recorded->event.live_bytes = memory_of(recorder).live;
    recorded->first_node = step->first_node;
    recorded->end_node = step->end_node;
    recorder->next_launch_steps++;
  }
}

void tn_note_launch(uint32_t id) {
  tn_recorder *recorder = launcher;
  if (!recorder || recorder->next_launch_nodes == 0) return;
  const tn_launch launch = {.id = id,
                            .time = tn_now() - recorder->began,
                            .parent = innermost_event(recorder),
                            .position = recorder->recorded.count,
                            .expected = recorder->next_launch_nodes,
                            .step_count = recorder->next_launch_steps};
  tn_ledger_add(&recorder->ledger, &launch);
}

void tn_recorder_stop(tn_recorder *recorder) {
  TN_FOR_EACH(const tn_recorded, recorded, &recorder->recorded) {
    tn_free_event(&recorded->event);
    for (int i = 0; i < 2; i++) {
      if (recorded->marks[i])
        TN_DRIVER_RELEASE(recorder->target, events->destroy(recorded->marks[i]));
    }
  }
  tn_free(recorder->recorded.items);
  recorder->recorded = (tn_array){0};
  if (recorder->level == TENON_PROFILE_KERNELS) {
    tn_ledger_close(&recorder->ledger);
    tn_ledger_free(&recorder->ledger);
    tn_cupti_release(&recorder->profiling->cupti);
  }
  recorder->level = TENON_PROFILE_OFF;
}

#include "profiler/observer.h"

#include "profiler/recorder.h"
#include "runtime/base/clock.h"

enum { LONGEST_HOLD_MS = 5 };

typedef struct tn_observation {
  tn_capture_stream *borrowed;
  void *stream;      // The request's own.
  int64_t event;     // The op that is observed.
  tn_array origins;  // A tn_launch for each node.
  bool has_run;      // Some of its work has, so the code cannot be run again.
  void *after_hold;  // For an op, an event.
  bool is_held, hold_ended_early;
  // Why the capture came to nothing.
  tenon_status failure;
  tn_saved_message reason;
} tn_observation;

static tenon_status note_failure(tn_observation *o, tenon_status status) {
  if (status != TENON_OK && o->failure == TENON_OK) {
    o->failure = status;
    tn_save_message(&o->reason);
  }
  return status;
}

static tenon_status attribute(tn_recorder *recorder, void **graph) {
  tn_observation *o = recorder->observation;
  size_t nodes;
  TENON_TRY(
      TN_DRIVER_CALL(recorder->target, graphs->count_captured(o->borrowed->stream, graph, &nodes)));
  while (o->origins.count < nodes) {
    tn_launch *origin = TN_ARRAY_PUSH(&o->origins, tn_launch);
    if (!origin) return TENON_OUT_OF_MEMORY;
    *origin = tn_recorder_launch(recorder);
  }
  return TENON_OK;
}

void tn_observer_attribute(tn_recorder *recorder) {
  void *graph;
  if (recorder->observation) note_failure(recorder->observation, attribute(recorder, &graph));
}

// Outside a capture, CUDA has done with such memory by the time that the call returns.
static tenon_status check_copy(const tn_recorder *recorder, const tn_work *copy) {
  tn_place from, to;
  TENON_TRY(TN_DRIVER_CALL(recorder->target, memory->locate(copy->from, &from)));
  TENON_TRY(TN_DRIVER_CALL(recorder->target, memory->locate(copy->to, &to)));
  if (from != TN_PAGEABLE && to != TN_PAGEABLE) return TENON_OK;
  return TENON_FAIL(TENON_UNSUPPORTED, "it copies host memory that is not pinned");
}

static tenon_status hold_has_ended(const tn_recorder *recorder, const tn_observation *o,
                                   bool *ended) {
  return TN_DRIVER_CALL(recorder->target, events->has_passed(o->after_hold, ended));
}

// Where every launch blocks, as under a debugger, the hold is over at once and can tell nothing.
static tenon_status begin_hold(const tn_recorder *recorder, tn_observation *o) {
  bool ended;
  TENON_TRY(tn_hold_stream(recorder, (int64_t)LONGEST_HOLD_MS * TN_MILLISECOND));
  TENON_TRY(TN_DRIVER_CALL(recorder->target, events->record(o->after_hold, o->stream)));
  TENON_TRY(hold_has_ended(recorder, o, &ended));
  o->is_held = !ended;
  return TENON_OK;
}

static tenon_status check_hold(const tn_recorder *recorder, tn_observation *o) {
  if (o->is_held) TENON_TRY(hold_has_ended(recorder, o, &o->hold_ended_early));
  if (!o->hold_ended_early) return TENON_OK;
  return TENON_FAIL(TENON_INVALID_STATE, "it waits for the device, or takes the host over %d ms",
                    LONGEST_HOLD_MS);
}

static tenon_status list_work(tn_recorder *recorder, tn_array *list) {
  void *graph;
  TENON_TRY(attribute(recorder, &graph));
  TENON_TRY(check_hold(recorder, recorder->observation));
  TENON_TRY(TN_DRIVER_CALL(recorder->target, graphs->list_work(graph, list)));
  TN_FOR_EACH(const tn_work, work, list) {
    if (work->kind == TN_WORK_COPY) TENON_TRY(check_copy(recorder, work));
  }
  return TENON_OK;
}

// Launches `list`, if that is not NULL.
static tenon_status end_capture(tn_recorder *recorder, const tn_array *list) {
  tn_observation *o = recorder->observation;
  tenon_request *request = recorder->request;
  void *graph = NULL;
  tn_release_stream(recorder);
  tenon_status status = note_failure(
      o,
      TN_DRIVER_MAKE(recorder->target, graphs->end_capture(o->borrowed->stream, &tn_made), &graph));
  recorder->observation = NULL;
  request->stream = o->stream;
  o->has_run = list && status == TENON_OK;
  for (size_t i = 0; list && i < list->count && status == TENON_OK; i++) {
    status = tn_timer_launch(recorder, ((const tn_launch *)o->origins.items)[i],
                             (const tn_work *)list->items + i);
  }
  tn_timeline_hold(request->timeline, false);
  if (graph) TN_DRIVER_RELEASE(recorder->target, graphs->destroy(graph));
  return status;
}

// After a failure the capture may stay open, where it swallows whatever the code still queues.
static tenon_status submit(tn_recorder *recorder) {
  tn_observation *o = recorder->observation;
  tn_array list = {0};
  tenon_status status = o->failure ? TENON_FAIL(o->failure, "%s", o->reason.text)
                                   : note_failure(o, list_work(recorder, &list));
  if (status == TENON_OK) status = end_capture(recorder, &list);
  tn_free(list.items);
  return status;
}

static tenon_status move_request(tenon_request *request, void *stream) {
  TENON_TRY(tn_timeline_precede(request->timeline, tn_stamp(), request->device->target, stream));
  tn_timeline_move(request->timeline, request->stream = stream);
  return TENON_OK;
}

tenon_status tn_observer_submit(tn_recorder *recorder) {
  tn_observation *o = recorder->observation;
  if (!o) return TENON_OK;
  const tenon_status status = submit(recorder);
  o->has_run |= !recorder->observation;  // Or will, on a stream that is no longer captured.
  TENON_TRY(status);
  TENON_TRY(move_request(recorder->request, o->borrowed->stream));
  tn_recorder_mark(recorder, o->event);
  return TENON_OK;
}

// Keeps the thread's error message.
static void move_back(tenon_request *request, const tn_observation *o) {
  tn_saved_message message;
  tn_save_message(&message);
  if (request->stream == o->stream || move_request(request, o->stream) != TENON_OK) {
    TN_DRIVER_RELEASE(request->device->target, streams->wait(o->borrowed->stream));
    tn_timeline_move(request->timeline, request->stream = o->stream);
  }
  tn_restore_message(&message);
}

static tenon_status begin_capture(tn_recorder *recorder, tn_observation *o) {
  tenon_request *request = recorder->request;
  o->origins.count = 0;
  o->failure = TENON_OK;
  o->hold_ended_early = false;
  if (o->after_hold) TENON_TRY(begin_hold(recorder, o));
  TENON_TRY(TN_DRIVER_CALL(recorder->target, graphs->begin_capture(o->borrowed->stream)));
  tn_timeline_hold(request->timeline, true);
  request->stream = o->borrowed->stream;
  recorder->observation = o;
  return TENON_OK;
}

// Unless some of the work has run, it leaves no trace of the attempt.
static tenon_status try_capture(tn_recorder *recorder, tn_observation *o, tn_queueing_code code,
                                void *context) {
  const size_t depth = recorder->depth, events = recorder->recorded.count;
  if (note_failure(o, begin_capture(recorder, o)) != TENON_OK) {
    tn_release_stream(recorder);
    return o->failure;
  }
  tenon_status status = code(context, o->borrowed->stream);
  if (!recorder->observation) {
    move_back(recorder->request, o);
  } else if (status == TENON_OK) {
    status = submit(recorder);
  }
  tn_observer_attribute(recorder);  // Tells whether the code failed because it broke the capture.
  if (recorder->observation) (void)end_capture(recorder, NULL);
  if (o->has_run) return status;
  tn_recorder_unwind(recorder, depth);
  tn_recorder_truncate(recorder, events);
  return status;
}

// Returns whether the op is known to break captures, and with `learns`, makes it so.
static bool is_uncapturable(tn_profiling *profiling, const tenon_op *op, bool learns) {
  for (int i = 0; op && i < TN_MOST_UNCAPTURABLE; i++) {
    const tenon_op *known = atomic_load(&profiling->uncapturable[i]);
    if (!known && !learns) return false;
    if (!known && atomic_compare_exchange_strong(&profiling->uncapturable[i], &known, op))
      return true;
    if (known == op) return true;
  }
  return false;
}

static tenon_status capture(tn_recorder *recorder, tn_observation *o, const tenon_op *op,
                            tn_queueing_code code, void *context) {
  const tn_target target = recorder->target;
  TENON_TRY(note_failure(
      o, TN_DRIVER_MAKE(target, graphs->take_stream(target.index, &tn_made), &o->borrowed)));
  if (!o->borrowed->is_isolated) {
    return note_failure(o,
                        TENON_FAIL(TENON_UNSUPPORTED, "that takes green contexts, from CUDA 12.4"));
  }
  if (op)
    TENON_TRY(
        note_failure(o, TN_DRIVER_MAKE(target, events->create(false, &tn_made), &o->after_hold)));
  const tenon_status status = try_capture(recorder, o, code, context);
  if (o->has_run || (o->failure != TENON_INVALID_STATE && o->failure != TENON_UNSUPPORTED))
    return status;
  if (!o->hold_ended_early) is_uncapturable(recorder->profiling, op, true);
  // A first launch waits for the device to load its kernel, so a second try may do. And a call that
  // broke the capture left its error in the op's own cudart, where this try finds and clears it.
  return o->failure == TENON_INVALID_STATE ? try_capture(recorder, o, code, context) : status;
}

tenon_status tn_observe(tn_recorder *recorder, const tenon_op *op, bool may_capture,
                        tn_queueing_code code, void *context) {
  const tn_target target = recorder->target;
  may_capture &= !is_uncapturable(recorder->profiling, op, false);
  if (!may_capture) TENON_TRY(tn_observer_submit(recorder));
  if (recorder->observation) return code(context, recorder->request->stream);

  tn_observation o = {.stream = recorder->request->stream,
                      .event = tn_recorder_launch(recorder).parent};
  const tenon_status status = may_capture ? capture(recorder, &o, op, code, context) : TENON_OK;
  tn_free(o.origins.items);
  if (o.after_hold) TN_DRIVER_RELEASE(target, events->destroy(o.after_hold));
  if (o.borrowed) target.driver->graphs->return_stream(o.borrowed);
  if (o.has_run) return status;
  tn_recorder_mark(recorder, o.event);
  TENON_TRY(code(context, recorder->request->stream));
  tenon_set_error_message("%s", o.failure ? o.reason.text : "it cannot be captured");
  tn_recorder_note_unseen(recorder, o.event);
  return TENON_OK;
}

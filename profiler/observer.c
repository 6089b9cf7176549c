#include "profiler/observer.h"

#include "profiler/recorder.h"

typedef struct tn_observation {
  const tn_capture_stream *borrowed;
  void *stream;      // The request's own.
  int64_t event;     // The op that is observed.
  tn_array origins;  // A tn_launch for each node.
  bool has_run;      // Some of its work has, so the code cannot be run again.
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

static tenon_status list_work(tn_recorder *recorder, tn_array *list) {
  void *graph;
  TENON_TRY(attribute(recorder, &graph));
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

// With the stream's context current, a wait for the whole device breaks the capture, and so is
// seen.
static tenon_status run_in_context(const tn_recorder *recorder, const tn_capture_stream *borrowed,
                                   tn_queueing_code code, void *context) {
  const tn_driver *driver = recorder->target.driver;
  tn_thread_state previous;
  TENON_TRY(driver->graphs->enter_context(borrowed, &previous));
  const tenon_status status = code(context, borrowed->stream);
  driver->leave(&previous);
  return status;
}

// Unless some of the work has run, it leaves no trace of the attempt.
static tenon_status try_capture(tn_recorder *recorder, tn_observation *o, tn_queueing_code code,
                                void *context) {
  tenon_request *request = recorder->request;
  const size_t depth = recorder->depth, events = recorder->recorded.count;
  TENON_TRY(note_failure(
      o, TN_DRIVER_CALL(recorder->target, graphs->begin_capture(o->borrowed->stream))));
  tn_timeline_hold(request->timeline, true);
  request->stream = o->borrowed->stream;
  recorder->observation = o;
  tenon_status status = run_in_context(recorder, o->borrowed, code, context);
  if (!recorder->observation) {
    move_back(request, o);
  } else if (status == TENON_OK) {
    status = submit(recorder);
  }
  if (recorder->observation) (void)end_capture(recorder, NULL);
  o->origins.count = 0;
  if (o->has_run) return status;
  tn_recorder_unwind(recorder, depth);
  tn_recorder_truncate(recorder, events);
  return status;
}

// Returns whether the code is known to break captures, and with `learns`, makes it so.
static bool is_uncapturable(tn_profiling *profiling, const void *identity, bool learns) {
  for (int i = 0; i < TN_MOST_UNCAPTURABLE; i++) {
    const void *known = atomic_load(&profiling->uncapturable[i]);
    if (!known && !learns) return false;
    if (!known && atomic_compare_exchange_strong(&profiling->uncapturable[i], &known, identity))
      return true;
    if (known == identity) return true;
  }
  return false;
}

static tenon_status capture(tn_recorder *recorder, tn_observation *o, const void *identity,
                            tn_queueing_code code, void *context) {
  if (!o->borrowed->context) {
    return note_failure(o,
                        TENON_FAIL(TENON_UNSUPPORTED, "that takes green contexts, from CUDA 12.4"));
  }
  tenon_status status = try_capture(recorder, o, code, context);
  const bool broke_it = o->failure == TENON_INVALID_STATE || o->failure == TENON_UNSUPPORTED;
  if (o->has_run || !broke_it) return status;
  is_uncapturable(recorder->profiling, identity, true);
  // The call that failed left its error in the code's own cudart. Code that checks its launches
  // would fail on that, so it gets one more run that leads nowhere, in which to find it.
  return o->failure == TENON_INVALID_STATE ? try_capture(recorder, o, code, context) : status;
}

tenon_status tn_observe(tn_recorder *recorder, const void *identity, tn_queueing_code code,
                        void *context) {
  const tn_target target = recorder->target;
  const bool may_capture = identity && !is_uncapturable(recorder->profiling, identity, false);
  if (!may_capture) TENON_TRY(tn_observer_submit(recorder));
  if (recorder->observation) return code(context, recorder->request->stream);

  tn_observation o = {.stream = recorder->request->stream,
                      .event = tn_recorder_launch(recorder).parent};
  tn_capture_stream *borrowed = NULL;
  note_failure(&o, may_capture ? TN_DRIVER_MAKE(target, graphs->take_stream(target.index, &tn_made),
                                                &borrowed)
                               : TENON_FAIL(TENON_UNSUPPORTED, "it cannot be captured"));
  if ((o.borrowed = borrowed)) {
    const tenon_status status = capture(recorder, &o, identity, code, context);
    tn_free(o.origins.items);
    target.driver->graphs->return_stream(borrowed);
    if (o.has_run) return status;
  }
  tn_recorder_mark(recorder, o.event);
  TENON_TRY(code(context, recorder->request->stream));
  tenon_set_error_message("%s", o.failure ? o.reason.text : "it failed while it was captured");
  tn_recorder_note_unseen(recorder, o.event);
  return TENON_OK;
}

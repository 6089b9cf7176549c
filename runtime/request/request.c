// A request's life: beginning, waiting and ending.
#include "runtime/request/request.h"

#include "runtime/base/settings.h"
#include "runtime/request/request_pool.h"
#include "runtime/tensor/geometry.h"

void tn_request_begin_arenas(tenon_request *request, size_t budget, bool caching) {
  request->budget = budget;
  request->caching = caching;
  if (request->pinned_arena) request->allocator->begin(request->pinned_arena, 0, caching);
  request->allocator->begin(request->arena, budget, caching);
}

void tn_request_end_arenas(tenon_request *request) {
  if (request->pinned_arena) request->allocator->end(request->pinned_arena);
  request->allocator->end(request->arena);
}

static tenon_status open_stream(tenon_request *request, void *callers_stream) {
  const tn_target target = request->device->target;
  if (callers_stream) {
    TENON_TRY(tn_refuse_hosts_capture(target, callers_stream));
  } else if (!request->pooled_stream) {
    TENON_TRY(TN_DRIVER_MAKE(target, streams->create(&tn_made), &request->pooled_stream));
  }
  void *stream = callers_stream ? callers_stream : request->pooled_stream;
  TENON_TRY(tn_timeline_open(request->timeline, stream, callers_stream != NULL));
  request->stream = stream;
  request->callers_stream = callers_stream;
  return TENON_OK;
}

static tenon_status begin(tenon_runtime *runtime, const tenon_request_options *options,
                          tenon_request **out) {
  tn_device *device;
  tenon_request *request;
  TENON_TRY(tn_runtime_find_device(runtime, options->device, &device));
  TENON_REQUIRE(!options->stream || device->target.driver->streams,
                "a stream was given, but the device is the CPU");
  TENON_TRY(device->target.driver->health());
  TENON_TRY(tn_take_request(runtime, device, options->stream, &request));
  if (request->timeline) {
    const tenon_status status = open_stream(request, options->stream);
    if (status != TENON_OK) {
      tn_return_request(request);
      return status;
    }
    tn_timeline_collect(request->timeline);
    request->fault = &request->readback->fault;
  }
  tn_request_begin_arenas(request, options->memory_budget, !options->no_memory_caching);
  request->state = TN_REQUEST_OPEN;
  request->fault_ticket++;
  request->label = NULL;
  request->fill_count = 0;
  request->deadline =
      options->timeout_us ? tn_now() + tn_from_microseconds(options->timeout_us) : 0;
  request->has_replayed_fault = false;
  tn_runtime_retain(runtime);
  *out = request;
  return TENON_OK;
}

tenon_status tenon_request_begin(tenon_runtime *runtime, const tenon_request_options *options,
                                 tenon_request **out) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(out);
  tenon_request_options known = {0};
  TENON_TRY(tn_read_struct("tenon_request_options", options, &known, sizeof known));
  TENON_REQUIRE((unsigned)known.profile <= TENON_PROFILE_CUPTI,
                "%s: %d is not a tenon_profile_level", __func__, known.profile);
  tenon_request *request;
  TENON_TRY(tn_in_context(__func__, begin(runtime, &known, &request)));
  const tenon_status status = known.profile || runtime->options.nvtx_ranges
                                  ? runtime->wiring.profiler->begin(request, &known)
                                  : TENON_OK;
  if (status == TENON_OK) {
    *out = request;
  } else {
    tenon_request_end(request);
  }
  return tn_in_context(__func__, status);
}

tenon_status tn_request_drain(tenon_request *request) {
  TENON_TRY(tn_refuse_in_capture(request, "a wait for the device"));
  if (!request->timeline) return TENON_OK;
  TENON_TRY(tn_request_submit(request));
  const tenon_status status = tn_timeline_wait(request->timeline);
  tn_timeline_collect(request->timeline);
  return status;
}

tenon_status tn_request_queue_copy(tenon_request *request, void *to, const void *from,
                                   size_t bytes) {
  const tn_target target = request->device->target;
  tn_request_begin_work(
      request,
      &(tn_work){.kind = TN_WORK_COPY, .to = to, .from = from, .bytes = bytes, .row_bytes = bytes});
  return tn_request_end_work(
      request, TN_DRIVER_CALL(target, memory->copy(to, from, bytes, request->stream)));
}

tenon_status tn_request_queue_fill(tenon_request *request, void *to, uint8_t value, size_t bytes) {
  const tn_target target = request->device->target;
  tn_request_begin_work(request, &(tn_work){.kind = TN_WORK_FILL, .bytes = bytes});
  return tn_request_end_work(
      request, TN_DRIVER_CALL(target, memory->fill(to, value, bytes, request->stream)));
}

// For an idle stream. Forgets every fault, and returns one of them or NULL.
static const tenon_fault *take_fault(tenon_request *request) {
  const tn_readback_buffer *readback = request->readback;
  const bool in_replay = request->has_replayed_fault && readback->replayed_fault.ticket;
  request->has_replayed_fault = false;
  if (readback->fault.ticket == request->fault_ticket++) return &readback->fault;
  return in_replay ? &readback->replayed_fault : NULL;
}

tenon_status tenon_request_wait(tenon_request *request) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TENON_TRY(tn_in_context(__func__, tn_request_drain(request)));
  const tenon_fault *fault = request->readback ? take_fault(request) : NULL;
  if (!fault) return TENON_OK;
  tenon_set_error_message(fault->format, fault->values[0], fault->values[1], fault->values[2]);
  return tn_in_context(fault->op_name, TENON_INVALID_ARGUMENT);
}

tenon_status tenon_request_poll(tenon_request *request, bool *is_done) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TN_REQUIRE_NON_NULL(is_done);
  TENON_TRY(tn_refuse_in_capture(request, __func__));
  *is_done = true;
  if (!request->timeline) return TENON_OK;
  TENON_TRY(tn_request_submit(request));
  return tn_in_context(__func__, TN_DRIVER_CALL(request->device->target,
                                                streams->is_idle(request->stream, is_done)));
}

void tenon_request_cancel(tenon_request *request) {
  if (request) request->is_cancelled = true;
}

tenon_status tenon_request_check_stop(const tenon_request *request) {
  TENON_REQUIRE(request, "tenon_request_check_stop: request is NULL");
  return tn_check_stop(request);
}

void tenon_request_end(tenon_request *request) {
  if (!request || request->state != TN_REQUEST_OPEN || request->is_capture_context ||
      tn_is_forked_child)
    return;
  tenon_runtime *runtime = request->runtime;
  tn_recorder *recorder = request->recorder;
  request->recorder = NULL;
  request->times_work = false;
  request->deadline = 0;
  atomic_store_explicit(&request->is_cancelled, false, memory_order_relaxed);
  request->state = TN_REQUEST_ENDED;
  if (request->timeline) tn_timeline_close(request->timeline);
  tn_request_end_arenas(request);
  tn_return_request(request);
  if (recorder) runtime->wiring.profiler->discard(recorder);
  tn_runtime_release(runtime);
}

tenon_status tenon_request_follow(tenon_request *request, tenon_request *earlier) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TENON_TRY(tn_check_queueing(__func__, earlier));
  TENON_TRY(tn_refuse_in_capture(request->capture ? request : earlier, __func__));
  if (request == earlier || !earlier->timeline) return TENON_OK;
  if (!request->timeline) return tn_request_drain(earlier);
  TENON_TRY(tn_request_submit(earlier));
  return tn_timeline_precede(earlier->timeline, tn_stamp(), request->device->target,
                             request->timeline->stream);
}

const char *tenon_request_set_node(tenon_request *request, const char *name) {
  if (!request) return NULL;
  const char *previous = request->label;
  request->label = name;
  return previous;
}

tenon_device tenon_request_device(const tenon_request *request) {
  return request ? request->device->info.device : (tenon_device){0};
}

tenon_runtime *tenon_request_runtime(const tenon_request *request) {
  return request ? request->runtime : NULL;
}

void *tenon_request_stream(const tenon_request *request) {
  return request ? request->stream : NULL;
}

tenon_status tenon_tensor_record_stream(tenon_runtime *runtime, const tenon_tensor *tensor,
                                        tenon_device device, void *stream) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TENON_TRY(tn_in_context(__func__, tn_check_tensor("tensor", tensor)));
  tn_device *found;
  TENON_TRY(tn_in_context(__func__, tn_runtime_find_device(runtime, device, &found)));
  if (!found->target.driver->streams) return TENON_OK;
  // A request that begins and ends here leaves a timeline that waits for just the work so far.
  const tenon_request_options options = {.device = device,
                                         .stream = stream ? stream : TN_LEGACY_STREAM};
  tenon_request *request;
  TENON_TRY(tn_in_context(__func__, begin(runtime, &options, &request)));
  tn_timeline_note_use(request->timeline, tensor->storage);
  tenon_request_end(request);
  return TENON_OK;
}

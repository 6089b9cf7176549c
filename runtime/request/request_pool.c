#include "runtime/request/request_pool.h"

// A request that ended with work in flight is passed over, so that the next does not queue behind
// it. With this many such, the oldest is taken anyway, which bounds the streams and handles.
enum { MOST_BUSY_REQUESTS = 16 };

// Makes whatever the request still lacks. After a failure it goes back to the pool as it is.
static tenon_status equip(tenon_request *request) {
  const tn_device *device = request->device;
  const tn_allocator *allocator = request->allocator;
  if (device->target.driver->streams) {
    if (!request->timeline) TENON_TRY(tn_timeline_create(device->target, &request->timeline));
    if (!request->readback) {
      void *readback;
      TENON_TRY(TN_DRIVER_CALL(device->target,
                               memory->allocate(sizeof(tn_readback_buffer), true, &readback)));
      request->readback = memset(readback, 0, sizeof(tn_readback_buffer));
    }
    if (!request->pinned_arena) {
      TENON_TRY(
          allocator->create_arena(device->pinned_heap, request->timeline, &request->pinned_arena));
    }
  }
  return allocator->create_arena(device->heap, request->timeline, &request->arena);
}

static bool would_not_wait(const tenon_request *request, const void *stream) {
  if (!request->timeline || tn_timeline_is_done(request->timeline)) return true;
  if (stream && stream == request->stream && stream != TN_PER_THREAD_STREAM) return true;
  tn_timeline_poll(request->timeline, false);
  return tn_timeline_is_done(request->timeline);
}

static tenon_request **idle_list(tn_device *device, bool for_capture) {
  return for_capture ? &device->idle_capture_contexts : &device->idle_requests;
}

static tenon_request *take_idle(tn_device *device, bool for_capture, const void *stream) {
  pthread_mutex_lock(&device->pool_lock);
  tenon_request **link = idle_list(device, for_capture), **oldest_busy = NULL;
  int busy = 0;
  for (; *link && !would_not_wait(*link, stream); link = &(*link)->next_idle) {
    if (!tn_timeline_can_open((*link)->timeline, stream)) continue;
    if (++busy >= MOST_BUSY_REQUESTS) oldest_busy = link;
  }
  if (!*link && oldest_busy) link = oldest_busy;
  tenon_request *request = *link;
  if (request) *link = request->next_idle;
  pthread_mutex_unlock(&device->pool_lock);
  return request;
}

static tenon_status take(tenon_runtime *runtime, tn_device *device, bool for_capture, void *stream,
                         tenon_request **out) {
  tenon_request *request = take_idle(device, for_capture, stream);
  if (!request) {
    request = tn_calloc(1, sizeof *request);
    if (!request) return TENON_OUT_OF_MEMORY;
    request->runtime = runtime;
    request->device = device;
    request->is_capture_context = for_capture;
    request->allocator = runtime->wiring.allocator;
    atomic_fetch_add(&device->request_count, 1);
  }
  const tenon_status status = request->arena ? TENON_OK : equip(request);
  if (status == TENON_OK) {
    *out = request;
  } else {
    tn_return_request(request);
  }
  return status;
}

tenon_status tn_take_request(tenon_runtime *runtime, tn_device *device, void *stream,
                             tenon_request **out) {
  return take(runtime, device, false, stream, out);
}

tenon_status tn_take_capture_context(tenon_runtime *runtime, tn_device *device,
                                     tenon_request **out) {
  return take(runtime, device, true, NULL, out);
}

void tn_return_request(tenon_request *request) {
  tn_device *device = request->device;
  pthread_mutex_lock(&device->pool_lock);
  tenon_request **list = idle_list(device, request->is_capture_context);
  request->next_idle = *list;
  *list = request;
  pthread_mutex_unlock(&device->pool_lock);
}

void tn_drain_request_pool(tn_device *device) {
  for (tenon_request *request = device->idle_requests; request; request = request->next_idle) {
    if (request->timeline) tn_timeline_finish(request->timeline);
  }
}

static void destroy_all(tn_target target, tenon_request *list) {
  while (list) {
    tenon_request *request = list;
    list = request->next_idle;
    if (request->blas) TN_DRIVER_RELEASE(target, blas->destroy(request->blas));
    if (request->pooled_stream) TN_DRIVER_RELEASE(target, streams->destroy(request->pooled_stream));
    if (request->readback) TN_DRIVER_RELEASE(target, memory->free(request->readback, true));
    if (request->timeline) tn_timeline_destroy(request->timeline);
    tn_free(request);
  }
}

void tn_destroy_request_pool(tn_device *device) {
  destroy_all(device->target, device->idle_requests);
  destroy_all(device->target, device->idle_capture_contexts);
  pthread_mutex_destroy(&device->pool_lock);
}

#include "runtime/graph/pool.h"

#include "runtime/request/request_pool.h"

static tenon_status equip(tenon_graph_pool *pool, tenon_request *request, size_t budget) {
  TENON_TRY(tn_take_capture_context(request->runtime, request->device, &pool->context));
  tenon_request *context = pool->context;
  tn_runtime_retain(context->runtime);
  tn_request_begin_arenas(context, budget, request->caching);
  if (!context->timeline) return TENON_OK;
  TENON_TRY(
      tenon_tensor_empty(request, TENON_UINT8, TENON_DIMS(sizeof(tenon_fault)), &pool->fault));
  context->fault = pool->fault.data;
  context->fault_ticket = 1;
  return TN_DRIVER_MAKE(request->device->target, events->create(false, &tn_made),
                        &pool->last_replay);
}

tenon_status tn_create_graph_pool(tenon_request *request, size_t budget, tenon_graph_pool **out) {
  tenon_graph_pool *pool = tn_calloc(1, sizeof *pool);
  if (!pool) return TENON_OUT_OF_MEMORY;
  atomic_init(&pool->references, 1);
  pthread_mutex_init(&pool->turn, NULL);
  const tenon_status status = equip(pool, request, budget);
  if (status == TENON_OK) {
    *out = pool;
  } else {
    tenon_graph_pool_destroy(pool);
  }
  return status;
}

tenon_status tn_allocate_in_pool(const tenon_graph_pool *pool, tenon_tensor *tensor) {
  pool->context->allocator->hold(pool->context->arena, NULL);
  return tn_request_allocate(pool->context, TENON_LAYOUT_CONTIGUOUS, tensor);
}

tenon_status tn_lend_to_pool(const tenon_graph_pool *pool, tenon_tensor *tensor) {
  if (tensor->storage->home != pool->context->timeline->id) return TENON_OK;
  TENON_SCOPED tenon_tensor owner = *tensor;
  *tensor = (tenon_tensor){0};
  const tenon_external_memory memory = {.struct_size = sizeof memory,
                                        .data = owner.data,
                                        .strides = owner.strides,
                                        .device = owner.device};
  return tenon_tensor_wrap(&memory, owner.dtype, owner.rank, owner.shape, tensor);
}

static tenon_status create(tenon_request *request, size_t bytes, tenon_graph_pool **out) {
  TENON_TRY(tn_refuse_in_capture(request, "a pool"));
  TENON_REQUIRE(out && bytes <= INT64_MAX, "out is NULL, or bytes is too large");
  tenon_graph_pool *pool;
  TENON_TRY(tn_create_graph_pool(request, 0, &pool));
  // One block, which every graph then divides in its own way.
  tenon_tensor block = {.dtype = TENON_UINT8, .rank = 1, .shape = {(int64_t)bytes}};
  const tenon_status status =
      tn_can_share_memory(request) ? tn_allocate_in_pool(pool, &block) : TENON_OK;
  tenon_tensor_release(&block);
  if (status == TENON_OK) {
    *out = pool;
  } else {
    tenon_graph_pool_destroy(pool);
  }
  return status;
}

tenon_status tenon_graph_pool_create(tenon_request *request, size_t bytes, tenon_graph_pool **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  return tn_in_context(__func__, create(request, bytes, out));
}

void tenon_graph_pool_destroy(tenon_graph_pool *pool) {
  if (!pool || tn_is_forked_child || atomic_fetch_sub(&pool->references, 1) != 1) return;
  tenon_request *context = pool->context;
  tenon_tensor_release(&pool->fault);
  if (context) {
    tenon_runtime *runtime = context->runtime;
    if (pool->last_replay)
      TN_DRIVER_RELEASE(context->device->target, events->destroy(pool->last_replay));
    tn_request_end_arenas(context);
    tn_return_request(context);
    tn_runtime_release(runtime);
  }
  pthread_mutex_destroy(&pool->turn);
  tn_free(pool);
}

bool tenon_request_suits_replay(const tenon_request *request, size_t bytes) {
  if (!request || !tn_can_share_memory(request) || request->recorder || request->capture ||
      !request->caching || request->runtime->options.no_memory_caching)
    return false;
  return !request->budget ||
         (bytes <= request->budget &&
          request->allocator->usage(request->arena).live <= request->budget - bytes);
}

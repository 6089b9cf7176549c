// Tensors in memory that a request allocates.
#include "runtime/request/request.h"
#include "runtime/request/transfer.h"
#include "runtime/tensor/geometry.h"

tenon_status tn_request_allocate(tenon_request *request, tenon_layout layout,
                                 tenon_tensor *tensor) {
  size_t bytes;
  TENON_TRY(tn_dense_bytes(tensor->dtype, tensor->rank, tensor->shape, &bytes));
  TENON_TRY(request->allocator->allocate(request->arena, bytes, &tensor->storage));
  tensor->data = tensor->storage->data;
  tensor->device = request->device->info.device;
  tn_set_dense_strides(tensor, layout);
  return TENON_OK;
}

// Not through tn_request_allocate: this is the timed path, and writes each field once, in one loop.
static inline __attribute__((always_inline)) tenon_status make_empty(tenon_request *request,
                                                                     bool on_host,
                                                                     tenon_dtype dtype, int rank,
                                                                     const int64_t *shape,
                                                                     tenon_tensor *out) {
  size_t bytes;
  tenon_storage *storage;
  TENON_REQUIRE(out, "out is NULL");
  TENON_TRY(tn_dense_bytes(dtype, rank, shape, &bytes));
  tn_arena *arena = on_host && request->pinned_arena ? request->pinned_arena : request->arena;
  TENON_TRY(request->allocator->allocate(arena, bytes, &storage));
  out->data = storage->data;
  out->storage = storage;
  out->device = on_host ? tenon_cpu() : request->device->info.device;
  out->dtype = dtype;
  out->rank = rank;
  int64_t stride = 1;
  for (int i = rank - 1; i >= 0; i--) {
    out->shape[i] = shape[i];
    out->strides[i] = stride;
    if (shape[i] > 0) stride *= shape[i];
  }
  return TENON_OK;
}

tenon_status tenon_tensor_empty(tenon_request *request, tenon_dtype dtype, int rank,
                                const int64_t *shape, tenon_tensor *out) {
  TENON_TRY(tn_check_request(__func__, request));
  return tn_in_context(__func__, make_empty(request, false, dtype, rank, shape, out));
}

tenon_status tenon_tensor_empty_host(tenon_request *request, tenon_dtype dtype, int rank,
                                     const int64_t *shape, tenon_tensor *out) {
  TENON_TRY(tn_check_request(__func__, request));
  TENON_TRY(tn_in_context(__func__, make_empty(request, true, dtype, rank, shape, out)));
  // The host writes it now and replays read it later, so a graph can never reuse it.
  if (request->capture) tn_request_note_use(request, out);
  return TENON_OK;
}

tenon_status tenon_tensor_from_values(tenon_request *request, const void *values, tenon_dtype dtype,
                                      int rank, const int64_t *shape, tenon_tensor *out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TN_REQUIRE_NON_NULL(out);
  tenon_tensor tensor = {0};
  TENON_TRY(tn_in_context(__func__, make_empty(request, false, dtype, rank, shape, &tensor)));
  const tenon_status status =
      values || tenon_tensor_count(&tensor) == 0
          ? tn_upload(request, tn_memory_source(values), 0, &tensor)
          : TENON_FAIL(TENON_INVALID_ARGUMENT, "values is NULL, but the tensor is not empty");
  if (status == TENON_OK) {
    *out = tensor;
  } else {
    tenon_tensor_release(&tensor);
  }
  return tn_in_context(__func__, status);
}

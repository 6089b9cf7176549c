// A tensor's references, and tensors over the caller's memory.
#include "runtime/base/errors.h"
#include "runtime/base/fork.h"
#include "runtime/base/host_memory.h"
#include "runtime/base/settings.h"
#include "runtime/device/storage.h"
#include "runtime/tensor/geometry.h"

typedef struct external_storage {
  tenon_storage storage;
  void (*deleter)(void *context);
  void *context;
} external_storage;

static void destroy_external(tenon_storage *storage) {
  external_storage *self = (external_storage *)storage;
  if (self->deleter) self->deleter(self->context);
  tn_free(self);
}

static tenon_status describe_external(const tenon_external_memory *memory, tenon_dtype dtype,
                                      int rank, const int64_t *shape, tenon_tensor *tensor) {
  size_t bytes;
  TENON_TRY(tn_dense_bytes(dtype, rank, shape, &bytes));
  const tenon_device device = memory->device;
  TENON_REQUIRE((unsigned)device.type <= TENON_DEVICE_CUDA && device.index >= 0,
                "device type %d, index %d is not a device", device.type, device.index);
  TENON_REQUIRE(memory->data || bytes == 0, "data is NULL, but the tensor is not empty");
  TENON_REQUIRE((uintptr_t)memory->data % tenon_dtype_size(dtype) == 0 || bytes == 0,
                "data %p is not aligned for %s; tenon_tensor_from_values copies such memory",
                memory->data, tenon_dtype_name(dtype));
  *tensor = (tenon_tensor){.data = memory->data,
                           .device = device.type == TENON_DEVICE_CUDA ? device : tenon_cpu(),
                           .dtype = dtype,
                           .rank = rank};
  for (int i = 0; i < rank; i++) tensor->shape[i] = shape[i];
  tn_set_dense_strides(tensor, TENON_LAYOUT_CONTIGUOUS);
  // A stride that is never stepped can be anything, and is not kept for later arithmetic.
  for (int i = 0; memory->strides && bytes && i < rank; i++) {
    if (shape[i] > 1) tensor->strides[i] = memory->strides[i];
  }
  return TENON_OK;
}

tenon_status tenon_tensor_wrap(const tenon_external_memory *memory, tenon_dtype dtype, int rank,
                               const int64_t *shape, tenon_tensor *out) {
  TN_REQUIRE_NON_NULL(memory);
  TN_REQUIRE_NON_NULL(out);
  tenon_external_memory known = {0};
  tenon_tensor tensor;
  tn_span span;
  TENON_TRY(tn_read_struct("tenon_external_memory", memory, &known, sizeof known));
  TENON_TRY(tn_in_context(__func__, describe_external(&known, dtype, rank, shape, &tensor)));
  TENON_TRY(tn_in_context(__func__, tn_measure_span(&tensor, &span)));

  external_storage *external = tn_malloc(sizeof *external);
  if (!external) return TENON_OUT_OF_MEMORY;
  *external = (external_storage){
      .storage = {.data = span.begin ? (char *)known.data + span.begin : known.data,
                  .destroy = destroy_external},
      .deleter = known.deleter,
      .context = known.context};
  tn_storage_init(&external->storage, (size_t)(span.end - span.begin), 0);
  tensor.storage = &external->storage;
  *out = tensor;
  return TENON_OK;
}

tenon_tensor tenon_tensor_retain(const tenon_tensor *tensor) {
  if (!tensor || !tensor->storage) return (tenon_tensor){0};
  tn_storage_retain(tensor->storage);
  return *tensor;
}

void tenon_tensor_release(tenon_tensor *tensor) {
  if (!tensor || !tensor->storage) return;
  tenon_storage *storage = tensor->storage;
  tensor->storage = NULL;
  tensor->data = NULL;
  if (!tn_is_forked_child) tn_storage_release(storage);
}

bool tenon_tensor_is_pinned(const tenon_tensor *tensor) {
  return tensor && tensor->storage && tensor->storage->pinned;
}

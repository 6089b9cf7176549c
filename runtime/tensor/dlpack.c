#include "tenon/dlpack.h"

#include "runtime/base/errors.h"
#include "runtime/base/fork.h"
#include "runtime/base/host_memory.h"
#include "runtime/device/host_streams.h"
#include "runtime/tensor/dtype.h"
#include "runtime/tensor/geometry.h"

static tenon_status import_dtype(DLDataType type, tenon_dtype *out) {
  for (int dtype = 1; dtype < TN_DTYPE_END && type.lanes == 1; dtype++) {
    if (tn_dtypes[dtype].dlpack_code != type.code || tn_dtypes[dtype].size * 8 != type.bits)
      continue;
    *out = (tenon_dtype)dtype;
    return TENON_OK;
  }
  return TENON_FAIL(TENON_UNSUPPORTED, "no dtype has DLPack code %d, %d bits and %d lanes",
                    type.code, type.bits, type.lanes);
}

static tenon_status import_device(DLDevice device, tenon_device *out) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: *out = tenon_cpu(); return TENON_OK;
    case kDLCUDA:
    case kDLCUDAManaged: *out = tenon_cuda(device.device_id); return TENON_OK;
    default:
      return TENON_FAIL(TENON_UNSUPPORTED, "DLPack device type %d is neither the CPU nor CUDA",
                        device.device_type);
  }
}

static void delete_imported(void *context) {
  DLManagedTensorVersioned *managed = context;
  if (managed->deleter) managed->deleter(managed);
}

static tenon_status follow_producer(DLDevice device, void *stream, tenon_storage *storage) {
  tn_target target;
  if (device.device_type == kDLCPU || stream == TENON_NO_STREAM ||
      !tn_find_host_target(device.device_id, &target)) {
    return TENON_OK;
  }
  TENON_TRY(tn_note_host_write(target, stream ? stream : TN_LEGACY_STREAM, storage));
  return device.device_type == kDLCUDAHost ? tn_follow_writer(storage, target, NULL) : TENON_OK;
}

static tenon_status import(DLManagedTensorVersioned *managed, void *stream, tenon_tensor *out) {
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    return TENON_FAIL(TENON_UNSUPPORTED, "the tensor is DLPack %u.%u, and Tenon reads %d.x",
                      managed->version.major, managed->version.minor, DLPACK_MAJOR_VERSION);
  }
  const DLTensor *source = &managed->dl_tensor;
  tenon_dtype dtype;
  tenon_external_memory memory = {
      .struct_size = sizeof memory,
      .data = source->data ? (char *)source->data + source->byte_offset : NULL,
      .strides = source->strides,
      .deleter = delete_imported,
      .context = managed};
  TENON_TRY(import_dtype(source->dtype, &dtype));
  TENON_TRY(import_device(source->device, &memory.device));
  tenon_tensor tensor;
  TENON_TRY(tenon_tensor_wrap(&memory, dtype, source->ndim, source->shape, &tensor));
  tensor.storage->read_only = managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
  const tenon_status status = follow_producer(source->device, stream, tensor.storage);
  if (status == TENON_OK) {
    *out = tensor;
  } else {
    tn_free(tensor.storage);  // Without its deleter, since the caller keeps the memory.
  }
  return status;
}

tenon_status tenon_tensor_from_dlpack_with_stream(DLManagedTensorVersioned *managed, void *stream,
                                                  tenon_tensor *out) {
  static const char function[] = "tenon_tensor_from_dlpack";
  TENON_REQUIRE(managed && out, "%s: %s is NULL", function, managed ? "out" : "managed");
  TENON_TRY(tn_check_process(function));
  return tn_in_context(function, import(managed, stream, out));
}

tenon_status tenon_tensor_from_dlpack(DLManagedTensorVersioned *managed, tenon_tensor *out) {
  return tenon_tensor_from_dlpack_with_stream(managed, NULL, out);
}

typedef struct exported {
  DLManagedTensorVersioned managed;
  tenon_tensor tensor;
  void *stream;  // The consumer's, or NULL if there is none to wait for.
} exported;

static void delete_exported(DLManagedTensorVersioned *managed) {
  if (!managed) return;
  exported *self = managed->manager_ctx;
  tn_target target;
  if (self->stream && !tn_is_forked_child &&
      tn_find_host_target(self->tensor.device.index, &target))
    tn_note_host_use(target, self->stream, self->tensor.storage);
  tenon_tensor_release(&self->tensor);
  tn_free(self);
}

static tenon_status precede_consumer(const tenon_tensor *tensor, void *stream) {
  tn_target target = {0};
  if (stream == TENON_NO_STREAM || !tn_has_other_writer(tensor->storage, NULL)) return TENON_OK;
  if (tensor->device.type == TENON_DEVICE_CPU)
    return tn_follow_writer(tensor->storage, target, NULL);
  if (!tn_find_host_target(tensor->device.index, &target)) return TENON_OK;
  // A stream that is being captured cannot follow anything, so then the host waits.
  const bool is_captured = tn_refuse_hosts_capture(target, stream) != TENON_OK;
  return tn_follow_writer(tensor->storage, target, is_captured ? NULL : stream);
}

static tenon_status export(const tenon_tensor *tensor, void *stream,
                           DLManagedTensorVersioned **out) {
  TENON_TRY(tn_check_tensor("tensor", tensor));
  TENON_REQUIRE(out, "out is NULL");
  TENON_TRY(precede_consumer(tensor, stream));
  exported *self = tn_malloc(sizeof *self);
  if (!self) return TENON_OUT_OF_MEMORY;
  self->tensor = tenon_tensor_retain(tensor);
  self->stream =
      tensor->device.type == TENON_DEVICE_CUDA && stream != TENON_NO_STREAM ? stream : NULL;
  const tn_dtype_traits *type = &tn_dtypes[tensor->dtype];
  self->managed = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = self,
      .deleter = delete_exported,
      .flags = tensor->storage->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {.data = tenon_tensor_count(tensor) ? tensor->data : NULL,
                    .device = {tensor->device.type == TENON_DEVICE_CUDA ? kDLCUDA : kDLCPU,
                               tensor->device.index},
                    .ndim = tensor->rank,
                    .dtype = {type->dlpack_code, (uint8_t)(type->size * 8), 1},
                    .shape = self->tensor.shape,
                    .strides = self->tensor.strides}};
  *out = &self->managed;
  return TENON_OK;
}

tenon_status tenon_tensor_to_dlpack_with_stream(const tenon_tensor *tensor, void *stream,
                                                DLManagedTensorVersioned **out) {
  static const char function[] = "tenon_tensor_to_dlpack";
  TENON_TRY(tn_check_process(function));
  return tn_in_context(function, export(tensor, stream ? stream : TN_LEGACY_STREAM, out));
}

tenon_status tenon_tensor_to_dlpack(const tenon_tensor *tensor, DLManagedTensorVersioned **out) {
  return tenon_tensor_to_dlpack_with_stream(tensor, NULL, out);
}

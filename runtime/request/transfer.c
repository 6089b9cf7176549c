#include "runtime/request/transfer.h"

#include "runtime/request/step.h"
#include "runtime/tensor/geometry.h"

// Ordinary host memory passes through pinned pieces of this size, so that a large copy pins little
// and the host fills one piece while the last is on its way.
enum { STAGING_BYTES = 4 << 20 };

static size_t byte_count(const tenon_tensor *tensor) {
  return (size_t)tenon_tensor_count(tensor) * tenon_dtype_size(tensor->dtype);
}

static size_t piece_size(size_t bytes_left) {
  return bytes_left < STAGING_BYTES ? bytes_left : STAGING_BYTES;
}

static tenon_status take_staging(tenon_request *request, size_t bytes, tenon_storage **out) {
  TENON_TRY(request->allocator->allocate(request->pinned_arena, bytes, out));
  if (request->capture) request->capture_hooks->keep(request->capture, *out, false);
  return TENON_OK;
}

static tenon_status read_memory(const void *memory, size_t offset, size_t bytes, void *to) {
  memcpy(to, (const char *)memory + offset, bytes);
  return TENON_OK;
}

tn_source tn_memory_source(const void *memory) { return (tn_source){read_memory, memory}; }

static tenon_status upload(tenon_request *request, tn_source source, size_t offset,
                           const tenon_tensor *to) {
  const size_t bytes = byte_count(to);
  if (bytes == 0) return TENON_OK;
  if (!request->timeline) return source.read(source.context, offset, bytes, to->data);
  tn_request_note_use(request, to);
  for (size_t done = 0; done < bytes; done += STAGING_BYTES) {
    const size_t piece = piece_size(bytes - done);
    tenon_storage *staging;
    TENON_TRY(take_staging(request, piece, &staging));
    tenon_status status = source.read(source.context, offset + done, piece, staging->data);
    if (status == TENON_OK) {
      status = tn_request_queue_copy(request, (char *)to->data + done, staging->data, piece);
    }
    tn_storage_release(staging);
    TENON_TRY(status);
  }
  tn_request_note_write(request, to);
  return TENON_OK;
}

tenon_status tn_upload(tenon_request *request, tn_source source, size_t offset,
                       const tenon_tensor *to) {
  tenon_tensor *output = (tenon_tensor *)to;
  return TN_AS_STEP(request, ((tn_step){.name = "upload", .outputs = &output, .output_count = 1}),
                    upload(request, source, offset, to));
}

static tenon_status download(tenon_request *request, const char *from, char *to, size_t bytes) {
  tenon_storage *staging;
  TENON_TRY(take_staging(request, piece_size(bytes), &staging));
  tenon_status status = TENON_OK;
  for (size_t done = 0; done < bytes && status == TENON_OK; done += STAGING_BYTES) {
    const size_t piece = piece_size(bytes - done);
    status = tn_request_queue_copy(request, staging->data, from + done, piece);
    if (status == TENON_OK) status = tn_request_drain(request);
    if (status == TENON_OK) memcpy(to + done, staging->data, piece);
  }
  tn_storage_release(staging);
  return status;
}

static tenon_status check_end(const tenon_request *request, const char *name,
                              const tenon_tensor *tensor) {
  TENON_TRY(tn_check_tensor(name, tensor));
  TENON_REQUIRE(tenon_tensor_is_contiguous(tensor), "%s is not contiguous; use tenon_copy", name);
  TENON_REQUIRE(tensor->device.type == TENON_DEVICE_CPU ||
                    tn_same_device(tensor->device, tenon_request_device(request)),
                "%s is on %s, but the request is on %s", name,
                tn_format_device(tensor->device).text,
                tn_format_device(tenon_request_device(request)).text);
  return TENON_OK;
}

static tenon_status transfer(tenon_request *request, const tenon_tensor *from,
                             const tenon_tensor *to) {
  TENON_TRY(check_end(request, "from", from));
  TENON_TRY(check_end(request, "to", to));
  const size_t bytes = byte_count(from);
  TENON_REQUIRE(from->dtype == to->dtype && bytes == byte_count(to),
                "from is %s %s, but to is %s %s", tenon_dtype_name(from->dtype),
                tenon_format_shape(from->rank, from->shape).text, tenon_dtype_name(to->dtype),
                tenon_format_shape(to->rank, to->shape).text);
  TENON_REQUIRE(!to->storage->read_only, "to is read-only");
  if (bytes == 0 || from->data == to->data) return TENON_OK;
  TENON_REQUIRE(!tn_may_overlap(from, to), "from overlaps to; use tenon_copy");

  if (request->timeline && (tn_is_pageable(from) || tn_is_pageable(to))) {
    TENON_TRY(tn_refuse_in_capture(request, "host memory that is not pinned"));
  }
  TENON_TRY(tn_request_follow_writer(request, from->storage));
  TENON_TRY(tn_request_follow_writer(request, to->storage));
  if (!request->timeline || (tn_is_pageable(from) && tn_is_pageable(to))) {
    memcpy(to->data, from->data, bytes);
    return TENON_OK;
  }
  if (tn_is_pageable(from)) return upload(request, tn_memory_source(from->data), 0, to);
  tn_request_note_use(request, from);
  if (tn_is_pageable(to)) return download(request, from->data, to->data, bytes);
  tn_request_note_use(request, to);
  TENON_TRY(tn_request_queue_copy(request, to->data, from->data, bytes));
  tn_request_note_write(request, to);
  return TENON_OK;
}

tenon_status tenon_tensor_transfer(tenon_request *request, const tenon_tensor *from,
                                   const tenon_tensor *to) {
  TENON_TRY(tn_check_queueing(__func__, request));
  tenon_tensor *output = (tenon_tensor *)to;
  const tn_step step = {
      .name = "transfer", .inputs = &from, .outputs = &output, .input_count = 1, .output_count = 1};
  return tn_in_context(__func__, TN_AS_STEP(request, step, transfer(request, from, to)));
}

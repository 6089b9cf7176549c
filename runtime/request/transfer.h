// Moving bytes between the host and a device.
#ifndef TENON_RUNTIME_REQUEST_TRANSFER_H_
#define TENON_RUNTIME_REQUEST_TRANSFER_H_

#include "tenon/request.h"

// Somewhere on the host that bytes can be read from: memory, or a file.
typedef struct tn_source {
  tenon_status (*read)(const void *context, size_t offset, size_t bytes, void *to);
  const void *context;
} tn_source;

tn_source tn_memory_source(const void *memory);

// Fills a contiguous tensor on the request's device from `offset` on, and is then done with the
// source.
tenon_status tn_upload(tenon_request *request, tn_source source, size_t offset,
                       const tenon_tensor *to);

#endif  // TENON_RUNTIME_REQUEST_TRANSFER_H_

// Each device's stock of requests. It grows to the most that were ever in use at once.
#ifndef TENON_RUNTIME_REQUEST_REQUEST_POOL_H_
#define TENON_RUNTIME_REQUEST_REQUEST_POOL_H_

#include "runtime/request/request.h"

// `stream` is the caller's stream that the request will have, or NULL.
tenon_status tn_take_request(tenon_runtime *runtime, tn_device *device, void *stream,
                             tenon_request **out);
tenon_status tn_take_capture_context(tenon_runtime *runtime, tn_device *device,
                                     tenon_request **out);
void tn_return_request(tenon_request *request);

// Shutting down takes two steps, between which the heaps close: waiting for all work, and freeing.
void tn_drain_request_pool(tn_device *device);
void tn_destroy_request_pool(tn_device *device);

#endif  // TENON_RUNTIME_REQUEST_REQUEST_POOL_H_

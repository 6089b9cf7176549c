// Ordering against streams that no request has: those of a DLPack producer or consumer.
//
// Such calls name no runtime, so this is the process's. A mark is a closed timeline that stands for
// what was queued on one of these streams up to some moment.
#ifndef TENON_RUNTIME_DEVICE_HOST_STREAMS_H_
#define TENON_RUNTIME_DEVICE_HOST_STREAMS_H_

#include "runtime/device/writers.h"

// For each runtime that has a GPU. Marks outlive their calls only while there is one, and the last
// release waits for them.
void tn_host_streams_retain(const tn_driver *driver, int device_count);
void tn_host_streams_release(void);

// Returns false if there is no such GPU, and so nothing to order.
bool tn_find_host_target(int device, tn_target *out);

// What `stream` has queued so far writes the storage, which nobody else has yet.
tenon_status tn_note_host_write(tn_target target, void *stream, tenon_storage *storage);
// What it has queued so far may use the storage.
void tn_note_host_use(tn_target target, void *stream, tenon_storage *storage);

#endif  // TENON_RUNTIME_DEVICE_HOST_STREAMS_H_

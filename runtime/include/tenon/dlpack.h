// Exchanging tensors with other libraries through DLPack 1.x, without copying.
//
// DLPack carries no stream, so the other library is taken to use CUDA's legacy default stream, as
// in Python's __dlpack__. The _with_stream variants name another.
#ifndef TENON_DLPACK_H_
#define TENON_DLPACK_H_

#include "tenon/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

struct DLManagedTensorVersioned;

// In place of a stream, for a caller that orders the work itself.
#define TENON_NO_STREAM ((void *)-1)  // NOLINT(performance-no-int-to-ptr)

// On success the tensor owns `managed`, and runs its deleter as tenon_tensor_wrap would. On
// failure the caller still owns it. Ops refuse to write a tensor that was flagged read-only.
//
// Calls that use the tensor run after what the stream has queued so far. For pinned host memory,
// this waits for that. It gives TENON_INVALID_STATE while the stream is being captured.
TENON_MUST_USE tenon_status tenon_tensor_from_dlpack(struct DLManagedTensorVersioned *managed,
                                                     tenon_tensor *out);
TENON_MUST_USE tenon_status tenon_tensor_from_dlpack_with_stream(
    struct DLManagedTensorVersioned *managed, void *stream, tenon_tensor *out);

// `*out` holds a reference of its own until its deleter is called, and the stream must live as
// long.
//
// What the stream queues from now on runs after the calls that write the tensor. For host memory,
// this waits for those. The memory is not reused until the stream has finished what it had queued
// when the deleter was called.
TENON_MUST_USE tenon_status tenon_tensor_to_dlpack(const tenon_tensor *tensor,
                                                   struct DLManagedTensorVersioned **out);
TENON_MUST_USE tenon_status tenon_tensor_to_dlpack_with_stream(
    const tenon_tensor *tensor, void *stream, struct DLManagedTensorVersioned **out);

#ifdef __cplusplus
}
#endif

#endif  // TENON_DLPACK_H_

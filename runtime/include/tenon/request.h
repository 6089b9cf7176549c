// A request is one unit of serving work: a device, a stream, and options that hold for it alone.
//
// One thread uses a request at a time, and it can be any thread. On a GPU, calls queue work and
// return; results can be read after tenon_request_wait. On the CPU, calls finish before returning.
#ifndef TENON_REQUEST_H_
#define TENON_REQUEST_H_

#include "tenon/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_request tenon_request;

// See tenon/profiler.h.
typedef enum tenon_profile_level {
  TENON_PROFILE_OFF = 0,
  TENON_PROFILE_OPS = 1,      // Each op's shapes, times and memory.
  TENON_PROFILE_KERNELS = 2,  // Adds kernels, copies and fills, which then run one at a time.
  // The same from CUPTI, as they really overlap. Slows and pauses the other requests, and needs the
  // runtime's sole_cuda_user.
  TENON_PROFILE_CUPTI = 3,
} tenon_profile_level;

// Zero is the default for every field but the first.
typedef struct tenon_request_options {
  size_t struct_size;  // sizeof(tenon_request_options)
  tenon_device device;
  // The caller's cudaStream_t, which must live until the request ends. NULL takes a pooled stream;
  // pass cudaStreamLegacy for the default stream. With cudaStreamPerThread the request stays on
  // the thread that began it. While the caller captures the stream, calls that would queue work on
  // it or wait for it give TENON_INVALID_STATE.
  void *stream;
  size_t memory_budget;  // The most live bytes that the request may hold on its device.
  bool no_memory_caching;
  tenon_profile_level profile;
  // With N above 1, only every Nth of the runtime's requests that sample like this is profiled.
  uint64_t profile_one_in;
  // Once the request is this old it stops, as if it were cancelled, but with TENON_TIMED_OUT.
  uint64_t timeout_us;
  // How long the work had waited before the request began. A trace opens with a span for that.
  uint64_t queued_us;
} tenon_request_options;

// `options` may be NULL.
TENON_MUST_USE tenon_status tenon_request_begin(tenon_runtime *runtime,
                                                const tenon_request_options *options,
                                                tenon_request **out);

// Waits for the queued work. Reports, once, a bad value that a kernel met in GPU memory; the
// request stays usable after that.
TENON_MUST_USE tenon_status tenon_request_wait(tenon_request *request);

// Tells whether the queued work has finished, so that tenon_request_wait would not block.
TENON_MUST_USE tenon_status tenon_request_poll(tenon_request *request, bool *is_done);

// Makes the request's op calls, replays and model runs give TENON_CANCELLED from now on, those in
// progress too. Work that a GPU has been given still runs. Any thread may call this while another
// uses the request, but not once that may have ended it.
void tenon_request_cancel(tenon_request *request);

// Gives TENON_CANCELLED or TENON_TIMED_OUT if an op call would, for a loop that may make none.
TENON_MUST_USE tenon_status tenon_request_check_stop(const tenon_request *request);

// Ends the request without waiting: queued work still runs. Does nothing for NULL. A trace that was
// not taken is dropped, and if that ends the last use of CUPTI, its teardown does wait.
void tenon_request_end(tenon_request *request);

// Makes what `request` queues from now on run after what `earlier` has queued so far. Counts as a
// use of both. A call already follows the calls that wrote its tensors, so this is for work of your
// own on either stream, and for overwriting a tensor that `earlier` may still be reading.
TENON_MUST_USE tenon_status tenon_request_follow(tenon_request *request, tenon_request *earlier);

// Names the node of a model that the next calls belong to, for tenon_request_wait to put in front
// of a bad value that their kernels meet. Returns the name to put back after them, or NULL.
const char *tenon_request_set_node(tenon_request *request, const char *name);

tenon_device tenon_request_device(const tenon_request *request);
tenon_runtime *tenon_request_runtime(const tenon_request *request);

// The request's cudaStream_t, on which the caller may queue work of its own. NULL on the CPU.
void *tenon_request_stream(const tenon_request *request);

// Allocates a contiguous, uninitialised tensor on the request's device.
TENON_MUST_USE tenon_status tenon_tensor_empty(tenon_request *request, tenon_dtype dtype, int rank,
                                               const int64_t *shape, tenon_tensor *out);

// The same on the host. For a GPU request the memory is pinned, so copies need no staging.
TENON_MUST_USE tenon_status tenon_tensor_empty_host(tenon_request *request, tenon_dtype dtype,
                                                    int rank, const int64_t *shape,
                                                    tenon_tensor *out);

// Copies contiguous host `values` into a new tensor on the request's device. The caller may reuse
// `values` as soon as this returns, and they need no alignment.
TENON_MUST_USE tenon_status tenon_tensor_from_values(tenon_request *request, const void *values,
                                                     tenon_dtype dtype, int rank,
                                                     const int64_t *shape, tenon_tensor *out);

// Copies the bytes of one contiguous tensor into another of the same type and size, each on the
// host or on the request's device. tenon_copy takes any strides and types.
//
// Pinned memory is read and written in stream order. Other host memory is staged through pinned
// memory and is done with on return, so a copy into it waits for the stream.
TENON_MUST_USE tenon_status tenon_tensor_transfer(tenon_request *request, const tenon_tensor *from,
                                                  const tenon_tensor *to);

// Keeps `tensor`'s memory from being reused until the work queued so far on `stream`, a
// cudaStream_t of `device`, has finished. Only for work outside Tenon: ops do this themselves.
TENON_MUST_USE tenon_status tenon_tensor_record_stream(tenon_runtime *runtime,
                                                       const tenon_tensor *tensor,
                                                       tenon_device device, void *stream);

#ifdef __cplusplus
}
#endif

#endif  // TENON_REQUEST_H_

// CUDA's streams and events.
#include "runtime/device/cuda/libcuda.h"

static tenon_status read_poll(cudaError_t result, const char *what, bool *finished) {
  *finished = result == cudaSuccess;
  return result == cudaErrorNotReady ? TENON_OK : tenon_cuda_status((int)result, what);
}

static tenon_status create_stream(void **stream) {
  return TN_CUDART(cudaStreamCreateWithFlags, (cudaStream_t *)stream, cudaStreamNonBlocking);
}

static tenon_status destroy_stream(void *stream) { return TN_CUDART(cudaStreamDestroy, stream); }

static tenon_status wait_for_stream(void *stream) {
  return TN_CUDART(cudaStreamSynchronize, stream);
}

static tenon_status is_idle(void *stream, bool *idle) {
  return read_poll(cudaStreamQuery(stream), "cudaStreamQuery", idle);
}

static tenon_status is_capturing(void *stream, bool *capturing) {
  enum cudaStreamCaptureStatus state;
  const cudaError_t error = cudaStreamIsCapturing(stream, &state);
  const tenon_status status = tenon_cuda_status((int)error, "cudaStreamIsCapturing");
  *capturing = error != cudaSuccess || state != cudaStreamCaptureStatusNone;
  return error == cudaErrorStreamCaptureImplicit ? TENON_OK : status;
}

static tenon_status follow(void *stream, void *event) {
  return TN_CUDART(cudaStreamWaitEvent, stream, event, 0);
}

const tn_stream_driver tn_cuda_stream_driver = {
    create_stream, destroy_stream, wait_for_stream,    is_idle,
    is_capturing,  follow,         tn_cuda_hold_stream};

static tenon_status create_event(bool timed, void **event) {
  return TN_CUDART(cudaEventCreateWithFlags, (cudaEvent_t *)event,
                   timed ? cudaEventDefault : cudaEventDisableTiming);
}

static tenon_status destroy_event(void *event) { return TN_CUDART(cudaEventDestroy, event); }

static tenon_status record(void *event, void *stream) {
  return TN_CUDART(cudaEventRecord, event, stream);
}

static tenon_status wait_for_event(void *event) { return TN_CUDART(cudaEventSynchronize, event); }

static tenon_status has_passed(void *event, bool *passed) {
  return read_poll(cudaEventQuery(event), "cudaEventQuery", passed);
}

static tenon_status elapsed(void *first, void *second, int64_t *nanoseconds) {
  float milliseconds;
  TENON_TRY(TN_CUDART(cudaEventElapsedTime, &milliseconds, first, second));
  *nanoseconds = (int64_t)(milliseconds * 1e6);
  return TENON_OK;
}

const tn_event_driver tn_cuda_event_driver = {create_event,   destroy_event, record,
                                              wait_for_event, has_passed,    elapsed};

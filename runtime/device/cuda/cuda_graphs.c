// CUDA's stream capture and graphs.
#include "runtime/base/host_memory.h"
#include "runtime/device/cuda/libcuda.h"

// The relaxed mode forbids no thread anything, the host's own included.
static tenon_status begin_capture(void *stream) {
  return TN_CUDART(cudaStreamBeginCapture, stream, cudaStreamCaptureModeRelaxed);
}

static tenon_status count_captured(void *stream, void **out, size_t *nodes) {
  enum cudaStreamCaptureStatus state;
  cudaGraph_t graph = NULL;
#if CUDART_VERSION >= 13000
  TENON_TRY(TN_CUDART(cudaStreamGetCaptureInfo, stream, &state, NULL, &graph, NULL, NULL, NULL));
#else
  TENON_TRY(TN_CUDART(cudaStreamGetCaptureInfo, stream, &state, NULL, &graph, NULL, NULL));
#endif
  if (state != cudaStreamCaptureStatusActive) {
    return TENON_FAIL(TENON_INVALID_STATE, "a CUDA call that cannot be captured broke the capture");
  }
  *out = graph;
  return TN_CUDART(cudaGraphGetNodes, graph, NULL, nodes);
}

static tenon_status end_capture(void *stream, void **graph) {
  return TN_CUDART(cudaStreamEndCapture, stream, (cudaGraph_t *)graph);
}

tenon_status tn_cuda_get_nodes(void *graph, CUgraphNode **nodes, size_t *count) {
  TENON_TRY(TN_CUDART(cudaGraphGetNodes, graph, NULL, count));
  *nodes = (CUgraphNode *)tn_calloc(*count, sizeof(CUgraphNode));
  if (!*nodes) return TENON_OUT_OF_MEMORY;
  const tenon_status status =
      *count ? TN_CUDART(cudaGraphGetNodes, graph, *nodes, count) : TENON_OK;
  if (status != TENON_OK) tn_free((void *)*nodes);
  return status;
}

static tenon_status count_work(void *graph, size_t *work) {
  CUgraphNode *nodes;
  size_t count;
  *work = 0;
  TENON_TRY(tn_cuda_get_nodes(graph, &nodes, &count));
  tenon_status status = TENON_OK;
  for (size_t i = 0; i < count && status == TENON_OK; i++) {
    enum cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
    status = TN_CUDART(cudaGraphNodeGetType, nodes[i], &type);
    *work += type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemcpy ||
             type == cudaGraphNodeTypeMemset;
  }
  tn_free(nodes);
  return status;
}

static tenon_status destroy(void *graph) { return TN_CUDART(cudaGraphDestroy, graph); }

static tenon_status instantiate(void *graph, void **executable) {
  return TN_CUDART(cudaGraphInstantiate, (cudaGraphExec_t *)executable, graph, 0);
}

static tenon_status destroy_executable(void *executable) {
  return TN_CUDART(cudaGraphExecDestroy, executable);
}

static tenon_status launch(void *executable, void *stream) {
  return TN_CUDART(cudaGraphLaunch, executable, stream);
}

const tn_graph_driver tn_cuda_graph_driver = {
    .take_stream = tn_cuda_take_capture_stream,
    .return_stream = tn_cuda_return_capture_stream,
    .begin_capture = begin_capture,
    .count_captured = count_captured,
    .end_capture = end_capture,
    .count_work = count_work,
    .destroy = destroy,
    .instantiate = instantiate,
    .destroy_executable = destroy_executable,
    .launch = launch,
    .list_work = tn_cuda_list_work,
    .launch_work = tn_cuda_launch_work,
};

// Reading a graph's nodes, and launching them one by one. This goes through the driver API, which
// unlike cudart knows the kernels of every library in the process.
#include "runtime/base/host_memory.h"
#include "runtime/device/cuda/libcuda.h"

#if CUDA_VERSION >= 12040
#define NODE_FUNCTIONS(X)          \
  X(cuFuncGetName)                 \
  X(cuGraphKernelNodeGetAttribute) \
  X(cuGraphKernelNodeGetParams)    \
  X(cuGraphMemcpyNodeGetParams)    \
  X(cuGraphMemsetNodeGetParams)    \
  X(cuGraphNodeGetDependencies_v2) \
  X(cuGraphNodeGetType)            \
  X(cuLaunchKernelEx)              \
  X(cuMemcpy3DAsync)               \
  X(cuMemsetD2D16Async)            \
  X(cuMemsetD2D32Async)            \
  X(cuMemsetD2D8Async)

#define NODE(function, ...) tenon_cuda_status((int)api.function(__VA_ARGS__), #function)

enum { MOST_DEPENDENCIES = 64 };

static struct {
  NODE_FUNCTIONS(TN_FUNCTION_POINTER)
} api;

static tenon_status describe_kernel(tn_work *work) {
  CUDA_KERNEL_NODE_PARAMS p;
  TENON_TRY(NODE(cuGraphKernelNodeGetParams, work->node, &p));
  *work = (tn_work){.kind = TN_WORK_KERNEL,
                    .grid = {p.gridDimX, p.gridDimY, p.gridDimZ},
                    .block = {p.blockDimX, p.blockDimY, p.blockDimZ},
                    .node = work->node};
  return NODE(cuFuncGetName, &work->name, p.func);
}

static void *address_of(CUmemorytype type, const void *on_host, CUdeviceptr on_device, size_t x) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver API holds addresses as integers.
  return (char *)(type == CU_MEMORYTYPE_HOST ? on_host : (void *)on_device) + x;
}

static tenon_status describe_copy(tn_work *work) {
  CUDA_MEMCPY3D p;
  TENON_TRY(NODE(cuGraphMemcpyNodeGetParams, work->node, &p));
  if (p.srcMemoryType == CU_MEMORYTYPE_ARRAY || p.dstMemoryType == CU_MEMORYTYPE_ARRAY || p.srcY ||
      p.srcZ || p.dstY || p.dstZ) {
    return TENON_FAIL(TENON_UNSUPPORTED, "it copies part of an array");
  }
  work->kind = TN_WORK_COPY;
  work->bytes = p.WidthInBytes * p.Height * p.Depth;
  work->from = address_of(p.srcMemoryType, p.srcHost, p.srcDevice, p.srcXInBytes);
  work->to = address_of(p.dstMemoryType, p.dstHost, p.dstDevice, p.dstXInBytes);
  work->row_bytes = p.WidthInBytes;
  return TENON_OK;
}

static tenon_status describe_fill(tn_work *work) {
  CUDA_MEMSET_NODE_PARAMS p;
  TENON_TRY(NODE(cuGraphMemsetNodeGetParams, work->node, &p));
  work->kind = TN_WORK_FILL;
  work->bytes = p.elementSize * p.width * p.height;
  return TENON_OK;
}

// CUDA lists nodes in the order of their capture, but does not promise to.
static tenon_status check_order(CUgraphNode *nodes, size_t index) {
  CUgraphNode needed[MOST_DEPENDENCIES];
  CUgraphEdgeData edges[MOST_DEPENDENCIES];
  size_t count = MOST_DEPENDENCIES;
  TENON_TRY(NODE(cuGraphNodeGetDependencies_v2, nodes[index], needed, edges, &count));
  bool in_order = count < MOST_DEPENDENCIES;
  for (size_t i = 0; in_order && i < count; i++) {
    size_t place = index;
    while (place > 0 && nodes[place - 1] != needed[i]) place--;
    in_order = place > 0;
  }
  return in_order ? TENON_OK : TENON_FAIL(TENON_UNSUPPORTED, "its nodes cannot be put in order");
}

static tenon_status describe(CUgraphNode node, tn_work *work) {
  CUgraphNodeType type;
  work->node = node;
  TENON_TRY(NODE(cuGraphNodeGetType, node, &type));
  switch (type) {
    case CU_GRAPH_NODE_TYPE_KERNEL: return describe_kernel(work);
    case CU_GRAPH_NODE_TYPE_MEMCPY: return describe_copy(work);
    case CU_GRAPH_NODE_TYPE_MEMSET: return describe_fill(work);
    default: return TENON_FAIL(TENON_UNSUPPORTED, "it queues more than kernels, copies and fills");
  }
}

tenon_status tn_cuda_list_work(void *graph, tn_array *list) {
  static const char *const names[] = {NODE_FUNCTIONS(TN_FUNCTION_NAME) NULL};
  static tn_library library = {.file = TN_LIBCUDA_FILE, .names = names, .table = &api};
  CUgraphNode *nodes;
  size_t count;
  TENON_TRY(tn_load_library(&library));
  TENON_TRY(tn_cuda_get_nodes(graph, &nodes, &count));
  tenon_status status = TENON_OK;
  for (size_t i = 0; i < count && status == TENON_OK; i++) {
    tn_work *work = TN_ARRAY_PUSH(list, tn_work);
    status = work ? describe(nodes[i], work) : TENON_OUT_OF_MEMORY;
    if (status == TENON_OK) status = check_order(nodes, i);
  }
  tn_free((void *)nodes);
  return status;
}

// Of a launch's attributes, only these two change what the kernel computes.
static tenon_status launch_kernel(CUgraphNode node, CUstream stream) {
  CUDA_KERNEL_NODE_PARAMS p;
  CUlaunchAttribute kept[] = {{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE},
                              {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}};
  TENON_TRY(NODE(cuGraphKernelNodeGetParams, node, &p));
  for (int i = 0; i < 2; i++)
    TENON_TRY(NODE(cuGraphKernelNodeGetAttribute, node, kept[i].id, &kept[i].value));
  const CUlaunchConfig config = {
      p.gridDimX,  p.gridDimY,       p.gridDimZ, p.blockDimX, p.blockDimY,
      p.blockDimZ, p.sharedMemBytes, stream,     kept,        kept[1].value.clusterDim.x ? 2 : 1};
  return NODE(cuLaunchKernelEx, &config, p.func, p.kernelParams, p.extra);
}

static tenon_status launch_copy(const tn_work *work, CUstream stream) {
  if (work->bytes == work->row_bytes)
    return tn_cuda_memory_driver.copy(work->to, work->from, work->bytes, stream);
  CUDA_MEMCPY3D p;
  TENON_TRY(NODE(cuGraphMemcpyNodeGetParams, work->node, &p));
  return NODE(cuMemcpy3DAsync, &p, stream);
}

static tenon_status launch_fill(CUgraphNode node, CUstream stream) {
  CUDA_MEMSET_NODE_PARAMS p;
  TENON_TRY(NODE(cuGraphMemsetNodeGetParams, node, &p));
  if (p.height == 1) p.pitch = p.width * p.elementSize;
  switch (p.elementSize) {
    case 1: return NODE(cuMemsetD2D8Async, p.dst, p.pitch, p.value, p.width, p.height, stream);
    case 2: return NODE(cuMemsetD2D16Async, p.dst, p.pitch, p.value, p.width, p.height, stream);
    default: return NODE(cuMemsetD2D32Async, p.dst, p.pitch, p.value, p.width, p.height, stream);
  }
}

tenon_status tn_cuda_launch_work(const tn_work *work, void *stream) {
  switch (work->kind) {
    case TN_WORK_KERNEL: return launch_kernel(work->node, stream);
    case TN_WORK_COPY: return launch_copy(work, stream);
    default: return launch_fill(work->node, stream);
  }
}
#else
tenon_status tn_cuda_list_work(void *graph, tn_array *list) {
  (void)graph, (void)list;
  return TENON_FAIL(TENON_UNSUPPORTED, "this Tenon was built with a CUDA older than 12.4");
}

tenon_status tn_cuda_launch_work(const tn_work *work, void *stream) {
  (void)work, (void)stream;
  return tn_cuda_list_work(NULL, NULL);
}
#endif

// CUDA's plain and virtual memory.
#include "runtime/device/cuda/libcuda.h"

static tenon_status allocate(size_t bytes, bool pinned, void **out) {
  if (!pinned) return TN_CUDART(cudaMalloc, out, bytes);
  return TN_CUDART(cudaHostAlloc, out, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
}

static tenon_status free_memory(void *memory, bool pinned) {
  return pinned ? TN_CUDART(cudaFreeHost, memory) : TN_CUDART(cudaFree, memory);
}

static tenon_status available(size_t *bytes) {
  size_t total;
  return TN_CUDART(cudaMemGetInfo, bytes, &total);
}

static tenon_status copy(void *to, const void *from, size_t bytes, void *stream) {
  return TN_CUDART(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
}

static tenon_status fill(void *memory, uint8_t value, size_t bytes, void *stream) {
  return TN_CUDART(cudaMemsetAsync, memory, value, bytes, stream);
}

static tenon_status locate(const void *memory, tn_place *place) {
  struct cudaPointerAttributes about;
  TENON_TRY(TN_CUDART(cudaPointerGetAttributes, &about, memory));
  *place = about.type == cudaMemoryTypeUnregistered ? TN_PAGEABLE
           : about.type == cudaMemoryTypeHost       ? TN_PINNED
                                                    : TN_ON_DEVICE;
  return TENON_OK;
}

const tn_memory_driver tn_cuda_memory_driver = {allocate, free_memory, available,
                                                copy,     fill,        locate};

static CUmemAllocationProp page_properties(int device) {
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

static tenon_status page_size(int index, size_t *bytes) {
  CUdevice device;
  int supported;
  TENON_TRY(TN_LIBCUDA(cuDeviceGet, &device, index));
  TENON_TRY(TN_LIBCUDA(cuDeviceGetAttribute, &supported,
                       CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device));
  *bytes = 0;
  if (!supported) return TENON_OK;
  const CUmemAllocationProp properties = page_properties(index);
  return TN_LIBCUDA(cuMemGetAllocationGranularity, bytes, &properties,
                    CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
}

static tenon_status reserve(size_t bytes, void **out) {
  return TN_LIBCUDA(cuMemAddressReserve, (CUdeviceptr *)out, bytes, 0, 0, 0);
}

static tenon_status unreserve(void *address, size_t bytes) {
  return TN_LIBCUDA(cuMemAddressFree, (CUdeviceptr)address, bytes);
}

static tenon_status create_page(int device, size_t bytes, uint64_t *page) {
  const CUmemAllocationProp properties = page_properties(device);
  CUmemGenericAllocationHandle handle;
  TENON_TRY(TN_LIBCUDA(cuMemCreate, &handle, bytes, &properties, 0));
  *page = handle;
  return TENON_OK;
}

static tenon_status destroy_page(uint64_t page) { return TN_LIBCUDA(cuMemRelease, page); }

static tenon_status unmap(void *address, size_t bytes) {
  return TN_LIBCUDA(cuMemUnmap, (CUdeviceptr)address, bytes);
}

static tenon_status map(int device, void *address, size_t bytes, uint64_t page) {
  const CUmemAccessDesc access = {.location = page_properties(device).location,
                                  .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  TENON_TRY(TN_LIBCUDA(cuMemMap, (CUdeviceptr)address, bytes, 0, page, 0));
  const tenon_status status = TN_LIBCUDA(cuMemSetAccess, (CUdeviceptr)address, bytes, &access, 1);
  if (status != TENON_OK) TENON_TRY(unmap(address, bytes));
  return status;
}

const tn_page_driver tn_cuda_page_driver = {page_size,    reserve, unreserve, create_page,
                                            destroy_page, map,     unmap};

#include "tests/support/fake_launches.h"

#include <stdlib.h>

#include "tests/support/fake_state.h"

// The linker's names for a function's stand-in, and for the function itself.
#define STAND_IN(function) __asm__("__wrap_" #function)
#define ORIGINAL(function) __asm__("__real_" #function)

enum { MOST_KERNELS = 1024, DEFAULT_SHARED_BYTES = 48 << 10 };

typedef struct kernel {
  fake_kernel listed;
  const void *function;
} kernel;

static kernel kernels[MOST_KERNELS];
static int kernel_count;
static size_t read_ones;

const fake_kernel *fake_kernel_at(int index) {
  return index >= 0 && index < kernel_count ? &kernels[index].listed : NULL;
}

void fake_forget_launches(void) {
  for (int i = 0; i < kernel_count; i++) {
    kernels[i].listed.launched = false;
    kernels[i].listed.dynamic_shared_bytes = 0;
  }
}

void fake_set_read_ones(size_t count) { read_ones = count; }

tenon_status real_read(tenon_call *call, const void *data, size_t bytes, void *out)
    ORIGINAL(tenon_call_read);
tenon_status fake_read(tenon_call *call, const void *data, size_t bytes, void *out)
    STAND_IN(tenon_call_read);

tenon_status fake_read(tenon_call *call, const void *data, size_t bytes, void *out) {
  const int64_t length = 1;
  TENON_TRY(real_read(call, data, bytes, out));
  if (bytes < sizeof length) return TENON_OK;
  for (size_t i = 0; i < bytes; i++) ((uint8_t *)out)[i] = i < read_ones;
  memcpy(out, &length, sizeof length);
  return TENON_OK;
}

#if TN_HAS_CUDA
#include <cuda_runtime_api.h>

// Only the leading parameters, which are all that is needed.
void fake_register(const void *file, const void *function, const char *name)
    STAND_IN(__cudaRegisterFunction);
cudaError_t fake_get_attributes(struct cudaFuncAttributes *out) STAND_IN(cudaFuncGetAttributes);
cudaError_t fake_set_attribute(const void *function, enum cudaFuncAttribute attribute, int value)
    STAND_IN(cudaFuncSetAttribute);
cudaError_t fake_launch(const cudaLaunchConfig_t *config, const void *function)
    STAND_IN(cudaLaunchKernelExC);
cudaError_t fake_get_device_attribute(int *value) STAND_IN(cudaDeviceGetAttribute);
cudaError_t fake_get_cluster_size(int *blocks) STAND_IN(cudaOccupancyMaxPotentialClusterSize);

cudaError_t fake_find_in_driver(const char *name, int (**out)(void))
    STAND_IN(cudaGetDriverEntryPoint);
cudaError_t fake_find_by_version(const char *name, int (**out)(void))
    STAND_IN(cudaGetDriverEntryPointByVersion);

void fake_register(const void *file, const void *function, const char *name) {
  if (kernel_count == MOST_KERNELS) abort();
  kernels[kernel_count++] = (kernel){{.file = file, .mangled_name = name}, function};
}

static kernel *find(const void *function) {
  for (int i = 0; i < kernel_count; i++) {
    if (kernels[i].function == function) return &kernels[i];
  }
  abort();
}

static cudaError_t begin_call(const char *name) {
  switch (fake_begin_call(name)) {
    case TENON_OK: return cudaSuccess;
    case TENON_OUT_OF_MEMORY: return cudaErrorMemoryAllocation;
    case TENON_DEVICE_LOST: return cudaErrorLaunchFailure;
    default: return cudaErrorLaunchOutOfResources;
  }
}

cudaError_t fake_get_attributes(struct cudaFuncAttributes *out) {
  FAKE_LOCKED();
  *out = (struct cudaFuncAttributes){.sharedSizeBytes = 1};  // As for a kernel built for Hopper.
  return begin_call(__func__);
}

cudaError_t fake_set_attribute(const void *function, enum cudaFuncAttribute attribute, int value) {
  FAKE_LOCKED();
  const cudaError_t error = begin_call(__func__);
  if (error == cudaSuccess && attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    find(function)->listed.opted_shared_bytes = (size_t)value;
  }
  return error;
}

cudaError_t fake_get_device_attribute(int *value) {
  FAKE_LOCKED();
  *value = DEFAULT_SHARED_BYTES;
  return begin_call(__func__);
}

static int encode_tensor_map(void) {
  FAKE_LOCKED();
  return (int)begin_call(__func__);
}

cudaError_t fake_find_in_driver(const char *name, int (**out)(void)) {
  FAKE_LOCKED();
  *out = encode_tensor_map;
  return begin_call(name);
}

cudaError_t fake_find_by_version(const char *name, int (**out)(void)) {
  return fake_find_in_driver(name, out);
}

static int largest_cluster(void) {
  return fake_settings.largest_cluster ? fake_settings.largest_cluster : 8;
}

cudaError_t fake_get_cluster_size(int *blocks) {
  FAKE_LOCKED();
  *blocks = largest_cluster();
  return begin_call(__func__);
}

static void check_cluster(const cudaLaunchConfig_t *config) {
  for (unsigned i = 0; i < config->numAttrs; i++) {
    if (config->attrs[i].id != cudaLaunchAttributeClusterDimension) continue;
    const cudaLaunchAttributeValue *size = &config->attrs[i].val;
    const int blocks = (int)(size->clusterDim.x * size->clusterDim.y * size->clusterDim.z);
    if (blocks > largest_cluster()) fake_violate("a cluster was larger than the GPU allows");
    if (blocks > fake_live.largest_cluster_launched) fake_live.largest_cluster_launched = blocks;
  }
}

static bool is_within(dim3 size, dim3 most) {
  return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z;
}

cudaError_t fake_launch(const cudaLaunchConfig_t *config, const void *function) {
  fake_announce_launch();
  FAKE_LOCKED();
  const cudaError_t error = begin_call(__func__);
  fake_live.failed_launches += error != cudaSuccess;
  if (error != cudaSuccess) return error;
  fake_kernel *launched = &find(function)->listed;
  const dim3 block = config->blockDim;
  if (!is_within(config->gridDim, (dim3){INT32_MAX, UINT16_MAX, UINT16_MAX}) ||
      !is_within(block, (dim3){1024, 1024, 64}) || block.x * block.y * block.z > 1024 ||
      config->dynamicSmemBytes >
          (launched->opted_shared_bytes ? launched->opted_shared_bytes : DEFAULT_SHARED_BYTES)) {
    fake_violate("a launch was outside CUDA's limits");
  }
  check_cluster(config);
  launched->launched = true;
  if (config->dynamicSmemBytes > launched->dynamic_shared_bytes)
    launched->dynamic_shared_bytes = config->dynamicSmemBytes;
  fake_queue(config->stream, (fake_work){.is_kernel = true});
  return cudaSuccess;
}
#endif

// Asks CUDA, once for each device, how large a cluster of the greediest blocks can be.
#include "ops/common/kernel_support.cuh"

namespace {

constexpr int LARGEST_PORTABLE_CLUSTER = 8;

__global__ void __launch_bounds__(TN_WARP) never_launched() {}

// With the most shared memory that a block can have, each needs a multiprocessor to itself.
tenon_status ask(const tenon_call *call, int *blocks) {
  int shared_bytes;
  TENON_TRY(tenon_cuda_status(
      cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                             call->device->device.index),
      "cudaDeviceGetAttribute"));
  TENON_TRY(tn_allow_shared_bytes<never_launched>(call, shared_bytes));
  const cudaLaunchConfig_t config = {
      LARGEST_PORTABLE_CLUSTER, TN_WARP, static_cast<size_t>(shared_bytes), nullptr, nullptr, 0};
  return tenon_cuda_status(cudaOccupancyMaxPotentialClusterSize(blocks, never_launched, &config),
                           "cudaOccupancyMaxPotentialClusterSize");
}

}  // namespace

int tn_largest_cluster(const tenon_call *call) {
  static std::atomic<int> of_device[64];
  if (tn_newest_architecture() < 900 || call->device->compute_capability < 90) return 1;
  std::atomic<int> &known = of_device[call->device->device.index];
  int blocks = known;
  if (blocks > 0) return blocks;
  if (ask(call, &blocks) != TENON_OK) return 1;
  // Rounded down to a power of two.
  return known = 1 << (31 - __builtin_clz(tn_max(tn_min(blocks, LARGEST_PORTABLE_CLUSTER), 1)));
}

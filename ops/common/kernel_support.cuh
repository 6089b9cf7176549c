// Small things that many CUDA kernels need.
#ifndef TENON_OPS_COMMON_KERNEL_SUPPORT_CUH_
#define TENON_OPS_COMMON_KERNEL_SUPPORT_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <atomic>
#include <type_traits>

#include "ops/common/op_support.h"
#include "tenon/cuda.cuh"

constexpr int TN_WARP = 32;
constexpr unsigned TN_ALL_LANES = 0xFFFFFFFF;

// Of those in this build, as __CUDA_ARCH__ counts. A newer GPU runs that one's code.
constexpr int tn_newest_architecture() {
  constexpr int built_for[] = {__CUDA_ARCH_LIST__};
  return built_for[sizeof built_for / sizeof *built_for - 1];
}

// The type that sums of T are kept in.
template <typename T>
using tn_sum_t = std::conditional_t<std::is_same_v<T, double>, double, float>;

// N elements that move in one access.
template <typename T, int N>
struct alignas(sizeof(T) * N) tn_vector {
  T at[N];
};

// Elements in the widest access.
template <typename T>
constexpr int tn_vector_width = 16 / sizeof(T);

__host__ __device__ inline bool tn_is_vector_aligned(const void *address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

// Yields function<T>(arguments) for the float type that `dtype` names.
#define TN_DISPATCH_FLOAT(dtype, function, ...)               \
  ((dtype) == TENON_FLOAT32   ? function<float>(__VA_ARGS__)  \
   : (dtype) == TENON_FLOAT64 ? function<double>(__VA_ARGS__) \
   : (dtype) == TENON_FLOAT16 ? function<__half>(__VA_ARGS__) \
                              : function<__nv_bfloat16>(__VA_ARGS__))

// The same for the unsigned type of `size` bytes, for kernels that only move or compare bits.
#define TN_DISPATCH_BITS(size, function, ...)      \
  ((size) == 4   ? function<uint32_t>(__VA_ARGS__) \
   : (size) == 8 ? function<uint64_t>(__VA_ARGS__) \
   : (size) == 2 ? function<uint16_t>(__VA_ARGS__) \
                 : function<uint8_t>(__VA_ARGS__))

template <typename Item>
tenon_status tn_scratch_array(tenon_call *call, int64_t count, Item **out) {
  return tenon_call_scratch(call, count, sizeof(Item), reinterpret_cast<void **>(out));
}

// Scratch that is given back at the end of its scope, so that the rest of the call can have it.
template <typename Item>
class tn_temporary {
 public:
  tn_temporary() = default;
  tn_temporary(const tn_temporary &) = delete;
  tn_temporary &operator=(const tn_temporary &) = delete;
  ~tn_temporary() { tenon_tensor_release(&memory_); }

  tenon_status allocate(tenon_call *call, int64_t count) {
    const int64_t bytes = count * sizeof(Item);
    return tenon_tensor_empty(call->request, TENON_UINT8, 1, &bytes, &memory_);
  }

  Item *data() const { return static_cast<Item *>(memory_.data); }

 private:
  tenon_tensor memory_ = {};
};

// Lets KERNEL have more than 48 KiB of shared memory. Asks CUDA once for each device.
template <auto KERNEL>
tenon_status tn_allow_shared_bytes(const tenon_call *call, int bytes) {
  static std::atomic<uint64_t> devices;
  const uint64_t device = UINT64_C(1) << call->device->device.index;
  if (devices & device) return TENON_OK;
  TENON_TRY(tenon_cuda_status(
      cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
      "cudaFuncSetAttribute"));
  devices |= device;
  return TENON_OK;
}

// The most blocks, up to 8, that a cluster can have on this GPU whatever their size. That is 1
// before Hopper, and can be under 8 on a small MIG slice.
int tn_largest_cluster(const tenon_call *call);

// tenon_launch in clusters of blocks. A GPU without clusters can have those of one block.
template <typename... Parameters, typename... Arguments>
tenon_status tn_launch_clusters(dim3 cluster, const tenon_call *call, void (*kernel)(Parameters...),
                                tenon_launch_shape shape, Arguments... arguments) {
  cudaLaunchAttribute together = {};
  together.id = cudaLaunchAttributeClusterDimension;
  together.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  shape.attributes = &together;
  shape.attribute_count = cluster.x * cluster.y * cluster.z > 1;
  return tenon_launch(call, kernel, shape, arguments...);
}

__device__ inline unsigned tn_shared_address(const void *pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

__device__ inline int64_t tn_thread_index() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t tn_thread_count() { return static_cast<int64_t>(gridDim.x) * blockDim.x; }

// Every lane gets the sum, added in a fixed order.
template <typename T>
__device__ T tn_warp_sum(T value) {
  for (int distance = TN_WARP / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(TN_ALL_LANES, value, distance);
  }
  return value;
}

// Divides by a value fixed at launch, by multiplying where the numbers are below 2^31.
struct tn_divisor {
  int64_t value;
  uint32_t multiplier, shift;
};

inline tn_divisor tn_make_divisor(int64_t value) {
  tn_divisor divisor = {tn_max(value, 1), 0, 0};
  while (divisor.shift < 31 && (INT64_C(1) << divisor.shift) < divisor.value) divisor.shift++;
  // From 2^31 on, a multiplier of 0 and a shift of 31 rightly give every small number 0.
  if (divisor.value <= INT32_MAX) {
    const uint64_t excess = (UINT64_C(1) << divisor.shift) - divisor.value;
    divisor.multiplier = static_cast<uint32_t>((excess << 32) / divisor.value + 1);
  }
  return divisor;
}

// `number` is not negative.
__device__ inline int32_t operator/(int32_t number, const tn_divisor &divisor) {
  const auto bits = static_cast<uint32_t>(number);
  return static_cast<int32_t>((__umulhi(bits, divisor.multiplier) + bits) >> divisor.shift);
}

__device__ inline int64_t operator/(int64_t number, const tn_divisor &divisor) {
  return number <= INT32_MAX ? static_cast<int32_t>(number) / divisor : number / divisor.value;
}

// Returns the remainder, and leaves the quotient in `number`.
template <typename Index>
__device__ Index tn_peel(Index &number, const tn_divisor &divisor) {
  const Index quotient = number / divisor;
  const Index remainder = number - quotient * static_cast<Index>(divisor.value);
  number = quotient;
  return remainder;
}

#endif  // TENON_OPS_COMMON_KERNEL_SUPPORT_CUH_

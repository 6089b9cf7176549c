#include <cublas_v2.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "tests/support/gpu_tools.h"

namespace {

constexpr int THREADS = 256, BLOCKS = 32;

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "gpu_tools: %s\n", cudaGetErrorString(error));
  std::abort();
}

__device__ uint64_t nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// One kernel for all three jobs, because CUDA waits for the device when it first loads a kernel.
__global__ void __launch_bounds__(THREADS)
    work(uint64_t stall, int32_t *to, const int32_t *from, size_t count, int32_t value) {
  for (const uint64_t start = nanoseconds(); nanoseconds() - start < stall;) __nanosleep(1000);
  for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += BLOCKS * THREADS) {
    to[i] = from ? from[i] : value;
  }
}

void launch(void *stream, uint64_t stall, void *to, const void *from, size_t count, int32_t value) {
  work<<<stall ? 1 : BLOCKS, THREADS, 0, static_cast<cudaStream_t>(stream)>>>(
      stall, static_cast<int32_t *>(to), static_cast<const int32_t *>(from), count, value);
  check(cudaGetLastError());
}

__global__ void __launch_bounds__(THREADS) add_one(int32_t *data, size_t count) {
  for (size_t i = threadIdx.x; i < count; i += THREADS) data[i]++;
}

// In pinned memory.
struct occupation {
  void *stream;
  volatile bool must_leave, gave_up, has_arrived[1024];
};

__global__ void __launch_bounds__(1) occupy(occupation *o) {
  constexpr uint64_t PATIENCE = 10'000'000'000;
  o->has_arrived[blockIdx.x] = true;
  __threadfence_system();
  for (const uint64_t start = nanoseconds(); !o->must_leave && !o->gave_up; __nanosleep(10000)) {
    if (nanoseconds() - start > PATIENCE) o->gave_up = true;
  }
}

}  // namespace

void *gpu_occupy(int multiprocessors) {
  int shared_bytes;
  occupation *o;
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
  shared_bytes -= 4096;  // Leaves room for kernels that use none.
  check(cudaFuncSetAttribute(occupy, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  check(cudaMallocHost(&o, sizeof *o));
  new (o) occupation{gpu_create_stream(), false, false, {}};
  occupy<<<multiprocessors, 1, shared_bytes, static_cast<cudaStream_t>(o->stream)>>>(o);
  check(cudaGetLastError());
  for (int i = 0; i < multiprocessors;) i += o->has_arrived[i];
  return o;
}

bool gpu_vacate(void *handle) {
  auto *o = static_cast<occupation *>(handle);
  o->must_leave = true;
  gpu_wait(o->stream);
  gpu_destroy_stream(o->stream);
  const bool was_waiting = !o->gave_up;
  check(cudaFreeHost(o));
  return was_waiting;
}

void *gpu_create_stream(void) {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

void gpu_destroy_stream(void *stream) {
  check(cudaStreamDestroy(static_cast<cudaStream_t>(stream)));
}

void gpu_wait(void *stream) { check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream))); }

void *gpu_per_thread_stream(void) { return cudaStreamPerThread; }

void gpu_stall(void *stream, int milliseconds) {
  launch(stream, milliseconds * UINT64_C(1000000), nullptr, nullptr, 0, 0);
}

void gpu_fill(void *stream, void *data, size_t count, int32_t value) {
  launch(stream, 0, data, nullptr, count, value);
}

void gpu_copy(void *stream, void *to, const void *from, size_t count) {
  launch(stream, 0, to, from, count, 0);
}

void *gpu_take_all_memory(void) {
  auto *blocks = new std::vector<void *>;
  for (size_t size = size_t{16} << 30; size >= 1 << 20; size /= 2) {
    for (void *block; cudaMalloc(&block, size) == cudaSuccess;) blocks->push_back(block);
  }
  (void)cudaGetLastError();
  return blocks;
}

void gpu_give_back_memory(void *taken) {
  auto *blocks = static_cast<std::vector<void *> *>(taken);
  for (void *block : *blocks) check(cudaFree(block));
  delete blocks;
}

int gpu_try_wait(void *stream) { return cudaStreamSynchronize(static_cast<cudaStream_t>(stream)); }

int gpu_try_wait_for_device(void) { return cudaDeviceSynchronize(); }

int gpu_try_copy_bytes(void *stream, void *to, const void *from, size_t bytes) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream));
}

int gpu_try_begin_capture(void *stream) {
  return cudaStreamBeginCapture(static_cast<cudaStream_t>(stream), cudaStreamCaptureModeGlobal);
}

int gpu_try_end_capture(void *stream, size_t *nodes) {
  cudaGraph_t graph;
  const cudaError_t error = cudaStreamEndCapture(static_cast<cudaStream_t>(stream), &graph);
  if (error != cudaSuccess) return cudaGetLastError();
  check(cudaGraphGetNodes(graph, nullptr, nodes));
  return cudaGraphDestroy(graph);
}

int gpu_try_add_one(void *stream, int32_t *data, size_t count) {
  add_one<<<1, THREADS, 0, static_cast<cudaStream_t>(stream)>>>(data, count);
  return cudaGetLastError();
}

void gpu_spoil_cublas(void *opaque) {
  const auto handle = static_cast<cublasHandle_t>(opaque);
  void *library = dlopen(("libcublas.so." + std::to_string(CUBLAS_VER_MAJOR)).c_str(), RTLD_NOW);
  const auto math =
      reinterpret_cast<decltype(&cublasSetMathMode)>(dlsym(library, "cublasSetMathMode"));
  const auto pointers =
      reinterpret_cast<decltype(&cublasSetPointerMode)>(dlsym(library, "cublasSetPointerMode_v2"));
  if (math(handle, CUBLAS_TF32_TENSOR_OP_MATH) || pointers(handle, CUBLAS_POINTER_MODE_DEVICE))
    std::abort();
}

// The runtime owns the devices, the op registry and the allocators. All of it is thread safe.
#ifndef TENON_RUNTIME_H_
#define TENON_RUNTIME_H_

#include "tenon/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_runtime tenon_runtime;

// The version of the library that is running, as "major.minor.patch".
const char *tenon_version(void);

typedef enum tenon_log_level {
  TENON_LOG_INFO = 0,
  TENON_LOG_WARNING = 1,
} tenon_log_level;

// Whether CUPTI is finalized when the last request that needs it ends; see tenon/profiler.h.
typedef enum tenon_teardown {
  TENON_TEARDOWN_BY_VERSION = 0,  // Yes on CUDA 12.6 and later, and no before.
  TENON_TEARDOWN_ON = 1,
  TENON_TEARDOWN_OFF = 2,
} tenon_teardown;

// The vector instructions that CPU kernels use. Each includes those before it.
typedef enum tenon_cpu_isa {
  TENON_ISA_PORTABLE = 1,
  TENON_ISA_AVX2 = 2,
  TENON_ISA_AVX512 = 3,
  TENON_ISA_AVX512_BF16 = 4,
  TENON_ISA_AMX = 5,  // Only for a process that has Linux's permission.
} tenon_cpu_isa;

// Asks Linux to let this process use a Xeon's AMX tiles, and returns whether it may. Runtimes that
// are created afterwards multiply bfloat16 on them. Tenon never asks by itself, since sigaltstack
// from then on refuses any thread a stack under getauxval(AT_MINSIGSTKSZ), about 12 KiB.
bool tenon_enable_amx(void);

// Zero is the default for every field but the first.
typedef struct tenon_runtime_options {
  size_t struct_size;  // sizeof(tenon_runtime_options)
  // Tenon never prints. What it has to say outside a failing call comes here, on any thread.
  void (*log)(void *context, tenon_log_level level, const char *message);
  void *log_context;
  size_t memory_limit;            // The most bytes to reserve for tensors on each device.
  size_t pinned_memory_limit;     // The same for each GPU's pinned host memory.
  bool cpu_only;                  // Never touch CUDA.
  bool no_memory_caching;         // Also set by TENON_NO_MEMORY_CACHING=1.
  bool poison_memory;             // Fill fresh and freed memory. Also set by TENON_POISON_MEMORY=1.
  bool nvtx_ranges;               // Mark every op and span for Nsight. Also set by TENON_NVTX=1.
  tenon_teardown cupti_teardown;  // TEARDOWN_CUPTI overrides this.
  uint32_t cupti_linger_ms;       // How long a teardown waits for another request to need CUPTI.
  uint32_t trace_capacity;  // The most ops, and the most kernels, in one trace. By default 65,536.
  // Declares that nothing in the process uses CUDA but Tenon and the ops that it runs. Only then
  // can CUPTI come and go safely, so without this TENON_PROFILE_CUPTI gives a kernel trace.
  bool sole_cuda_user;
  // The most threads that work on one CPU op, the caller's included. By default, the cores that the
  // process's affinity and cgroup allow. Tenon starts them on first need, unless the host lends its
  // own: `submit_work` then must have some thread call work(argument) once, or return false. That
  // call may come late, since nobody waits for it to start.
  uint32_t cpu_threads;
  bool (*submit_work)(void *context, void (*work)(void *argument), void *argument);
  void *submit_context;
  // Treats every GPU as compute capability 8.0, so that Tenon's kernels for newer ones are not
  // used. Also set by TENON_PORTABLE_KERNELS=1.
  bool portable_kernels;
  bool no_cudnn;  // Leaves cuDNN unloaded even if it is installed. Also set by TENON_NO_CUDNN=1.
  // The most that CPU kernels may use, by default whatever the CPU has. Also set by TENON_CPU_ISA,
  // to portable, avx2, avx512, avx512_bf16 or amx.
  tenon_cpu_isa cpu_isa;
} tenon_runtime_options;

// Waits for queued work and frees everything. Open requests and graphs go on working, and the
// last of them to go finishes the job. Live tensors stay valid. Does nothing for NULL.
void tenon_runtime_destroy(tenon_runtime *runtime);

// The number of usable GPUs. If it is 0, the log callback was told why.
int tenon_runtime_gpu_count(const tenon_runtime *runtime);

typedef struct tenon_device_info {
  size_t struct_size;   // Set this to sizeof(tenon_device_info) before asking.
  tenon_device device;  // Never TENON_DEVICE_DEFAULT.
  char name[128];
  int32_t compute_capability;  // 90 for 9.0. This and the next two are 0 for the CPU.
  int32_t multiprocessors;
  size_t l2_cache_bytes;
  size_t total_memory;  // For the CPU, no more than the process's cgroup allows.
  size_t free_memory;   // As the driver or the system reports it now.
  int64_t streams;      // Request and graph slots made; on a GPU each has a stream.
  int64_t blas_handles;
  int32_t float64_ratio;  // How many times slower a GPU is in float64 than in float32.
  tenon_cpu_isa cpu_isa;  // What kernels use. This and the next are 0 for a GPU.
  int32_t cpu_threads;    // The most that share one op.
} tenon_device_info;

TENON_MUST_USE tenon_status tenon_runtime_device_info(tenon_runtime *runtime, tenon_device device,
                                                      tenon_device_info *info);

// TENON_OK, or TENON_DEVICE_LOST once any call has met a sticky CUDA error. Cheap.
TENON_MUST_USE tenon_status tenon_runtime_health(const tenon_runtime *runtime);

#ifdef __cplusplus
}
#endif

#endif  // TENON_RUNTIME_H_

// For a kernel that is one function of three indices, and the same code on both devices:
//
//   TN_INLINE void body(const job_type *job, int64_t outer, int64_t middle, int64_t inner)
//
// Its header has TN_DECLARE_EACH, and one C file and one CUDA file each have TN_DEFINE_EACH.
#ifndef TENON_OPS_COMMON_EACH_H_
#define TENON_OPS_COMMON_EACH_H_

#include "ops/common/op_support.h"

typedef struct tn_extent {
  int64_t outer, middle, inner;
  int64_t cost;  // About how many elements one call of the body reads.
} tn_extent;

#define TN_EACH_SIGNATURE(name, job_type) \
  TN_C_LINKAGE tenon_status name(const tenon_call *call, const job_type *job, tn_extent extent)

#define TN_DECLARE_EACH(body, job_type)    \
  TN_EACH_SIGNATURE(body##_cpu, job_type); \
  TN_EACH_SIGNATURE(body##_cuda, job_type)

#if defined(TN_HAS_CUDA) && TN_HAS_CUDA
#define TN_EACH(call, body, job, ...) \
  (tn_is_on_gpu(call) ? body##_cuda : body##_cpu)(call, job, (tn_extent){__VA_ARGS__})
#else
#define TN_EACH(call, body, job, ...) body##_cpu(call, job, (tn_extent){__VA_ARGS__})
#endif

#ifdef __CUDACC__
#include "ops/common/kernel_support.cuh"

constexpr int TN_EACH_THREADS = 128;

#define TN_DEFINE_EACH(body, job_type)                                                            \
  __global__ void __launch_bounds__(TN_EACH_THREADS) body##_kernel(                               \
      const __grid_constant__ job_type job, int64_t count, tn_divisor middle, tn_divisor inner) { \
    for (int64_t index = tn_thread_index(); index < count; index += tn_thread_count()) {          \
      int64_t outer = index;                                                                      \
      const int64_t k = tn_peel(outer, inner), j = tn_peel(outer, middle);                        \
      body(&job, outer, j, k);                                                                    \
    }                                                                                             \
  }                                                                                               \
  TN_EACH_SIGNATURE(body##_cuda, job_type) {                                                      \
    const int64_t count = extent.outer * extent.middle * extent.inner;                            \
    if (count == 0) return TENON_OK;                                                              \
    return tenon_launch(call, body##_kernel,                                                      \
                        {tenon_grid_size(count, TN_EACH_THREADS), TN_EACH_THREADS}, *job, count,  \
                        tn_make_divisor(extent.middle), tn_make_divisor(extent.inner));           \
  }

#else
#include "ops/common/stoppable.h"

typedef struct tn_each {
  const void *job;
  tn_extent extent;
} tn_each;

#define TN_DEFINE_EACH(body, job_type)                                                   \
  static void body##_range(void *context, int64_t begin, int64_t end) {                  \
    const job_type job = *(const job_type *)((const tn_each *)context)->job;             \
    const tn_extent e = ((const tn_each *)context)->extent;                              \
    int64_t i = begin / e.inner / e.middle, j = begin / e.inner % e.middle;              \
    for (int64_t k = begin % e.inner; begin < end; begin++) {                            \
      body(&job, i, j, k);                                                               \
      if (++k == e.inner) k = 0, j++;                                                    \
      if (j == e.middle) j = 0, i++;                                                     \
    }                                                                                    \
  }                                                                                      \
  TN_EACH_SIGNATURE(body##_cpu, job_type) {                                              \
    tn_parallel_until_stopped(call, extent.outer * extent.middle * extent.inner,         \
                              TN_ELEMENTS_FOR_A_THREAD / tn_max(4 * extent.cost, 4) + 1, \
                              body##_range, &(tn_each){job, extent});                    \
    return TENON_OK;                                                                     \
  }
#endif

#endif  // TENON_OPS_COMMON_EACH_H_

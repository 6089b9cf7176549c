// For a file named *_simd.c, which is compiled once for each instruction set: portable, AVX2 and
// AVX-512. Most loops are left to the compiler to vectorise. The rest use its vector types.
#ifndef TENON_OPS_COMMON_SIMD_H_
#define TENON_OPS_COMMON_SIMD_H_

#include <math.h>
#if defined(TN_ISA_AVX512) || defined(TN_ISA_AVX2)
#include <immintrin.h>
#endif

#include "ops/common/floats.h"

#if defined(TN_ISA_AVX512)
#define TN_SIMD(name) name##_avx512
#define TN_LANES 16
#elif defined(TN_ISA_AVX2)
#define TN_SIMD(name) name##_avx2
#define TN_LANES 8
#else
#define TN_SIMD(name) name##_portable
#define TN_LANES 4
#endif

// Begins this build's definition of `tenon_status name(parameters)`, of which one is named `call`.
// The portable build also defines `name` itself, which picks among them.
#define TN_SIMD_FUNCTION(name, parameters, arguments)                                        \
  tenon_status name##_portable parameters, name##_avx2 parameters, name##_avx512 parameters; \
  TN_DEFINE_PICKER(name, parameters, arguments)                                              \
  tenon_status TN_SIMD(name) parameters

#if TN_LANES > 4
#define TN_DEFINE_PICKER(name, parameters, arguments)
#elif defined(__x86_64__) && !defined(TN_ONLY_PORTABLE_ISA)
#define TN_DEFINE_PICKER(name, parameters, arguments)             \
  tenon_status name parameters {                                  \
    const tenon_cpu_isa isa = call->device->cpu_isa;              \
    return (isa >= TENON_ISA_AVX512 ? name##_avx512               \
            : isa == TENON_ISA_AVX2 ? name##_avx2                 \
                                    : name##_portable) arguments; \
  }
#else
#define TN_DEFINE_PICKER(name, parameters, arguments) \
  tenon_status name parameters { return name##_portable arguments; }
#endif

// For a large buffer on the stack, whose filling the static analyzer cannot follow.
#ifdef __clang_analyzer__
#define TN_FILLED_LATER = {0}
#else
#define TN_FILLED_LATER
#endif

// Memory of this type needs no more alignment than a float's.
typedef float tn_lanes
    __attribute__((vector_size(TN_LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

// NaN stays.
TN_INLINE tn_lanes tn_clamp_lanes(tn_lanes x, float least, float most) {
#if TN_LANES == 16
  return _mm512_min_ps(_mm512_set1_ps(most), _mm512_max_ps(_mm512_set1_ps(least), x));
#elif TN_LANES == 8
  return _mm256_min_ps(_mm256_set1_ps(most), _mm256_max_ps(_mm256_set1_ps(least), x));
#else
  for (int i = 0; i < TN_LANES; i++) x[i] = x[i] < least ? least : x[i] > most ? most : x[i];
  return x;
#endif
}

TN_INLINE tn_lanes tn_widen_bfloat16_lanes(const void *halves) {
#if TN_LANES == 16
  return (tn_lanes)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(halves)), 16);
#else
  tn_lanes x;
  uint16_t bits[TN_LANES];
  memcpy(bits, halves, sizeof bits);
  for (int i = 0; i < TN_LANES; i++) x[i] = tn_from_bfloat16(bits[i]);
  return x;
#endif
}

TN_INLINE void tn_widen_as(tenon_dtype dtype, const void *restrict from, int64_t step,
                           int64_t count, float *restrict to) {
  if (step == 1) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)tn_load_float(dtype, from, i);
  } else if (step == 0) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)tn_load_float(dtype, from, 0);
  } else {
    for (int64_t i = 0; i < count; i++) to[i] = (float)tn_load_float(dtype, from, i * step);
  }
}

TN_INLINE void tn_narrow_as(tenon_dtype dtype, void *restrict to, int64_t step, int64_t count,
                            const float *restrict from) {
  if (step == 1) {
    // The compiler's own vectors would hold 32 halves, and leave short rows to a scalar loop.
#pragma omp simd simdlen(TN_LANES)
    for (int64_t i = 0; i < count; i++) tn_store_float(dtype, to, i, from[i]);
  } else {
    for (int64_t i = 0; i < count; i++) tn_store_float(dtype, to, i * step, from[i]);
  }
}

#define TN_SPECIALIZE_NARROW_FLOAT(dtype, function, ...)             \
  ((dtype) == TENON_FLOAT32   ? function(TENON_FLOAT32, __VA_ARGS__) \
   : (dtype) == TENON_FLOAT16 ? function(TENON_FLOAT16, __VA_ARGS__) \
                              : function(TENON_BFLOAT16, __VA_ARGS__))

// These two move floats from and to the elements of a narrow float type from `index` on, `step`
// apart.
static inline void tn_widen(tenon_dtype dtype, const void *data, int64_t index, int64_t step,
                            int64_t count, float *to) {
  const char *from = (const char *)data + index * (dtype == TENON_FLOAT32 ? 4 : 2);
  TN_SPECIALIZE_NARROW_FLOAT(dtype, tn_widen_as, from, step, count, to);
}

static inline void tn_narrow(tenon_dtype dtype, void *data, int64_t index, int64_t step,
                             int64_t count, const float *from) {
  char *to = (char *)data + index * (dtype == TENON_FLOAT32 ? 4 : 2);
  TN_SPECIALIZE_NARROW_FLOAT(dtype, tn_narrow_as, to, step, count, from);
}

static inline bool tn_overflows_float16(const float *values, int64_t count) {
  int beyond = 0;
  for (int64_t i = 0; i < count; i++) beyond |= fabsf(values[i]) >= TN_FLOAT16_OVERFLOW;
  return beyond;
}

#endif  // TENON_OPS_COMMON_SIMD_H_

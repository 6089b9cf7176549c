// What the op's C and CUDA halves share.
#ifndef EXAMPLES_CUSTOM_OP_BIAS_GELU_H_
#define EXAMPLES_CUSTOM_OP_BIAS_GELU_H_

#include <math.h>
#include <tenon/tenon.h>

#ifdef __CUDACC__
#define ON_BOTH __host__ __device__
extern "C"
#else
#define ON_BOTH
#endif
    tenon_status bias_gelu_cuda(tenon_call *call);

// Each attribute is a field of an options struct, which begins with its size.
typedef struct bias_gelu_options {
  size_t struct_size;
  double scale;
} bias_gelu_options;

static inline ON_BOTH float bias_gelu(float x, float bias, float scale) {
  const float sum = scale * x + bias;
  return 0.5F * sum * (1 + erff(sum * 0.70710678F));
}

#endif  // EXAMPLES_CUSTOM_OP_BIAS_GELU_H_

// A tn_loop for kernels, which divide by multiplying.
#ifndef TENON_OPS_COMMON_LOOP_CUH_
#define TENON_OPS_COMMON_LOOP_CUH_

#include "ops/common/kernel_support.cuh"
#include "ops/common/loop.h"

template <int OPERANDS>
class tn_device_loop {
 public:
  explicit tn_device_loop(const tn_loop &loop) : rank_(loop.rank) {
    for (int dim = 0; dim < rank_; dim++) {
      sizes_[dim] = tn_make_divisor(loop.shape[dim]);
      for (int i = 0; i < OPERANDS; i++) strides_[i][dim] = loop.strides[i][dim];
    }
  }

  struct place {
    int64_t offsets[OPERANDS];  // In bytes.
    int64_t column;             // The index in the fastest dimension.
  };

  __device__ place locate(int64_t index) const {
    place found = {{}, rank_ == 1 ? index : tn_peel(index, sizes_[0])};
    advance(found, 0, found.column);
    // Ranks are low, and unrolling this takes nvcc minutes.
#pragma unroll 1
    for (int dim = 1; dim < rank_; dim++)
      advance(found, dim, dim == rank_ - 1 ? index : tn_peel(index, sizes_[dim]));
    return found;
  }

 private:
  __device__ void advance(place &found, int dim, int64_t steps) const {
#pragma unroll
    for (int i = 0; i < OPERANDS; i++) found.offsets[i] += steps * strides_[i][dim];
  }

  int rank_;
  tn_divisor sizes_[TENON_MAX_RANK] = {};
  int64_t strides_[OPERANDS][TENON_MAX_RANK] = {};
};

#endif  // TENON_OPS_COMMON_LOOP_CUH_

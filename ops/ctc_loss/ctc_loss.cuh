// What CTC's CUDA kernels share.
#ifndef TENON_OPS_CTC_LOSS_CTC_LOSS_CUH_
#define TENON_OPS_CTC_LOSS_CTC_LOSS_CUH_

#include "ops/common/kernel_support.cuh"
#include "ops/ctc_loss/ctc_loss.h"

// mantissa * 2^exponent. Zero has the exponent -inf, and NaN lives in the mantissa.
template <typename T>
struct alignas(2 * sizeof(T)) tn_wide {
  T mantissa, exponent;
};

// Scratch that passes from one kernel to the next. What a call does not need is NULL.
template <typename T>
struct tn_ctc_scratch {
  // Where each concatenated target starts. All are negative if the lengths do not add up.
  int64_t *first_labels;
  tn_wide<T> *likelihoods;  // For each sample; a NaN mantissa if its values are bad.
  // Label states, [frame][label] for each sample: forward after the frame's probability is
  // multiplied in, and backward before.
  tn_wide<T> *forward, *backward;
};

// A sample's lengths and where its labels lie, unchecked.
struct tn_ctc_sample {
  long long frames, count;
  int64_t first_label, first_cell;
};

__device__ inline tn_ctc_sample tn_ctc_locate(const tn_ctc &ctc, const int64_t *first_labels,
                                              int64_t sample) {
  const tn_ctc_plan &plan = ctc.plan;
  const int64_t first_label = first_labels ? first_labels[sample] : sample * plan.target_room;
  return {tn_integer_at(ctc.input_lengths, sample), tn_integer_at(ctc.target_lengths, sample),
          first_label, (first_labels ? first_label : sample * plan.longest_target) * plan.frames};
}

template <typename T>
__device__ double tn_ctc_loss_of(const tn_ctc &ctc, tn_wide<T> likelihood) {
  const double loss =
      0 - (log(static_cast<double>(likelihood.mantissa)) + likelihood.exponent * M_LN2);
  return loss == INFINITY && ctc.options.zero_infinity ? 0 : loss;
}

// 2 to a whole power, for which the hardware's approximation is exact.
__device__ inline float tn_exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

__device__ inline double tn_exp2(double power) { return exp2(power); }

// Writes the likelihoods, the tables and, without a reduction, the loss.
template <typename T>
tenon_status tn_ctc_recursion(tenon_call *call, const tn_ctc &ctc,
                              const tn_ctc_scratch<T> &scratch);

template <typename T>
tenon_status tn_ctc_gradient(tenon_call *call, const tn_ctc &ctc, const tn_ctc_scratch<T> &scratch);

#endif  // TENON_OPS_CTC_LOSS_CTC_LOSS_CUH_

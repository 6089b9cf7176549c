// Three passes over each row, of which the last two are from the cache, with sums in double.
#include <stdatomic.h>

#include "ops/common/simd.h"
#include "ops/layer_norm/layer_norm.h"

enum { LANES = 2 * TN_LANES };  // Sums that run side by side, and so vectorise.

TN_INLINE double sum_about(tenon_dtype dtype, const tn_layer_norm *j, int64_t first, double center,
                           bool squares) {
  double sums[LANES] = {0}, total = 0;
  int64_t at = 0;
  for (; at + LANES <= j->width; at += LANES) {
#pragma omp simd
    for (int i = 0; i < LANES; i++) {
      const double distance = tn_load_float(dtype, j->x, first + at + i) - center;
      sums[i] += squares ? distance * distance : distance;
    }
  }
  for (; at < j->width; at++) {
    const double distance = tn_load_float(dtype, j->x, first + at) - center;
    total += squares ? distance * distance : distance;
  }
  for (int i = 0; i < LANES; i++) total += sums[i];
  return total;
}

TN_INLINE void normalize_rows(tenon_dtype dtype, const tn_layer_norm *j, int64_t begin,
                              int64_t end) {
  const tenon_dtype wide = dtype == TENON_FLOAT64 ? dtype : TENON_FLOAT32;
  for (int64_t row = begin; row < end; row++) {
    const int64_t first = row * j->width;
    const double mean = sum_about(dtype, j, first, 0, false) / (double)j->width;
    const double invstd =
        1 / sqrt(sum_about(dtype, j, first, mean, true) / (double)j->width + j->eps);
    for (int64_t i = 0; i < j->width; i++) {
      const double plain = (tn_load_float(dtype, j->x, first + i) - mean) * invstd;
      tn_store_float(dtype, j->y, first + i,
                     plain * (j->weight ? tn_load_float(dtype, j->weight, i) : 1) +
                         (j->bias ? tn_load_float(dtype, j->bias, i) : 0));
    }
    if (!j->mean) continue;
    tn_store_float(wide, j->mean, row, mean);
    tn_store_float(wide, j->invstd, row, invstd);
  }
}

static void normalize_range(void *job, int64_t begin, int64_t end) {
  const tn_layer_norm *j = job;
  TN_SPECIALIZE_FLOAT(j->dtype, normalize_rows, j, begin, end);
}

TN_SIMD_FUNCTION(tn_normalize_rows_cpu, (const tenon_call *call, const tn_layer_norm *job),
                 (call, job)) {
  tenon_call_parallel_for(call, job->rows, TN_ELEMENTS_FOR_A_THREAD / (job->width + 1) + 1,
                          normalize_range, (void *)job);
  return TENON_OK;
}

typedef struct mixed_job {
  const tn_mixed_norm *given;
  const float *weight, *bias;
  atomic_bool is_out_of_range;
} mixed_job;

static void normalize_mixed(void *context, int64_t begin, int64_t end) {
  mixed_job *job = context;
  const tn_layer_norm *j = &job->given->rows;
  const int64_t width = j->width;
  _Alignas(64) float row[TN_WIDEST_MIXED_ROW], part[256];
  const tn_layer_norm floats = {.x = row, .width = width};
  for (int64_t first = begin * width; first < end * width; first += width) {
    tn_widen(j->dtype, j->x, first, 1, width, row);
    for (int64_t at = 0, count; job->given->residual && at < width; at += count) {
      tn_widen(j->dtype, job->given->residual, first + at, 1,
               count = tn_min(sizeof part / sizeof *part, width - at), part);
      for (int64_t i = 0; i < count; i++) row[at + i] += part[i];
    }
    const double mean = sum_about(TENON_FLOAT32, &floats, 0, 0, false) / (double)width;
    const float invstd =
        (float)(1 /
                sqrt(sum_about(TENON_FLOAT32, &floats, 0, mean, true) / (double)width + j->eps));
    const float center = (float)mean, rest = (float)(mean - center);
    for (int64_t i = 0; i < width; i++)
      row[i] = (row[i] - center - rest) * invstd * job->weight[i] + job->bias[i];
    if (job->given->checks_range && tn_overflows_float16(row, width)) job->is_out_of_range = true;
    tn_narrow(job->given->y_dtype, j->y, first, 1, width, row);
  }
}

TN_SIMD_FUNCTION(tn_normalize_mixed_cpu, (tenon_call * call, const tn_mixed_norm *given),
                 (call, given)) {
  const tn_layer_norm *j = &given->rows;
  const float absent[] = {1, -0.0F};
  float *rows;
  TENON_TRY(tenon_call_scratch(call, 2 * j->width, sizeof *rows, (void **)&rows));
  for (int i = 0; i < 2; i++) {
    const void *parameter = i ? j->bias : j->weight;
    tn_widen(parameter ? given->parameter_dtype : TENON_FLOAT32, parameter ? parameter : &absent[i],
             0, parameter != NULL, j->width, rows + i * j->width);
  }
  mixed_job job = {given, rows, rows + j->width, false};
  tenon_call_parallel_for(call, j->rows, TN_ELEMENTS_FOR_A_THREAD / j->width + 1, normalize_mixed,
                          &job);
  TENON_REQUIRE(!job.is_out_of_range, TN_OUT_OF_RANGE);
  return TENON_OK;
}

// Three passes over each row, with sums in double.
#include <math.h>

#include "ops/layer_norm/layer_norm.h"

enum { LANES = 8 };  // Sums that run side by side, and so vectorise.

TN_INLINE double sum_about(tenon_dtype dtype, const tn_layer_norm *j, int64_t first, double center,
                           bool squares) {
  double sums[LANES] = {0}, total = 0;
  for (int64_t at = 0; at < j->width; at += LANES) {
    for (int64_t i = 0, count = tn_min(LANES, j->width - at); i < count; i++) {
      const double distance = tn_load_float(dtype, j->x, first + at + i) - center;
      sums[i] += squares ? distance * distance : distance;
    }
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

tenon_status tn_normalize_rows_cpu(const tenon_call *call, const tn_layer_norm *job) {
  tenon_call_parallel_for(call, job->rows, TN_ELEMENTS_FOR_A_THREAD / (job->width + 1) + 1,
                          normalize_range, (void *)job);
  return TENON_OK;
}

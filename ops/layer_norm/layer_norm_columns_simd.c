// The statistics of channels-last data. A task sums some adjacent channels of one image, in double
// and about the first pixel. One read of the data bounds the speed.
#include "ops/common/simd.h"
#include "ops/layer_norm/layer_norm.h"

enum { TILE = 256 };

typedef struct job {
  const tenon_tensor *x;
  const float *weight, *bias;
  double eps;
  float *scale, *shift;
} job;

static void measure_tiles(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  const int64_t channels = j->x->shape[1], length = j->x->shape[2],
                tiles = tn_ceil_div(channels, TILE);
  for (int64_t task = begin; task < end; task++) {
    const int64_t left = task % tiles * TILE, count = tn_min(TILE, channels - left),
                  image = task / tiles;
    _Alignas(64) float pivots[TILE], values[TILE];
    _Alignas(64) double sums[TILE] = {0}, squares[TILE] = {0};
    tn_widen(j->x->dtype, j->x->data, image * length * channels + left, 1, count, pivots);
    for (int64_t pixel = 0; pixel < length; pixel++) {
      tn_widen(j->x->dtype, j->x->data, (image * length + pixel) * channels + left, 1, count,
               values);
      for (int64_t i = 0; i < count; i++) {
        const double distance = (double)values[i] - pivots[i];
        sums[i] += distance, squares[i] += distance * distance;
      }
    }
    for (int64_t i = 0, at = image * channels + left; i < count; i++, at++) {
      const double mean = sums[i] / (double)length,
                   variance = squares[i] / (double)length - mean * mean;
      j->scale[at] = (float)((j->weight ? j->weight[left + i] : 1) /
                             sqrt((variance < 0 ? 0 : variance) + j->eps));
      j->shift[at] = (float)((j->bias ? j->bias[left + i] : 0) - (pivots[i] + mean) * j->scale[at]);
    }
  }
}

TN_SIMD_FUNCTION(tn_measure_columns_cpu,
                 (tenon_call * call, const tenon_tensor *x, const float *weight, const float *bias,
                  double eps, float *scale, float *shift),
                 (call, x, weight, bias, eps, scale, shift)) {
  tenon_call_parallel_for(call, x->shape[0] * tn_ceil_div(x->shape[1], TILE),
                          TN_ELEMENTS_FOR_A_THREAD / TILE / x->shape[2] + 1, measure_tiles,
                          &(job){x, weight, bias, eps, scale, shift});
  return TENON_OK;
}

// A task takes a tile of neighbouring channels through a band of rows, with sums or coefficients on
// the stack. Short planes lie side by side there, a column for each element, so that every inner
// loop is elementwise. Bands depend on the shape alone.
#include "ops/batch_norm/batch_norm.h"
#include "ops/common/simd.h"

enum { LONG_PLANE = 32, TILE = 1024, SUMMED_ROWS = 128, MOST_BANDS = 32 };

typedef struct job {
  tn_norm norm;
  int64_t columns_per_channel, tile_channels, tiles, band_rows;
  tn_norm_sums *sums;  // [bands, channels]. NULL in inference.
  tn_norm_coefficients *coefficients;
} job;

typedef struct tile_sums {
  double deviation[TILE], product[TILE], grad[TILE];
} tile_sums;

typedef struct tile {
  _Alignas(64) double center[TILE], x_scale[TILE], grad_scale[TILE], offset[TILE];
  int64_t first_channel, channels, band, top, bottom;
  int64_t columns_per_channel;  // In the tile.
  int64_t row_length;           // The elements of these channels in one row of the data.
} tile;

// A long plane has one column in its tile, and is worked through with scalar coefficients.
static bool has_long_planes(const tn_norm_plan *plan) { return plan->inner >= LONG_PLANE; }

static void place_tile(const job *j, int64_t task, tile *s) {
  s->band = task / j->tiles, s->top = s->band * j->band_rows;
  s->bottom = tn_min(s->top + j->band_rows, j->norm.plan.outer);
  s->first_channel = task % j->tiles * j->tile_channels;
  s->channels = tn_min(j->tile_channels, j->norm.plan.channels - s->first_channel);
  s->columns_per_channel = j->columns_per_channel;
  s->row_length = s->channels * j->norm.plan.inner;
}

static int64_t row_start(const tn_norm *norm, const tile *s, int64_t row) {
  return (row * norm->plan.channels + s->first_channel) * norm->plan.inner;
}

static void spread(const tile *s, int64_t channel, double value, double *columns) {
  for (int64_t i = 0; i < s->columns_per_channel; i++) {
    columns[channel * s->columns_per_channel + i] = value;
  }
}

TN_INLINE void add_run(tenon_dtype dtype, const tn_norm *norm, const tile *s, int64_t start,
                       int64_t count, tile_sums *restrict sums) {
  const void *x = norm->x, *grad_y = norm->grad_y;
  if (!grad_y) {
    for (int64_t i = 0; i < count; i++) {
      const double deviation = tn_load_float(dtype, x, start + i) - s->center[i];
      sums->deviation[i] += deviation;
      sums->product[i] += deviation * deviation;
    }
    return;
  }
  for (int64_t i = 0; i < count; i++) {
    const double deviation = tn_load_float(dtype, x, start + i) - s->center[i];
    const double grad = tn_load_float(dtype, grad_y, start + i);
    sums->deviation[i] += deviation;
    sums->product[i] += deviation * grad;
    sums->grad[i] += grad;
  }
}

// Moves the columns' sums into the channels'. Doing so now and then keeps rounding from piling up.
static void drain(const tile *s, tile_sums *columns, tn_norm_sums *channels) {
  for (int64_t channel = 0, i = 0; channel < s->channels; channel++) {
    tn_norm_sums sums = {0, 0, 0};
    for (const int64_t end = i + s->columns_per_channel; i < end; i++) {
      sums.deviation += columns->deviation[i];
      sums.product += columns->product[i];
      sums.grad += columns->grad[i];
    }
    channels[channel].deviation += sums.deviation;
    channels[channel].product += sums.product;
    channels[channel].grad += sums.grad;
  }
  memset(columns, 0, sizeof *columns);
}

#define DEFINE_SUM_RUN(name, real)                                                                \
  TN_INLINE tn_norm_sums name(tenon_dtype dtype, const void *x, const void *grad_y, real center,  \
                              int64_t start, int64_t count) {                                     \
    real deviations = 0, products = 0, grads = 0;                                                 \
    _Pragma("omp simd reduction(+ : deviations, products, grads)") for (int64_t i = start;        \
                                                                        i < start + count; i++) { \
      const real deviation = (real)tn_load_float(dtype, x, i) - center,                           \
                 factor = grad_y ? (real)tn_load_float(dtype, grad_y, i) : deviation;             \
      deviations += deviation, products += deviation * factor, grads += factor;                   \
    }                                                                                             \
    return (tn_norm_sums){deviations, products, grad_y ? grads : 0};                              \
  }

DEFINE_SUM_RUN(sum_run_in_float, float)
DEFINE_SUM_RUN(sum_run_in_double, double)

static bool is_far_inside_float(double value) { return fabs(value) > 1e-18 && fabs(value) < 1e18; }

// The variance needs double, as its pivot may be far from the mean. A gradient's short run is
// summed in float, unless it comes near the ends of that range.
TN_INLINE void add_plane(tenon_dtype dtype, const tn_norm *norm, double center, int64_t start,
                         int64_t count, tn_norm_sums *total) {
  tn_norm_sums run = {0, 0, 0};
  if (!norm->grad_y) run = sum_run_in_double(dtype, norm->x, NULL, center, start, count);
  if (norm->grad_y && dtype != TENON_FLOAT64 && (float)center == center)
    run = sum_run_in_float(dtype, norm->x, norm->grad_y, (float)center, start, count);
  if (norm->grad_y && !is_far_inside_float(run.product))
    run = sum_run_in_double(dtype, norm->x, norm->grad_y, center, start, count);
  *total = (tn_norm_sums){total->deviation + run.deviation, total->product + run.product,
                          total->grad + run.grad};
}

TN_INLINE void sum_planes(tenon_dtype dtype, const tn_norm *norm, const tile *s,
                          tn_norm_sums *totals) {
  const int64_t inner = norm->plan.inner, piece = TILE;
  for (int64_t row = s->top; row < s->bottom; row++) {
    for (int64_t i = 0; i < s->channels; i++) {
      for (int64_t at = 0; at < inner; at += piece)
        add_plane(dtype, norm, s->center[i], row_start(norm, s, row) + i * inner + at,
                  tn_min(piece, inner - at), &totals[i]);
    }
  }
}

TN_INLINE void sum_tile(tenon_dtype dtype, const tn_norm *norm, tile *s, tn_norm_sums *totals) {
  for (int64_t i = 0; i < s->channels; i++) {
    spread(s, i, tn_norm_pivot(norm, dtype, s->first_channel + i), s->center);
    totals[i] = (tn_norm_sums){0, 0, 0};
  }
  if (has_long_planes(&norm->plan)) return sum_planes(dtype, norm, s, totals);
  tile_sums sums = {0};
  int runs = 0;
  for (int64_t row = s->top; row < s->bottom; row++) {
    add_run(dtype, norm, s, row_start(norm, s, row), s->row_length, &sums);
    if (++runs == SUMMED_ROWS) drain(s, &sums, totals), runs = 0;
  }
  drain(s, &sums, totals);
}

static tn_norm_coefficients inference_coefficients(const tn_norm *norm, int64_t channel) {
  const double variance = tn_norm_parameter(norm, norm->running_var, channel, 0);
  return (tn_norm_coefficients){.center = tn_norm_parameter(norm, norm->running_mean, channel, 0),
                                .x_scale = tn_norm_parameter(norm, norm->weight, channel, 1) /
                                           sqrt(variance + norm->plan.eps),
                                .offset = tn_norm_parameter(norm, norm->bias, channel, 0)};
}

// Element i takes the coefficients of column `first + i * step`.
TN_INLINE void apply_run(tenon_dtype dtype, const tn_norm *norm, const tile *restrict s,
                         int64_t first, int64_t step, int64_t start, int64_t count) {
  const void *x = norm->x, *grad_y = norm->grad_y;
  void *out = norm->out;
  if (!grad_y) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
      const int64_t c = first + i * step;
      const double deviation = tn_load_float(dtype, x, start + i) - s->center[c];
      tn_store_float(dtype, out, start + i, deviation * s->x_scale[c] + s->offset[c]);
    }
  } else if (norm->plan.training) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
      const int64_t c = first + i * step;
      const double deviation = tn_load_float(dtype, x, start + i) - s->center[c];
      tn_store_float(dtype, out, start + i,
                     tn_load_float(dtype, grad_y, start + i) * s->grad_scale[c] +
                         (deviation * s->x_scale[c] + s->offset[c]));
    }
  } else {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
      tn_store_float(dtype, out, start + i,
                     tn_load_float(dtype, grad_y, start + i) * s->grad_scale[first + i * step]);
  }
}

// In float, with the center's remainder moved into the offset. Returns false if that would not do.
TN_INLINE bool apply_plane(tenon_dtype dtype, const tn_norm *norm, const tile *s, int64_t c,
                           int64_t start) {
  if (dtype == TENON_FLOAT64 || fabs(s->center[c]) > 1e18 || !is_far_inside_float(s->x_scale[c]) ||
      (norm->grad_y && !(norm->plan.training && is_far_inside_float(s->grad_scale[c]))))
    return false;
  const float center = (float)s->center[c], x_scale = (float)s->x_scale[c],
              grad_scale = (float)s->grad_scale[c];
  const float offset = (float)(s->offset[c] + (center - s->center[c]) * s->x_scale[c]);
  const void *x = norm->x, *grad_y = norm->grad_y;
  void *out = norm->out;
  const int64_t end = start + norm->plan.inner;
  if (grad_y) {
#pragma omp simd
    for (int64_t i = start; i < end; i++)
      tn_store_float(dtype, out, i,
                     (float)tn_load_float(dtype, grad_y, i) * grad_scale +
                         (((float)tn_load_float(dtype, x, i) - center) * x_scale + offset));
  } else {
#pragma omp simd
    for (int64_t i = start; i < end; i++)
      tn_store_float(dtype, out, i,
                     ((float)tn_load_float(dtype, x, i) - center) * x_scale + offset);
  }
  return true;
}

TN_INLINE void apply_tile(tenon_dtype dtype, const job *j, tile *s) {
  const tn_norm *norm = &j->norm;
  for (int64_t i = 0; i < s->channels; i++) {
    const int64_t channel = s->first_channel + i;
    const tn_norm_coefficients found =
        j->sums ? j->coefficients[channel] : inference_coefficients(norm, channel);
    spread(s, i, found.center, s->center);
    spread(s, i, found.x_scale, s->x_scale);
    spread(s, i, found.grad_scale, s->grad_scale);
    spread(s, i, found.offset, s->offset);
  }
  for (int64_t row = s->top; row < s->bottom; row++) {
    const int64_t start = row_start(norm, s, row), inner = norm->plan.inner;
    if (!has_long_planes(&norm->plan)) apply_run(dtype, norm, s, 0, 1, start, s->row_length);
    for (int64_t i = 0; has_long_planes(&norm->plan) && i < s->channels; i++) {
      if (!apply_plane(dtype, norm, s, i, start + i * inner))
        apply_run(dtype, norm, s, i, 0, start + i * inner, inner);
    }
  }
}

static void sum_tiles(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  tile s TN_FILLED_LATER;
  for (int64_t task = begin; task < end; task++) {
    place_tile(j, task, &s);
    TN_SPECIALIZE_FLOAT(j->norm.plan.dtype, sum_tile, &j->norm, &s,
                        j->sums + s.band * j->norm.plan.channels + s.first_channel);
  }
}

static void apply_tiles(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  tile s TN_FILLED_LATER;
  for (int64_t task = begin; task < end; task++) {
    place_tile(j, task, &s);
    TN_SPECIALIZE_FLOAT(j->norm.plan.dtype, apply_tile, j, &s);
  }
}

static void find_coefficients(const job *j, int64_t bands) {
  const tn_norm_plan *plan = &j->norm.plan;
  for (int64_t channel = 0; channel < plan->channels; channel++) {
    tn_norm_sums total = {0, 0, 0};
    for (int64_t band = 0; band < bands; band++) {
      const tn_norm_sums part = j->sums[band * plan->channels + channel];
      total = (tn_norm_sums){total.deviation + part.deviation, total.product + part.product,
                             total.grad + part.grad};
    }
    j->coefficients[channel] =
        tn_norm_finish(&j->norm, channel, tn_norm_pivot(&j->norm, plan->dtype, channel), total);
  }
}

TN_SIMD_FUNCTION(tn_batch_norm_cpu, (tenon_call * call), (call)) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return tn_norm_of_nothing(call);
  job j = {.norm = tn_norm_of_call(call)};
  const tn_norm_plan *plan = &j.norm.plan;
  j.columns_per_channel = has_long_planes(plan) ? 1 : plan->inner;
  j.tile_channels = tn_min(tn_min(TILE / j.columns_per_channel, plan->channels),
                           tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD / 4, plan->inner));
  j.tiles = tn_ceil_div(plan->channels, j.tile_channels);
  const int64_t row_length = j.tile_channels * plan->inner;
  j.band_rows = tn_min(plan->outer, tn_max(tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD, row_length),
                                           tn_ceil_div(plan->outer, MOST_BANDS)));
  const int64_t bands = tn_ceil_div(plan->outer, j.band_rows),
                grain = tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD, j.band_rows * row_length);
  if (plan->training || plan->backward) {
    TENON_TRY(tenon_call_scratch(call, plan->channels,
                                 sizeof *j.coefficients + (size_t)bands * sizeof *j.sums,
                                 (void **)&j.coefficients));
    j.sums = (tn_norm_sums *)(j.coefficients + plan->channels);
    tenon_call_parallel_for(call, bands * j.tiles, grain, sum_tiles, &j);
    find_coefficients(&j, bands);
  }
  tenon_call_parallel_for(call, bands * j.tiles, grain, apply_tiles, &j);
  return TENON_OK;
}

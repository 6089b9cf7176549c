// Works on a tile of neighbouring columns at a time, with a sum and coefficients for each column
// on the stack, so that every inner loop is elementwise and vectorises. A tile is either several
// whole channels side by side, or one channel whose planes are walked a tile at a time.
#include "ops/batch_norm/batch_norm.h"

enum { TILE = 128, SUMMED_ROWS = 64 };

typedef struct tile_sums {
  double deviation[TILE], product[TILE], grad[TILE];
} tile_sums;

typedef struct tile {
  int64_t first_channel, channels;
  int64_t columns_per_channel;  // In the tile.
  int64_t row_length;           // The elements of these channels in one row of the data.
  double center[TILE], x_scale[TILE], grad_scale[TILE], offset[TILE];
} tile;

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

TN_INLINE void sum_tile(tenon_dtype dtype, const tn_norm *norm, tile *s, tn_norm_sums *totals) {
  tile_sums sums = {0};
  for (int64_t i = 0; i < s->channels; i++) {
    spread(s, i, tn_norm_pivot(norm, dtype, s->first_channel + i), s->center);
    totals[i] = (tn_norm_sums){0, 0, 0};
  }
  int runs = 0;
  for (int64_t row = 0; row < norm->plan.outer; row++) {
    for (int64_t at = 0; at < s->row_length; at += TILE) {
      add_run(dtype, norm, s, row_start(norm, s, row) + at, tn_min(TILE, s->row_length - at),
              &sums);
      if (++runs == SUMMED_ROWS) drain(s, &sums, totals), runs = 0;
    }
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

TN_INLINE void apply_run(tenon_dtype dtype, const tn_norm *norm, const tile *restrict s,
                         int64_t start, int64_t count) {
  const void *x = norm->x, *grad_y = norm->grad_y;
  void *out = norm->out;
  if (!grad_y) {
    for (int64_t i = 0; i < count; i++) {
      const double deviation = tn_load_float(dtype, x, start + i) - s->center[i];
      tn_store_float(dtype, out, start + i, deviation * s->x_scale[i] + s->offset[i]);
    }
    return;
  }
  const bool training = norm->plan.training;
  for (int64_t i = 0; i < count; i++) {
    const double deviation = tn_load_float(dtype, x, start + i) - s->center[i];
    const double through_statistics = training ? deviation * s->x_scale[i] + s->offset[i] : 0;
    const double direct = tn_load_float(dtype, grad_y, start + i) * s->grad_scale[i];
    tn_store_float(dtype, out, start + i, direct + through_statistics);
  }
}

TN_INLINE void normalize_tile(tenon_dtype dtype, const tn_norm *norm, tile *s) {
  const bool needs_sums = norm->plan.training || norm->plan.backward;
  tn_norm_sums totals[TILE];
  if (needs_sums) sum_tile(dtype, norm, s, totals);
  for (int64_t i = 0; i < s->channels; i++) {
    const int64_t channel = s->first_channel + i;
    const tn_norm_coefficients found =
        needs_sums ? tn_norm_finish(norm, channel, s->center[i * s->columns_per_channel], totals[i])
                   : inference_coefficients(norm, channel);
    spread(s, i, found.center, s->center);
    spread(s, i, found.x_scale, s->x_scale);
    spread(s, i, found.grad_scale, s->grad_scale);
    spread(s, i, found.offset, s->offset);
  }
  for (int64_t row = 0; row < norm->plan.outer; row++) {
    for (int64_t at = 0; at < s->row_length; at += TILE) {
      apply_run(dtype, norm, s, row_start(norm, s, row) + at, tn_min(TILE, s->row_length - at));
    }
  }
}

tenon_status tn_batch_norm_cpu(tenon_call *call) {
  if (tenon_tensor_count(call->outputs[0]) == 0) return tn_norm_of_nothing(call);
  const tn_norm norm = tn_norm_of_call(call);
  const tn_norm_plan *plan = &norm.plan;
  tile s = {.columns_per_channel = tn_min(plan->inner, TILE)};
  for (; s.first_channel < plan->channels; s.first_channel += s.channels) {
    s.channels = tn_min(TILE / s.columns_per_channel, plan->channels - s.first_channel);
    s.row_length = s.channels * plan->inner;
    TN_SPECIALIZE_FLOAT(plan->dtype, normalize_tile, &norm, &s);
  }
  return TENON_OK;
}

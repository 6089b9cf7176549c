// A depthwise convolution. A few neighbouring windows share each vector of weights, and those that
// overlap the padding at the sides go singly. Loads bound the speed.
#include "ops/common/stoppable.h"
#include "ops/gemm/gemm_cpu.h"

enum { WINDOWS = 4, VECTORS = 2, CHUNK = 512 };

// Some windows and a chunk of their channels, with the taps that fall on the image.
typedef struct block {
  int64_t pixel, window_step, y_step, x_step, y_taps, x_taps, channels;
  const void *pixels;
  const float *weights, *bias, *addend;
  int64_t weight_row, weight_step, sums_step;
  float *sums;
  float least, most;
} block;

// Only `lanes` pixels exist.
TN_INLINE tn_lanes load(bool is_bfloat16, const void *pixels, int64_t index, size_t lanes) {
  const size_t size = is_bfloat16 ? 2 : 4;
  const void *from = (const char *)pixels + index * (int64_t)size;
  tn_lanes padded = {0};
  // For AVX2, GCC would copy even a whole vector, and then stall on loading it.
  if (lanes < TN_LANES) from = memcpy(&padded, from, size * lanes);
  return is_bfloat16 ? tn_widen_bfloat16_lanes(from) : *(const tn_lanes *)from;
}

TN_INLINE void add_taps(bool is_bfloat16, int windows, int vectors, size_t lanes,
                        const block *restrict b, int64_t channel) {
  tn_lanes sums[WINDOWS][VECTORS];
#define FOR_EACH_SUM(statement)                             \
  _Pragma("GCC unroll 4") for (int w = 0; w < windows; w++) \
      _Pragma("GCC unroll 2") for (int v = 0; v < vectors; v++) statement
  FOR_EACH_SUM(sums[w][v] = ((const tn_lanes *)(b->bias + channel))[v]);
  for (int64_t y = 0; y < b->y_taps; y++) {
    const float *weights = b->weights + y * b->weight_row + channel;
    int64_t pixel = b->pixel + y * b->y_step + channel;
    for (int64_t x = 0; x < b->x_taps; x++, weights += b->weight_step, pixel += b->x_step)
      FOR_EACH_SUM(sums[w][v] +=
                   load(is_bfloat16, b->pixels, pixel + w * b->window_step + v * TN_LANES, lanes) *
                   ((const tn_lanes *)weights)[v]);
  }
  if (b->addend)
    FOR_EACH_SUM(sums[w][v] += ((const tn_lanes *)(b->addend + w * CHUNK + channel))[v]);
  FOR_EACH_SUM(((tn_lanes *)(b->sums + w * b->sums_step + channel))[v] =
                   tn_clamp_lanes(sums[w][v], b->least, b->most));
}

TN_INLINE void add_channels(bool is_bfloat16, int windows, block b) {
  int64_t c = 0;
  for (; c + VECTORS * TN_LANES <= b.channels; c += VECTORS * TN_LANES)
    add_taps(is_bfloat16, windows, VECTORS, TN_LANES, &b, c);
  for (; c + TN_LANES <= b.channels; c += TN_LANES)
    add_taps(is_bfloat16, windows, 1, TN_LANES, &b, c);
  if (c < b.channels) add_taps(is_bfloat16, windows, 1, (size_t)(b.channels - c), &b, c);
}

static tn_window_range taps_on_axis(const tn_window_axis *axis, int64_t corner) {
  tn_window_range taps = {0, axis->taps};
  while (taps.first < taps.end && !tn_is_on_axis(axis, corner + taps.first * axis->dilation))
    taps.first++;
  while (taps.first < taps.end && !tn_is_on_axis(axis, corner + (taps.end - 1) * axis->dilation))
    taps.end--;
  return taps;
}

static void convolve_block(tn_cpu_product *product, tn_corner corner, int windows, int64_t first,
                           int64_t index) {
  const tn_packed_weights *w = product->weights;
  const tn_pixels *p = &product->pixels;
  const tenon_activation activation = product->epilogue.activation;
  const tn_window_range y = taps_on_axis(&p->y, corner.y), x = taps_on_axis(&p->x, corner.x);
  _Alignas(64) float own[WINDOWS * CHUNK];
  block b = {.window_step = p->x.stride * p->x_stride,
             .y_step = p->y.dilation * p->y_stride,
             .x_step = p->x.dilation * p->x_stride,
             .y_taps = y.end - y.first,
             .x_taps = x.end - x.first,
             .channels = tn_min(CHUNK, w->groups - first),
             .pixels = p->data,
             .bias = w->bias + first,
             .addend = product->residual ? own : NULL,
             .weight_step = product->packing.padded_filters,
             .weight_row = p->x.taps * product->packing.padded_filters,
             .sums = own,
             .sums_step = CHUNK,
             .least = tn_least_of(activation),
             .most = tn_most_of(activation)};
  b.pixel = corner.offset + y.first * b.y_step + x.first * b.x_step + first;
  b.weights = (const float *)w->tiles + y.first * b.weight_row + x.first * b.weight_step + first;
  const bool is_direct = w->source.dtype == TENON_FLOAT32 && b.channels % TN_LANES == 0;
  if (is_direct) b.sums = (float *)product->out + index, b.sums_step = w->groups;
  for (int i = 0; b.addend && i < windows; i++)
    tn_pack_panel(w->source.dtype, product->residual, index + i * w->groups, 0, 1, 1, b.channels,
                  own + i * CHUNK);
  if (w->source.dtype == TENON_BFLOAT16) {
    windows == 1 ? add_channels(true, 1, b) : add_channels(true, WINDOWS, b);
  } else {
    windows == 1 ? add_channels(false, 1, b) : add_channels(false, WINDOWS, b);
  }
  if (!is_direct || tn_is_gelu(activation))
    tn_finish_sums(product, b.sums, b.sums_step, windows, b.channels, index);
}

static void convolve_windows(void *context, int64_t begin, int64_t end) {
  tn_cpu_product *product = context;
  const tn_window_axis *x = &product->pixels.x;
  const int64_t channels = product->weights->groups,
                reach = (WINDOWS - 1) * x->stride + (x->taps - 1) * x->dilation;
  tn_corner corner = tn_corner_of(&product->pixels, begin);
  for (int64_t window = begin; window < end;) {
    const int windows = window + WINDOWS <= end && corner.x >= 0 && corner.x + reach < x->pixels &&
                                corner.column + WINDOWS <= x->windows
                            ? WINDOWS
                            : 1;
    for (int64_t first = 0; first < channels; first += CHUNK)
      convolve_block(product, corner, windows, first, window * channels + first);
    for (int i = 0; i < windows; i++) corner = tn_next_corner(&product->pixels, corner, ++window);
  }
}

void TN_SIMD(tn_convolve_depthwise)(const tenon_call *call, tn_cpu_product *product) {
  tn_parallel_until_stopped(call, product->rows,
                            TN_ELEMENTS_FOR_A_THREAD / 8 / product->weights->groups + 1,
                            convolve_windows, product);
}

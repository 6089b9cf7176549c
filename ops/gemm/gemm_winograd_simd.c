// Winograd's F(2x2, 3x3), as in Lavin and Gray: a patch of 4x4 pixels gives 2x2 results from 16
// products a channel, where the plain method takes 36. Some patches at a time are transformed into
// scratch. A task then multiplies a block of them by one panel, tap by tap, and transforms the sums
// back. The transforms only add and halve, so the error stays near that of the plain method.
// They can overflow or subtract infinities, so results that are not finite are worked out plainly.
#include "ops/gemm/gemm_cpu.h"

enum {
  TAPS = TN_WINOGRAD_TAPS,
  BLOCK_PATCHES = 768 / TN_PANEL_COLUMNS,  // Whole tiles, whose sums take 48 KiB.
  BYTES_FOR_A_THREAD = 512 << 10           // Stay in the cache between the two steps.
};

typedef struct job {
  tn_cpu_product *product;
  int64_t down, across;  // The patches of an image.
  int64_t first, count;  // Those in scratch.
  float *patches;        // [block][tap][patch][channel]
} job;

// The first of a patch's results.
typedef struct place {
  int64_t image, y, x;
} place;

static place place_of(const job *j, int64_t patch) {
  const int64_t line = (j->first + patch) / j->across;
  return (place){line / j->down, line % j->down * 2, (j->first + patch) % j->across * 2};
}

static float *tap_of(const job *j, int64_t patch, int64_t tap) {
  return j->patches +
         ((patch / BLOCK_PATCHES * TAPS + tap) * BLOCK_PATCHES + patch % BLOCK_PATCHES) *
             j->product->packing.length;
}

// Each transform is along one axis, in place, of values that lie `step` apart.

TN_INLINE void transform_filter(tn_lanes *g, int step) {
  const tn_lanes ends = g[0] + g[2 * step], middle = g[step];
  g[3 * step] = g[2 * step], g[step] = (ends + middle) / 2, g[2 * step] = (ends - middle) / 2;
}

TN_INLINE void transform_pixels(tn_lanes *d, int step) {
  const tn_lanes b = d[step], c = d[2 * step];
  d[0] -= c, d[step] = b + c, d[2 * step] = c - b, d[3 * step] = b - d[3 * step];
}

TN_INLINE void transform_sums(tn_lanes *m, int step) {
  m[0] += m[step] + m[2 * step], m[step] -= m[2 * step] + m[3 * step];
}

#define FOR_EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

TN_INLINE bool are_finite(tn_lanes x) {
  int others = 0;
  for (int i = 0; i < TN_LANES; i++) others |= !isfinite(x[i]);
  return !others;
}

void TN_SIMD(tn_transform_filters)(float *panel, int64_t floats) {
  for (const float *end = panel + floats; panel < end; panel += TN_LANES) {
    tn_lanes g[TAPS];
    FOR_EACH(tap, 9) g[tap / 3 * 4 + tap % 3] = *(tn_lanes *)(panel + tap * floats);
    FOR_EACH(row, 3) transform_filter(g + 4 * row, 1);
    FOR_EACH(column, 4) transform_filter(g + column, 4);
    FOR_EACH(tap, TAPS) * (tn_lanes *)(panel + tap * floats) = g[tap];
  }
}

// Those in the padding are NULL.
TN_INLINE void find_pixels(const tn_pixels *p, place at, const float **pixels) {
  FOR_EACH(tap, TAPS) {
    const int64_t y = at.y + tap / 4 - p->y.padding, x = at.x + tap % 4 - p->x.padding;
    pixels[tap] = tn_is_on_axis(&p->y, y) && tn_is_on_axis(&p->x, x)
                      ? (const float *)p->data + at.image * p->image_stride + y * p->y_stride +
                            x * p->x_stride
                      : NULL;
  }
}

static void transform_patches(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  const int64_t channels = j->product->packing.length;
  for (int64_t patch = begin; patch < end; patch++) {
    const float *pixels[TAPS];
    find_pixels(&j->product->pixels, place_of(j, patch), pixels);
    float *out = tap_of(j, patch, 0);
    for (int64_t c = 0; c < channels; c += TN_LANES) {
      tn_lanes d[TAPS];
      FOR_EACH(tap, TAPS)
      d[tap] = pixels[tap] ? *(const tn_lanes *)(pixels[tap] + c) : (tn_lanes){0};
      FOR_EACH(row, 4) transform_pixels(d + 4 * row, 1);
      FOR_EACH(column, 4) transform_pixels(d + column, 4);
      FOR_EACH(tap, TAPS) * (tn_lanes *)(out + tap * BLOCK_PATCHES * channels + c) = d[tap];
    }
  }
}

// Gives a patch's four results for the vector of filters from `filter` on.
static void convolve_plainly(const tn_cpu_product *product, place at, int64_t filter,
                             tn_lanes *results) {
  const tenon_tensor *source = &product->weights->source;
  const float *pixels[TAPS];
  find_pixels(&product->pixels, at, pixels);
  FOR_EACH(i, 4) results[i] = (tn_lanes){0};
  for (int64_t c = 0; c < product->packing.length; c++) {
    tn_lanes g[9];
    tn_pack_panel(TENON_FLOAT32, source->data, filter * source->strides[0] + c * source->strides[2],
                  source->strides[1], source->strides[0], 9, TN_LANES, (float *)g);
    FOR_EACH(i, 4) FOR_EACH(y, 3) FOR_EACH(x, 3) {
      const float *pixel = pixels[(i / 2 + y) * 4 + i % 2 + x];
      results[i] += g[3 * y + x] * (pixel ? pixel[c] : 0);
    }
  }
}

typedef float patch_sums[TAPS][TN_PANEL_COLUMNS];

static void finish_patch(const job *j, place at, patch_sums sums, int64_t left, int64_t columns) {
  const tn_cpu_product *product = j->product;
  const tn_pixels *p = &product->pixels;
  const tenon_activation activation = product->epilogue.activation;
  const float *bias = product->weights->bias + left, *residual = product->residual;
  const float least = tn_least_of(activation), most = tn_most_of(activation);
  const int64_t pixel = product->packing.filters, line = p->x.windows * pixel,
                first = (at.image * p->y.windows + at.y) * line + at.x * pixel + left,
                rows = tn_min(2, p->y.windows - at.y), count = tn_min(2, p->x.windows - at.x);
  float *out = product->out;
  for (int64_t c = 0; c < columns; c += TN_LANES) {
    tn_lanes m[TAPS];
    FOR_EACH(tap, TAPS) m[tap] = *(tn_lanes *)&sums[tap][c];
    FOR_EACH(row, 4) transform_sums(m + 4 * row, 1);
    FOR_EACH(column, 2) transform_sums(m + column, 4);
    tn_lanes results[] = {m[0], m[1], m[4], m[5]};
    if (!are_finite(m[0] + m[1] + m[4] + m[5])) convolve_plainly(product, at, left + c, results);
    FOR_EACH(y, 2) FOR_EACH(x, 2) {
      if (y >= rows || x >= count) continue;
      const int64_t index = first + y * line + x * pixel + c;
      tn_lanes result = results[2 * y + x] + *(const tn_lanes *)(bias + c);
      if (residual) result += *(const tn_lanes *)(residual + index);
      *(tn_lanes *)(out + index) = tn_clamp_lanes(result, least, most);
    }
  }
  for (int i = 0; tn_is_gelu(activation) && i < rows * count; i++)
    tn_apply_gelu(activation, out + first + i / count * line + i % count * pixel, columns);
}

static void multiply_block(const job *j, int64_t top, int64_t left) {
  const tn_packing *p = &j->product->packing;
  const int64_t patches = tn_min(BLOCK_PATCHES, j->count - top),
                columns = tn_min(p->panel_columns, p->filters - left);
  _Alignas(64) patch_sums sums[BLOCK_PATCHES] TN_FILLED_LATER;
  const float *rows[TN_TILE_ROWS];
  tn_tile tile = {.vectors = tn_vectors_for(columns),
                  .a = rows,
                  .length = p->length,
                  .a_step = 1,
                  .panel = (const float *)j->product->weights->tiles + left * TAPS * p->length,
                  .out_stride = sizeof(patch_sums) / sizeof(float)};
  for (int tap = 0; tap < TAPS; tap++, tile.panel += p->length * columns) {
    const float *a = tap_of(j, top, tap);
    for (int64_t first = 0; first < patches; first += TN_TILE_ROWS) {
      tile.rows = (int)tn_min(TN_TILE_ROWS, patches - first);
      for (int r = 0; r < tile.rows; r++) rows[r] = a + (first + r) * p->length;
      tile.out = sums[first][tap];
      tn_prefetch_next_panel(&tile, first / TN_TILE_ROWS);
      TN_SIMD(tn_multiply_tile)(&tile);
    }
  }
  for (int64_t i = 0; i < patches; i++)
    finish_patch(j, place_of(j, top + i), sums[i], left, columns);
}

static void multiply_blocks(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  const tn_packing *p = &j->product->packing;
  for (int64_t task = begin; task < end; task++)
    multiply_block(j, task / p->panels * BLOCK_PATCHES, task % p->panels * p->panel_columns);
}

tenon_status TN_SIMD(tn_convolve_winograd)(tenon_call *call, tn_cpu_product *product) {
  const tn_pixels *pixels = &product->pixels;
  const tn_packing *p = &product->packing;
  job j = {product, tn_ceil_div(pixels->y.windows, 2), .across = tn_ceil_div(pixels->x.windows, 2)};
  const int64_t patches = pixels->images * j.down * j.across,
                block_floats = BLOCK_PATCHES * TAPS * p->length;
  const int64_t bytes =
      tn_min((int64_t)call->device->cpu_threads * BYTES_FOR_A_THREAD, tn_piece_bytes(call));
  const int64_t blocks = tn_min(tn_ceil_div(bytes / (int64_t)sizeof(float), block_floats),
                                tn_ceil_div(patches, BLOCK_PATCHES));
  TENON_TRY(tenon_call_scratch(call, blocks * block_floats, sizeof(float), (void **)&j.patches));
  for (; j.first < patches && !tenon_call_should_stop(call); j.first += j.count) {
    j.count = tn_min(blocks * BLOCK_PATCHES, patches - j.first);
    tenon_call_parallel_for(call, j.count, TN_ELEMENTS_FOR_A_THREAD / (TAPS * p->length) + 1,
                            transform_patches, &j);
    tenon_call_parallel_for(call, tn_ceil_div(j.count, BLOCK_PATCHES) * p->panels,
                            TN_PRODUCTS_FOR_A_THREAD / (block_floats * p->panel_columns) + 1,
                            multiply_blocks, &j);
  }
  return TENON_OK;
}

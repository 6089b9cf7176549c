// The implicit GEMM on the CPU. A task takes a block of windows and one panel of filters, and reads
// each window's pixels where they lie. It goes through the panel a stretch at a time, and
// prefetches the next one meanwhile. A stretch is summed by itself, in an order that no number of
// threads changes.
#include "ops/common/stoppable.h"
#include "ops/gemm/gemm_cpu.h"

enum { MOST_BLOCK_ROWS = 16 * TN_TILE_ROWS, LONGEST_STRETCH = 384 };

static const float padding[LONGEST_STRETCH];

typedef struct job {
  tn_cpu_product product;
  int64_t block_rows, stretch;
} job;

// One block of windows, and the panel that it is at.
typedef struct task {
  tn_cpu_product *product;
  tn_corner corners[MOST_BLOCK_ROWS];
  int64_t top, rows;
  int64_t group;
  float *sums;
  // Where each window's stretch lies. With only one stretch, that holds for all the panels.
  const float *a[MOST_BLOCK_ROWS];
  bool has_found_rows;
} task;

static bool uses_amx(const tn_cpu_product *product) {
  return TN_LANES == 16 && product->packing.holds_pairs && product->weights->isa == TENON_ISA_AMX;
}

static int64_t rows_of_tile(const tn_cpu_product *product) {
  return uses_amx(product) ? TN_AMX_ROWS : TN_TILE_ROWS;
}

static void find_rows(task *t, int64_t tap, int64_t word) {
  const tn_pixels p = t->product->pixels;
  const int64_t y = tap / p.x.taps * p.y.dilation, x = tap % p.x.taps * p.x.dilation,
                size = t->product->packing.holds_pairs ? 2 : 4;
  const int64_t offset = y * p.y_stride + x * p.x_stride + t->group * t->product->weights->channels;
  for (int64_t r = 0; r < t->rows; r++) {
    const tn_corner *corner = &t->corners[r];
    t->a[r] = tn_is_on_axis(&p.y, corner->y + y) && tn_is_on_axis(&p.x, corner->x + x)
                  ? (const float *)((const char *)p.data + (corner->offset + offset) * size) + word
                  : padding;
  }
}

static void multiply_stretch(const task *t, bool is_last, tn_tile tile) {
  const int64_t rows = rows_of_tile(t->product);
  tile.clamps = tile.clamps && is_last;
  tile.out = t->sums;
  for (int64_t first = 0, turn = 0; first < t->rows; first += rows, turn++) {
    tile.rows = (int)tn_min(rows, t->rows - first);
    tile.a = t->a + first;
    tn_prefetch_next_panel(&tile, turn);
    TN_LANES == 16 && uses_amx(t->product) ? tn_multiply_amx(&tile)
                                           : TN_SIMD(tn_multiply_tile)(&tile);
    if (tile.addend) tile.addend += rows * tile.addend_stride;
    tile.out += rows * tile.out_stride;
  }
}

static void multiply_panel(task *t, int64_t stretch, int64_t left) {
  tn_cpu_product *product = t->product;
  const tn_packed_weights *w = product->weights;
  const tn_packing *p = &product->packing;
  const tenon_activation activation = product->epilogue.activation;
  const int64_t filter = t->group * p->padded_filters + left,
                columns = tn_min(p->panel_columns, p->filters - left);
  const int64_t stride = p->groups * p->filters,
                first = t->top * stride + t->group * p->filters + left;
  // Whole vectors of float32 are summed where they belong.
  const bool is_direct = w->source.dtype == TENON_FLOAT32 && columns % TN_LANES == 0;
  _Alignas(64) float own[MOST_BLOCK_ROWS * TN_PANEL_COLUMNS] TN_FILLED_LATER;
  t->sums = is_direct ? (float *)product->out + first : own;
  tn_tile tile = {.vectors = tn_vectors_for(columns),
                  .a_step = 1,
                  .panel = (const float *)w->tiles + filter * w->taps * p->length,
                  .holds_pairs = p->holds_pairs,
                  .bias = w->bias + filter,
                  .out_stride = is_direct ? stride : tn_vectors_for(columns) * TN_LANES,
                  .clamps = tn_least_of(activation) == 0,
                  .least = 0,
                  .most = tn_most_of(activation)};
  tile.addend_stride = tile.out_stride;
  if (product->residual) tile.addend = is_direct ? (const float *)product->residual + first : own;
  if (product->residual && !is_direct)
    tn_pack_panel(w->source.dtype, product->residual, first, stride, 1, t->rows, columns, own);
  for (int64_t tap = 0; tap < w->taps; tap++) {
    for (int64_t word = 0; word < p->length; word += stretch) {
      tile.length = tn_min(stretch, p->length - word);
      if (!t->has_found_rows) find_rows(t, tap, word);
      multiply_stretch(t, tap + 1 == w->taps && word + stretch >= p->length, tile);
      tile.panel += tile.length * tile.vectors * TN_LANES;
      tile.bias = NULL;
      tile.addend = t->sums;
    }
  }
  if (!is_direct || tn_is_gelu(activation))
    tn_finish_sums(product, t->sums, tile.out_stride, t->rows, columns, first);
  t->sums = NULL;
  t->has_found_rows = p->groups == 1 && w->taps == 1 && p->length <= stretch;
}

static void run_tasks(void *context, int64_t begin, int64_t end) {
  job *j = context;
  const tn_packing *p = &j->product.packing;
  task t;
  t.product = &j->product;
  t.top = t.rows = 0;
  tn_amx_config hosts;
  const bool on_amx = uses_amx(&j->product);
  if (TN_LANES == 16 && on_amx) tn_begin_amx(&hosts);
  for (int64_t index = begin, per_block = p->groups * p->panels; index < end; index++) {
    if (index == begin || index % per_block == 0) {
      t.top = index / per_block * j->block_rows;
      t.rows = tn_min(j->block_rows, j->product.rows - t.top);
      t.has_found_rows = false;
      t.corners[0] = tn_corner_of(&j->product.pixels, t.top);
      for (int64_t row = 1; row < t.rows; row++)
        t.corners[row] = tn_next_corner(&j->product.pixels, t.corners[row - 1], t.top + row);
    }
    t.group = index % per_block / p->panels;
    multiply_panel(&t, j->stretch, index % p->panels * p->panel_columns);
  }
  if (TN_LANES == 16 && on_amx) tn_end_amx(&hosts);
}

typedef struct widening {
  tenon_dtype dtype;
  const void *from;
  float *to;
} widening;

static void widen_range(void *context, int64_t begin, int64_t end) {
  const widening *w = context;
  tn_widen(w->dtype, w->from, begin, 1, end - begin, w->to + begin);
}

// With whatever lies between them.
static tenon_status widen_pixels(tenon_call *call, const tn_packed_weights *w, tn_pixels *p) {
  if (p->y.pixels == 0 || p->x.pixels == 0) return TENON_OK;
  const int64_t count = (p->images - 1) * p->image_stride + (p->y.pixels - 1) * p->y_stride +
                        (p->x.pixels - 1) * p->x_stride + w->groups * w->channels;
  void *floats;
  TENON_TRY(tenon_call_scratch(call, count, sizeof(float), &floats));
  tenon_call_parallel_for(call, count, TN_ELEMENTS_FOR_A_THREAD, widen_range,
                          &(widening){w->source.dtype, p->data, floats});
  p->data = floats;
  return TENON_OK;
}

TN_SIMD_FUNCTION(tn_implicit_gemm_cpu,
                 (tenon_call * call, const tn_pixels *pixels, const void *residual,
                  tenon_epilogue epilogue, void *out),
                 (call, pixels, residual, epilogue, out)) {
  const tn_packed_weights *w = call->state;
  TENON_REQUIRE(w->isa == call->device->cpu_isa,
                "it was prepared by a runtime with another cpu_isa");
  job j = {.product = {w, tn_describe_packing(w), *pixels,
                       pixels->images * pixels->y.windows * pixels->x.windows, residual, out,
                       epilogue, false}};
  const tn_packing *p = &j.product.packing;
  if (w->is_winograd) return TN_SIMD(tn_convolve_winograd)(call, &j.product);
  const bool reads_bfloat16 =
      p->holds_pairs || (p->is_depthwise && w->source.dtype == TENON_BFLOAT16);
  if (tn_is_half(w->source.dtype) && !reads_bfloat16)
    TENON_TRY(widen_pixels(call, w, &j.product.pixels));
  if (p->is_depthwise) {
    TN_SIMD(tn_convolve_depthwise)(call, &j.product);
  } else {
    const int64_t rows = rows_of_tile(&j.product);
    j.block_rows =
        tn_ceil_div(j.product.rows, tn_ceil_div(j.product.rows, MOST_BLOCK_ROWS) * rows) * rows;
    j.stretch = uses_amx(&j.product)
                    ? TN_AMX_LENGTH
                    : tn_ceil_div(p->length, tn_ceil_div(p->length, LONGEST_STRETCH));
    tn_parallel_until_stopped(
        call, tn_ceil_div(j.product.rows, j.block_rows) * p->groups * p->panels,
        TN_PRODUCTS_FOR_A_THREAD / (j.block_rows * p->panel_columns * w->taps * w->channels) + 1,
        run_tasks, &j);
  }
  TENON_REQUIRE(!j.product.is_out_of_range, TN_OUT_OF_RANGE);
  return TENON_OK;
}

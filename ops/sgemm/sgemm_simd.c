// A task takes a block of rows and one panel of columns. It packs a stretch of that panel on the
// stack, and multiplies every row by it, so nothing is allocated. Each stretch is summed by itself.
#include "ops/common/stoppable.h"
#include "ops/microkernel/microkernel.h"
#include "ops/sgemm/sgemm.h"

enum { STRETCH = 128, MOST_BLOCK_ROWS = 64 * TN_TILE_ROWS, PRODUCTS_FOR_A_THREAD = 1 << 20 };

typedef struct matrix {
  float *data;
  int64_t row_step, column_step, batch_stride;
} matrix;

typedef struct job {
  matrix a, b, c;
  int64_t m, n, k, block_rows, blocks, panels;
  float alpha, beta;
} job;

static matrix describe(const tenon_gemm_operand *x, bool is_transposed) {
  const bool steps_rows = x->column_major == is_transposed;
  return (matrix){x->data, steps_rows ? x->leading : 1, steps_rows ? 1 : x->leading,
                  x->batch_stride};
}

TN_INLINE void add_row(float *restrict c, int64_t step, int64_t count, const float *restrict sums,
                       float alpha, float beta) {
  for (int64_t i = 0; beta == 0 && i < count; i++) c[i * step] = alpha * sums[i];
  for (int64_t i = 0; beta != 0 && i < count; i++)
    c[i * step] = alpha * sums[i] + beta * c[i * step];
}

static void run_task(const job *j, int64_t batch, int64_t top, int64_t left) {
  _Alignas(64) float panel[STRETCH * TN_PANEL_COLUMNS], sums[TN_TILE_ROWS][TN_PANEL_COLUMNS];
  const int64_t columns = tn_min(TN_PANEL_COLUMNS, j->n - left),
                bottom = tn_min(top + j->block_rows, j->m);
  const float *rows[TN_TILE_ROWS];
  tn_tile tile = {.vectors = tn_vectors_for(columns),
                  .a = rows,
                  .a_step = j->a.column_step,
                  .panel = panel,
                  .ahead = (uintptr_t)panel,
                  .out = sums[0],
                  .out_stride = TN_PANEL_COLUMNS};
  for (int64_t first = 0; first == 0 || first < j->k; first += STRETCH) {
    tile.length = tn_min(STRETCH, j->k - first);
    tn_pack_panel(TENON_FLOAT32, j->b.data,
                  batch * j->b.batch_stride + first * j->b.row_step + left * j->b.column_step,
                  j->b.row_step, j->b.column_step, tile.length, columns, panel);
    for (int64_t row = top; row < bottom; row += TN_TILE_ROWS) {
      tile.rows = (int)tn_min(TN_TILE_ROWS, bottom - row);
      for (int r = 0; r < tile.rows && j->k > 0; r++)
        rows[r] = j->a.data + batch * j->a.batch_stride + (row + r) * j->a.row_step +
                  first * j->a.column_step;
      TN_SIMD(tn_multiply_tile)(&tile);
      for (int r = 0; r < tile.rows; r++) {
        float *c = j->c.data + batch * j->c.batch_stride + (row + r) * j->c.row_step +
                   left * j->c.column_step;
        const float beta = first ? 1 : j->beta;
        j->c.column_step == 1 ? add_row(c, 1, columns, sums[r], j->alpha, beta)
                              : add_row(c, j->c.column_step, columns, sums[r], j->alpha, beta);
      }
    }
  }
}

static void run_tasks(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  for (int64_t task = begin; task < end; task++)
    run_task(j, task / j->panels / j->blocks, task / j->panels % j->blocks * j->block_rows,
             task % j->panels * TN_PANEL_COLUMNS);
}

TN_SIMD_FUNCTION(tn_cpu_gemm, (const tenon_call *call, const tenon_gemm *g), (call, g)) {
  // For a few rows, transposing b would be most of the work, so this makes c' = b' * a' instead.
  const bool swaps = g->b.column_major && g->m <= TN_PANEL_COLUMNS && g->m < g->n;
  job j = {.a = describe(swaps ? &g->b : &g->a, swaps),
           .b = describe(swaps ? &g->a : &g->b, swaps),
           .c = describe(&g->c, swaps),
           .m = swaps ? g->n : g->m,
           .n = swaps ? g->m : g->n,
           .k = g->alpha == 0 ? 0 : g->k,
           .alpha = g->alpha,
           .beta = g->beta};
  j.blocks = tn_ceil_div(j.m, MOST_BLOCK_ROWS);
  j.block_rows = tn_ceil_div(j.m, j.blocks * TN_TILE_ROWS) * TN_TILE_ROWS;
  j.panels = tn_ceil_div(j.n, TN_PANEL_COLUMNS);
  tn_parallel_until_stopped(call, g->batch * j.blocks * j.panels,
                            PRODUCTS_FOR_A_THREAD / j.block_rows / TN_PANEL_COLUMNS / (j.k + 1) + 1,
                            run_tasks, &j);
  return TENON_OK;
}

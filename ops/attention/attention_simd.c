// Flash attention on the CPU, in float32. The keys and values of a few heads are packed into
// panels. A task then takes a few queries through them, a block of keys at a time, with an online
// softmax.
#include "ops/attention/attention.h"
#include "ops/common/activations.h"
#include "ops/common/stoppable.h"
#include "ops/microkernel/microkernel.h"

enum { QUERIES = 2 * TN_TILE_ROWS, KEYS = 256, DEEPEST = TN_DEEPEST_CPU_HEAD };

typedef struct job {
  const tn_attention *given;
  int64_t heads, queries, keys, depth,
      value_depth;  // Those of k and v count through the batch too.
  int64_t query_blocks, key_floats, head_floats;
  int64_t first_head;  // Of k and v, among those that are packed now.
  float *packed;
} job;

static int64_t start_of(const tenon_tensor *x, int64_t head, int64_t row) {
  return head / x->shape[1] * x->strides[0] + head % x->shape[1] * x->strides[1] +
         row * x->strides[2];
}

static void pack_heads(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  const tenon_tensor *k = &j->given->x[TN_K], *v = &j->given->x[TN_V];
  for (int64_t i = begin; i < end; i++) {
    float *keys = j->packed + i * j->head_floats, *values = keys + j->key_floats;
    for (int64_t key = 0; key < j->keys; key += TN_PANEL_COLUMNS) {
      tn_pack_panel(k->dtype, k->data, start_of(k, j->first_head + i, key), k->strides[3],
                    k->strides[2], j->depth, tn_min(TN_PANEL_COLUMNS, j->keys - key),
                    keys + key * j->depth);
    }
    for (int64_t left = 0; left < j->value_depth; left += TN_PANEL_COLUMNS) {
      tn_pack_panel(v->dtype, v->data, start_of(v, j->first_head + i, 0) + left * v->strides[3],
                    v->strides[2], v->strides[3], j->keys,
                    tn_min(TN_PANEL_COLUMNS, j->value_depth - left), values + left * j->keys);
    }
  }
}

typedef struct task {
  _Alignas(64) float q[QUERIES][DEEPEST], scores[QUERIES][KEYS], out[QUERIES][DEEPEST];
  float greatest[QUERIES], sum[QUERIES];
  int64_t head, top, rows;
} task;

static void multiply(const task *t, const float *a, int64_t length, const float *panel,
                     int64_t columns, float *out, bool adds) {
  static_assert((int)KEYS == (int)DEEPEST, "the rows are all alike");
  const float *rows[TN_TILE_ROWS];
  tn_tile tile = {.vectors = tn_vectors_for(columns),
                  .a = rows,
                  .length = length,
                  .a_step = 1,
                  .panel = panel,
                  .ahead = (uintptr_t)panel,
                  .addend_stride = KEYS,
                  .out_stride = KEYS};
  for (int64_t first = 0; first < t->rows; first += TN_TILE_ROWS) {
    tile.rows = (int)tn_min(TN_TILE_ROWS, t->rows - first);
    for (int r = 0; r < tile.rows; r++) rows[r] = a + (first + r) * KEYS;
    tile.out = out + first * KEYS;
    tile.addend = adds ? tile.out : NULL;
    TN_SIMD(tn_multiply_tile)(&tile);
  }
}

// Turns a row's scores into weights, and rescales what it has so far.
static void weigh(const job *j, task *t, int64_t r, int64_t first, int64_t count) {
  const tenon_tensor *mask = &j->given->x[TN_MASK];
  const float scale = (float)j->given->options.scale;
  const int64_t seen = j->given->options.is_causal ? tn_max(t->top + r + 1 - first, 0) : count,
                padded = tn_vectors_for(count) * TN_LANES;
  _Alignas(64) float added[KEYS];
  float *scores = t->scores[r], greatest = t->greatest[r], sum = 0;
  memset(added, 0, (size_t)padded * sizeof *added);
  if (mask->storage)
    tn_widen(TENON_FLOAT32, mask->data,
             start_of(mask, t->head, t->top + r) + first * mask->strides[3], mask->strides[3],
             count, added);
  const int visible = (int)tn_min(seen, count);
#pragma omp simd reduction(max : greatest)
  for (int i = 0; i < (int)padded; i++) {
    const float score = scores[i] * scale + added[i];
    scores[i] = i < visible ? score : -INFINITY;
    greatest = scores[i] > greatest ? scores[i] : greatest;
  }
  const float base = greatest == -INFINITY ? 0 : greatest,
              keep = tn_exp2((t->greatest[r] - base) * (float)M_LOG2E);
#pragma omp simd
  for (int64_t i = 0; i < padded; i++) scores[i] = tn_exp2((scores[i] - base) * (float)M_LOG2E);
  // By lanes, even where the compiler would add them one by one, which rounds more.
  tn_lanes sums = {0};
  for (int64_t i = 0; i < padded; i += TN_LANES) sums += *(const tn_lanes *)&scores[i];
  for (int i = 0; i < TN_LANES; i++) sum += sums[i];
  for (int64_t i = 0; first > 0 && i < j->value_depth; i++) t->out[r][i] *= keep;
  t->sum[r] = t->sum[r] * keep + sum;
  t->greatest[r] = greatest;
}

static void attend(const job *j, task *t, const float *keys) {
  const tenon_tensor *q = &j->given->x[TN_Q], *out = &j->given->x[TN_OUT];
  const int64_t end = j->given->options.is_causal ? tn_min(j->keys, t->top + t->rows) : j->keys;
  for (int64_t r = 0; r < t->rows; r++) {
    tn_widen(q->dtype, q->data, start_of(q, t->head, t->top + r), q->strides[3], j->depth, t->q[r]);
    t->greatest[r] = -INFINITY, t->sum[r] = 0;
  }
  for (int64_t first = 0; first < end; first += KEYS) {
    const int64_t count = tn_min(KEYS, end - first);
    for (int64_t key = first; key < first + count; key += TN_PANEL_COLUMNS)
      multiply(t, t->q[0], j->depth, keys + key * j->depth, tn_min(TN_PANEL_COLUMNS, j->keys - key),
               &t->scores[0][key - first], false);
    for (int64_t r = 0; r < t->rows; r++) weigh(j, t, r, first, count);
    for (int64_t left = 0; left < j->value_depth; left += TN_PANEL_COLUMNS) {
      const int64_t columns = tn_min(TN_PANEL_COLUMNS, j->value_depth - left);
      const float *values =
          keys + j->key_floats + left * j->keys + first * tn_vectors_for(columns) * TN_LANES;
      multiply(t, t->scores[0], count, values, columns, &t->out[0][left], first > 0);
    }
  }
  for (int64_t r = 0; r < t->rows; r++) {
    const bool is_zeroed = j->given->options.nan_to_zero && !(t->sum[r] > 0);
    const float factor = 1 / t->sum[r];
    for (int64_t i = 0; i < j->value_depth; i++)
      t->out[r][i] = is_zeroed ? 0 : t->out[r][i] * factor;
    tn_narrow(out->dtype, out->data, start_of(out, t->head, t->top + r), out->strides[3],
              j->value_depth, t->out[r]);
  }
}

static void run_tasks(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  task t TN_FILLED_LATER;
  for (int64_t index = begin; index < end; index++) {
    t.head = j->first_head * j->given->group + index / j->query_blocks;
    t.top = index % j->query_blocks * QUERIES;
    t.rows = tn_min(QUERIES, j->queries - t.top);
    attend(j, &t, j->packed + index / j->query_blocks / j->given->group * j->head_floats);
  }
}

TN_SIMD_FUNCTION(tn_flash_attention_cpu, (tenon_call * call, const tn_attention *given),
                 (call, given)) {
  const tenon_tensor *k = &given->x[TN_K];
  job j = {given,
           k->shape[0] * k->shape[1],
           given->x[TN_Q].shape[2],
           k->shape[2],
           k->shape[3],
           .value_depth = given->x[TN_V].shape[3]};
  j.query_blocks = tn_ceil_div(j.queries, QUERIES);
  j.key_floats = tn_ceil_div(j.keys, TN_LANES) * TN_LANES * j.depth;
  j.head_floats = j.key_floats + j.keys * tn_vectors_for(j.value_depth) * TN_LANES;
  const int64_t most =
      tn_min(tn_max(tn_piece_bytes(call) / (int64_t)sizeof(float) / j.head_floats, 1), j.heads);
  TENON_TRY(tenon_call_scratch(call, most * j.head_floats, sizeof(float), (void **)&j.packed));
  for (; j.first_head < j.heads; j.first_head += most) {
    const int64_t count = tn_min(most, j.heads - j.first_head),
                  grain = TN_ELEMENTS_FOR_A_THREAD / j.head_floats + 1;
    tenon_call_parallel_for(call, count, grain, pack_heads, &j);
    tn_parallel_until_stopped(call, count * given->group * j.query_blocks, grain, run_tasks, &j);
  }
  return TENON_OK;
}

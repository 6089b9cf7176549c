// Single elements are radix sorted, and slices are merge sorted by index. Both sorts are stable, so
// NaNs keep their order. Threads then count the runs that start in each chunk, and write them.
#include "ops/unique/unique_cpu.h"

#include <string.h>

static bool is_less(const tn_sequence *s, int64_t first, int64_t second) {
  for (int64_t i = 0; i < s->width; i++) {
    const uint64_t a = tn_key_at(s, s->format.size, first * s->width + i),
                   b = tn_key_at(s, s->format.size, second * s->width + i);
    if (a != b) return a < b;
  }
  return false;
}

static tenon_status merge_sort(tenon_call *call, tn_sequence *s) {
  int64_t *order;
  TENON_TRY(tenon_call_scratch(call, s->count, 2 * sizeof *order, (void **)&order));
  int64_t *merged = order + s->count;
  for (int64_t i = 0; i < s->count; i++) order[i] = i;
  for (int64_t length = 1; length < s->count && !tenon_call_should_stop(call); length *= 2) {
    for (int64_t start = 0; start < s->count; start += 2 * length) {
      const int64_t middle = tn_min(start + length, s->count),
                    end = tn_min(middle + length, s->count);
      for (int64_t to = start, left = start, right = middle; to < end; to++) {
        const bool take_right =
            left == middle || (right < end && is_less(s, order[right], order[left]));
        merged[to] = order[take_right ? right++ : left++];
      }
    }
    int64_t *spent = order;
    order = merged;
    merged = spent;
  }
  s->sorted.order = order;
  return TENON_OK;
}

TN_INLINE int64_t item_at(const tn_sequence *s, int64_t position) {
  return s->sorted.order ? s->sorted.order[position] : position;
}

static bool starts_run_of_slices(const tn_sequence *s, int64_t position) {
  const int64_t first = item_at(s, position - 1) * s->width,
                second = item_at(s, position) * s->width;
  for (int64_t i = 0; i < s->width; i++) {
    const uint64_t key = tn_key_at(s, s->format.size, first + i);
    if (key != tn_key_at(s, s->format.size, second + i) || tn_is_nan_key(&s->format, key))
      return true;
  }
  return false;
}

TN_INLINE bool starts_run(const tn_sequence *s, size_t size, int64_t position) {
  if (position == 0) return true;
  if (s->width != 1) return starts_run_of_slices(s, position);
  const uint64_t *keys = s->sorted.keys;
  const uint64_t key = keys ? keys[position] : tn_key_at(s, size, position),
                 before = keys ? keys[position - 1] : tn_key_at(s, size, position - 1);
  return (key != before) + tn_is_nan_key(&s->format, key);
}

typedef struct job {
  tn_sequence sequence;
  tn_axis axis;
  int64_t first_runs[TN_MOST_CHUNKS + 1];  // Of each chunk, and then the number of all.
  char *values;
  int64_t *inverse, *counts;
} job;

TN_INLINE void count_runs_of(size_t size, job *j, int64_t chunk) {
  const tn_sequence s = j->sequence;
  int64_t runs = 0;
  TN_FOR_EACH_IN_CHUNK(position, &s, chunk) runs += starts_run(&s, size, position);
  j->first_runs[chunk + 1] = runs;
}

static void count_runs(void *context, int64_t chunk, int64_t end) {
  job *j = context;
  for (; chunk < end; chunk++) TN_SPECIALIZE_KEY(j->sequence.format.size, count_runs_of, j, chunk);
}

TN_INLINE void write_value(const job *j, const tn_sequence *s, size_t size, int64_t position,
                           int64_t run) {
  const size_t piece = (size_t)j->axis.inner * size;
  if (s->width == 1) {
    // The low bytes come first.
    const uint64_t bits = s->sorted.keys ? tn_bits_of_key(&s->format, s->sorted.keys[position]) : 0;
    memcpy(j->values + (size_t)run * size,
           s->sorted.keys ? (const char *)&bits : s->items + (size_t)position * size, size);
    return;
  }
  for (int64_t i = 0; piece > 0 && i < j->axis.outer; i++)
    memcpy(j->values + (size_t)(i * j->first_runs[s->chunks] + run) * piece,
           s->items + (size_t)(item_at(s, position) * j->axis.outer + i) * piece, piece);
}

// The starts are listed a block at a time, without a branch that the data would decide.
TN_INLINE void write_runs_of(size_t size, const job *j, int64_t chunk) {
  enum { BLOCK = 512 };
  const tn_sequence s = j->sequence;
  int64_t *const inverse = j->inverse, *const counts = j->counts;
  int64_t end = tn_min((chunk + 1) * s.chunk_length, s.count), run = j->first_runs[chunk],
          last_start = -1;
  for (int64_t first = chunk * s.chunk_length; first < end; first += BLOCK) {
    int64_t starts[BLOCK], found = 0;
    for (int64_t position = first; position < tn_min(first + BLOCK, end); position++) {
      starts[found] = position;
      found += starts_run(&s, size, position);
      if (inverse) inverse[item_at(&s, position)] = run + found - 1;
    }
    for (int64_t i = 0; i < found; last_start = starts[i++], run++) {
      write_value(j, &s, size, starts[i], run);
      if (counts && last_start >= 0) counts[run - 1] = starts[i] - last_start;
    }
  }
  if (!counts || last_start < 0) return;
  while (end < s.count && !starts_run(&s, size, end)) end++;
  counts[run - 1] = end - last_start;
}

static void write_runs(void *context, int64_t chunk, int64_t end) {
  const job *j = context;
  for (; chunk < end; chunk++) TN_SPECIALIZE_KEY(j->sequence.format.size, write_runs_of, j, chunk);
}

static tenon_status find_unique(tenon_call *call, const tenon_tensor *items) {
  const tn_unique_plan *plan = call->plan;
  const tenon_unique_options *options = call->options;
  job j = {
      {plan->format, items->data, plan->axis.length, .width = plan->axis.outer * plan->axis.inner},
      .axis = plan->axis};
  tn_sequence *s = &j.sequence;
  s->chunk_length = tn_max(tn_ceil_div(s->count, TN_MOST_CHUNKS), TN_ELEMENTS_FOR_A_THREAD);
  s->chunks = tn_ceil_div(s->count, s->chunk_length);
  if (!options->consecutive && s->count > 1 && s->width > 0)
    TENON_TRY(s->width == 1 ? tn_radix_sort_cpu(call, s, options->return_inverse)
                            : merge_sort(call, s));
  tenon_call_parallel_for(call, s->chunks, 1, count_runs, &j);
  for (int64_t i = 0; i < s->chunks; i++) j.first_runs[i + 1] += j.first_runs[i];
  TENON_TRY(tenon_call_resolve_length(call, j.first_runs[s->chunks]));

  j.values = call->outputs[TN_UNIQUE_VALUES]->data;
  j.inverse = tn_data_or_null(call->outputs[TN_UNIQUE_INVERSE]);
  j.counts = tn_data_or_null(call->outputs[TN_UNIQUE_COUNTS]);
  tenon_call_parallel_for(call, s->chunks, 1, write_runs, &j);
  return TENON_OK;
}

tenon_status tn_unique_cpu(tenon_call *call) { return tn_unique_with(call, find_unique); }

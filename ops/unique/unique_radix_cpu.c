// A stable radix sort from the most significant digit, which is taken from the range that the keys
// really span. Threads share the first split, and then take its buckets, which fit the cache.
#include <string.h>

#include "ops/unique/unique_cpu.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, LONGEST_INSERTION = 24 };

typedef struct digit_rule {
  uint64_t least;
  int shift;
} digit_rule;

TN_INLINE size_t digit_of(digit_rule rule, uint64_t key) {
  return (key - rule.least) >> rule.shift;
}

static int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

static digit_rule choose_digit(uint64_t least, uint64_t most, int bits) {
  return (digit_rule){least, (int)tn_max(bit_width(most - least) - bits, 0)};
}

static tn_keyed from(tn_keyed all, int64_t first) {
  return (tn_keyed){all.keys + first, all.order ? all.order + first : NULL};
}

static void insertion_sort(tn_keyed a, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    const uint64_t key = a.keys[i];
    if (a.keys[i - 1] <= key) continue;
    const int64_t item = a.order ? a.order[i] : 0;
    int64_t place = i;
    for (; place > 0 && a.keys[place - 1] > key; place--) {
      a.keys[place] = a.keys[place - 1];
      if (a.order) a.order[place] = a.order[place - 1];
    }
    a.keys[place] = key;
    if (a.order) a.order[place] = item;
  }
}

// Orders by one digit, and returns the largest bucket's size. Its table stays out of the recursion.
__attribute__((noinline)) static int64_t split(tn_keyed a, tn_keyed spare, int64_t count,
                                               digit_rule rule, size_t digits) {
  int64_t next[DIGITS], largest = 0;
  memset(next, 0, digits * sizeof *next);
  for (int64_t i = 0; i < count; i++) next[digit_of(rule, a.keys[i])]++;
  for (int64_t digit = 0, total = 0; digit < (int64_t)digits; digit++) {
    const int64_t size = next[digit];
    largest = tn_max(largest, size);
    next[digit] = total;
    total += size;
  }
  for (int64_t i = 0; i < count; i++) {
    const int64_t place = next[digit_of(rule, a.keys[i])]++;
    spare.keys[place] = a.keys[i];
    if (a.order) spare.order[place] = a.order[i];
  }
  memcpy(a.keys, spare.keys, (size_t)count * sizeof *a.keys);
  if (a.order) memcpy(a.order, spare.order, (size_t)count * sizeof *a.order);
  return largest;
}

static void sort_bucket(tn_keyed a, tn_keyed spare, int64_t count) {
  if (count <= LONGEST_INSERTION) return insertion_sort(a, count);
  uint64_t least = UINT64_MAX, most = 0;
  for (int64_t i = 0; i < count; i++) {
    least = a.keys[i] < least ? a.keys[i] : least;
    most = a.keys[i] > most ? a.keys[i] : most;
  }
  if (least == most) return;
  const digit_rule rule =
      choose_digit(least, most, (int)tn_min(bit_width((uint64_t)count), DIGIT_BITS));
  const int64_t largest = split(a, spare, count, rule, digit_of(rule, most) + 1);
  if (rule.shift == 0) return;
  if (largest <= LONGEST_INSERTION) return insertion_sort(a, count);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && digit_of(rule, a.keys[end]) == digit_of(rule, a.keys[first])) end++;
    sort_bucket(from(a, first), from(spare, first), end - first);
  }
}

typedef struct job {
  const tn_sequence *sequence;
  tn_keyed sorted, spare;
  uint64_t least[TN_MOST_CHUNKS], most[TN_MOST_CHUNKS];
  digit_rule rule;
  int64_t (*next)[DIGITS];  // For each chunk, where its next key with each digit goes.
} job;

TN_INLINE void make_keys_of(size_t size, job *j, int64_t chunk) {
  const tn_sequence s = *j->sequence;
  uint64_t least = UINT64_MAX, most = 0, *keys = j->spare.keys;
  TN_FOR_EACH_IN_CHUNK(i, &s, chunk) {
    const uint64_t key = keys[i] = tn_key_at(&s, size, i);
    least = key < least ? key : least;
    most = key > most ? key : most;
  }
  j->least[chunk] = least;
  j->most[chunk] = most;
}

static void make_keys(void *context, int64_t chunk, int64_t end) {
  job *j = context;
  for (; chunk < end; chunk++) TN_SPECIALIZE_KEY(j->sequence->format.size, make_keys_of, j, chunk);
}

static void count_digits(void *context, int64_t chunk, int64_t end) {
  const job *j = context;
  const digit_rule rule = j->rule;
  for (; chunk < end; chunk++) {
    int64_t *counts = memset(j->next[chunk], 0, sizeof *j->next);
    TN_FOR_EACH_IN_CHUNK(i, j->sequence, chunk) counts[digit_of(rule, j->spare.keys[i])]++;
  }
}

static void scatter(void *context, int64_t chunk, int64_t end) {
  const job *j = context;
  const digit_rule rule = j->rule;
  for (; chunk < end; chunk++) {
    TN_FOR_EACH_IN_CHUNK(i, j->sequence, chunk) {
      const uint64_t key = j->spare.keys[i];
      const int64_t place = j->next[chunk][digit_of(rule, key)]++;
      j->sorted.keys[place] = key;
      if (j->sorted.order) j->sorted.order[place] = i;
    }
  }
}

static void sort_buckets(void *context, int64_t digit, int64_t end) {
  const job *j = context;
  const int64_t *ends = j->next[j->sequence->chunks - 1];
  for (; digit < end; digit++) {
    const int64_t first = digit ? ends[digit - 1] : 0;
    sort_bucket(from(j->sorted, first), from(j->spare, first), ends[digit] - first);
  }
}

static void sort_chunks(const tenon_call *call, job *j) {
  const int64_t chunks = j->sequence->chunks;
  uint64_t least = UINT64_MAX, most = 0;
  for (int64_t i = 0; i < chunks; i++) {
    least = j->least[i] < least ? j->least[i] : least;
    most = j->most[i] > most ? j->most[i] : most;
  }
  j->rule = choose_digit(least, most, DIGIT_BITS);
  tenon_call_parallel_for(call, chunks, 1, count_digits, j);
  for (int64_t digit = 0, total = 0; digit < DIGITS; digit++) {
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
      const int64_t size = j->next[chunk][digit];
      j->next[chunk][digit] = total;
      total += size;
    }
  }
  tenon_call_parallel_for(call, chunks, 1, scatter, j);
  if (j->rule.shift) tenon_call_parallel_for(call, DIGITS, 1, sort_buckets, j);
}

tenon_status tn_radix_sort_cpu(tenon_call *call, tn_sequence *s, bool with_order) {
  const int64_t count = s->count, tables = s->chunks > 1 ? s->chunks * DIGITS : 0;
  uint64_t *keys;
  int64_t *order = NULL;
  TENON_TRY(tenon_call_scratch(call, 2 * count + tables, sizeof *keys, (void **)&keys));
  if (with_order) TENON_TRY(tenon_call_scratch(call, count, 2 * sizeof *order, (void **)&order));
  job j = {
      s, {keys, order}, from((tn_keyed){keys, order}, count), .next = (void *)(keys + 2 * count)};
  tenon_call_parallel_for(call, s->chunks, 1, make_keys, &j);
  s->sorted = s->chunks > 1 ? j.sorted : j.spare;
  if (s->chunks > 1) {
    sort_chunks(call, &j);
  } else {
    for (int64_t i = 0; with_order && i < count; i++) j.spare.order[i] = i;
    sort_bucket(j.spare, j.sorted, count);
  }
  return TENON_OK;
}

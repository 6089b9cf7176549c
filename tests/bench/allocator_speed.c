// The cost of a cached allocate and free.
#include <stdlib.h>

#include "tests/bench/allocators.h"

enum { SIZES = 256, KEPT = 4, REPEATS = 5, MOST_THREADS = 16 };

typedef struct timing {
  const allocator *allocator;
  int pairs;
  bool mixed_sizes;
  double nanoseconds[MOST_THREADS];
} timing;

// One size is freed at once. Mixed sizes, from 512 B to 2 MiB, are freed four allocations later.
static void time_client(client *c, int index, void *context) {
  timing *t = context;
  const allocator *a = t->allocator;
  const unsigned last_kept = t->mixed_sizes ? KEPT - 1 : 0;
  unsigned seed = (unsigned)index;
  int64_t sizes[SIZES];
  tenon_tensor buffers[KEPT];
  double repeats[REPEATS + 1];
  for (int i = 0; i < SIZES; i++) {
    sizes[i] =
        t->mixed_sizes ? (int64_t)(512 + rand_r(&seed) % 512) << rand_r(&seed) % 12 : 1 << 20;
  }
  a->begin(c);
  for (unsigned i = 0; i <= last_kept; i++) a->allocate(c, sizes[i], &buffers[i]);
  for (int repeat = 0; repeat <= REPEATS; repeat++) {
    const double start = seconds_now();
    for (unsigned i = 0; i < (unsigned)t->pairs; i++) {
      a->release(c, &buffers[i & last_kept]);
      a->allocate(c, sizes[i % SIZES], &buffers[i & last_kept]);
    }
    repeats[repeat] = (seconds_now() - start) * 1e9 / t->pairs;
  }
  for (unsigned i = 0; i <= last_kept; i++) a->release(c, &buffers[i]);
  a->end(c);
  t->nanoseconds[index] = median(repeats + 1, REPEATS);  // The first warms up.
}

double time_pairs(const allocator *a, int threads, int pairs, bool mixed_sizes) {
  timing t = {a, pairs, mixed_sizes, {0}};
  a->open();
  run_clients(threads, time_client, &t);
  a->close();
  qsort(t.nanoseconds, (size_t)threads, sizeof *t.nanoseconds, compare_doubles);
  return t.nanoseconds[threads - 1];
}

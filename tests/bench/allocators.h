// The allocators under test behind one interface, and the benchmarks that allocator.py calls.
#ifndef TESTS_BENCH_ALLOCATORS_H_
#define TESTS_BENCH_ALLOCATORS_H_

#include <cuda_runtime_api.h>
#include "tests/bench/measure.h"

// A thread's way into an allocator.
typedef struct client {
  cudaStream_t stream;
  void *handle;
} client;

typedef struct footprint {
  double reserved, driver_allocations, pages_moved;  // The counts are -1 where unknown.
} footprint;

// A buffer is a tenon_tensor, of which the peers use only `data`.
typedef struct allocator {
  void (*open)(void);
  void (*begin)(client *c);
  void (*allocate)(client *c, int64_t bytes, tenon_tensor *buffer);
  void (*release)(client *c, tenon_tensor *buffer);
  void (*wait)(client *c);
  void (*end)(client *c);
  void (*measure)(footprint *out);
  void (*close)(void);
} allocator;

extern const allocator tenon_allocator, pytorch_allocator, cuda_async_allocator;

// PyTorch's C entry points, and callbacks into Python for what those lack.
extern struct pytorch_hooks {
  int (*set_stream)(void *stream, int device, void **guard);
  int (*restore_stream)(void *guard);
  int (*allocate)(uint64_t bytes, void **out);
  int (*release)(void *memory);
  void (*measure)(footprint *out);
  void (*empty_cache)(void);
} pytorch;

void insist(bool succeeded, const char *what);

// Runs `work` on that many threads, each with a stream, from the same instant.
void run_clients(int threads, void (*work)(client *c, int index, void *context), void *context);

// Nanoseconds for an allocate and a free, as the slowest thread sees them.
double time_pairs(const allocator *a, int threads, int pairs, bool mixed_sizes);

typedef struct trace_round {
  footprint footprint;
  double peak_live, seconds;
} trace_round;

// Serves `rounds` rounds of bursts and idle spells, and describes the state after each.
void serve_trace(const allocator *a, bool run_ahead, int rounds, trace_round *out);

#endif  // TESTS_BENCH_ALLOCATORS_H_

#include "tests/bench/allocators.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_THREADS = 16 };

void insist(bool succeeded, const char *what) {
  if (succeeded) return;
  fprintf(stderr, "%s failed. %s\n", what, tenon_error_message());
  abort();
}

#define MUST(call) insist((call) == 0, #call)

typedef struct worker {
  pthread_t thread;
  client client;
  int index;
  pthread_barrier_t *start;
  void (*work)(client *c, int index, void *context);
  void *context;
} worker;

static void *run_worker(void *opaque) {
  worker *w = opaque;
  client own = w->client;
  MUST(cudaSetDevice(0));
  pthread_barrier_wait(w->start);
  w->work(&own, w->index, w->context);
  return NULL;
}

void run_clients(int threads, void (*work)(client *c, int index, void *context), void *context) {
  static cudaStream_t streams[MOST_THREADS];  // Kept, since PyTorch's cache is by stream.
  worker workers[MOST_THREADS];
  pthread_barrier_t start;
  MUST(pthread_barrier_init(&start, NULL, (unsigned)threads));
  for (int i = 0; i < threads; i++) {
    if (!streams[i]) MUST(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    workers[i] = (worker){0, {streams[i], NULL}, i, &start, work, context};
    MUST(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]));
  }
  for (int i = 0; i < threads; i++) pthread_join(workers[i].thread, NULL);
  pthread_barrier_destroy(&start);
}

static tenon_runtime *runtime;

static void tenon_open(void) { MUST(tenon_runtime_create(NULL, &runtime)); }

static void tenon_begin(client *c) {
  const tenon_request_options options = {.struct_size = sizeof options, .stream = c->stream};
  MUST(tenon_request_begin(runtime, &options, (tenon_request **)&c->handle));
}

static void tenon_allocate(client *c, int64_t bytes, tenon_tensor *buffer) {
  MUST(tenon_tensor_empty(c->handle, TENON_UINT8, 1, &bytes, buffer));
}

static void tenon_release(client *c, tenon_tensor *buffer) {
  (void)c;
  tenon_tensor_release(buffer);
}

static void tenon_wait(client *c) { MUST(tenon_request_wait(c->handle)); }

static void tenon_end(client *c) { tenon_request_end(c->handle); }

static void tenon_measure(footprint *out) {
  tenon_memory_stats stats = {.struct_size = sizeof stats};
  MUST(tenon_runtime_memory_stats(runtime, tenon_cuda(0), TENON_MEMORY_DEVICE, &stats));
  *out = (footprint){(double)stats.reserved.peak, (double)stats.driver_allocations,
                     (double)stats.pages_moved};
}

static void tenon_close(void) { tenon_runtime_destroy(runtime); }

const allocator tenon_allocator = {tenon_open, tenon_begin, tenon_allocate, tenon_release,
                                   tenon_wait, tenon_end,   tenon_measure,  tenon_close};

static void wait_for_stream(client *c) { MUST(cudaStreamSynchronize(c->stream)); }

struct pytorch_hooks pytorch;

static void pytorch_empty(void) { pytorch.empty_cache(); }

static void pytorch_begin(client *c) { MUST(pytorch.set_stream(c->stream, 0, &c->handle)); }

static void pytorch_allocate(client *c, int64_t bytes, tenon_tensor *buffer) {
  (void)c;
  MUST(pytorch.allocate((uint64_t)bytes, &buffer->data));
}

static void pytorch_release(client *c, tenon_tensor *buffer) {
  (void)c;
  MUST(pytorch.release(buffer->data));
}

static void pytorch_end(client *c) { MUST(pytorch.restore_stream(c->handle)); }

static void pytorch_measure(footprint *out) { pytorch.measure(out); }

const allocator pytorch_allocator = {pytorch_empty,   pytorch_begin,   pytorch_allocate,
                                     pytorch_release, wait_for_stream, pytorch_end,
                                     pytorch_measure, pytorch_empty};

static cudaMemPool_t pool;

// Told to keep what it has, as a server would tell it.
static void async_open(void) {
  const struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                              .location = {.type = cudaMemLocationTypeDevice}};
  uint64_t everything = UINT64_MAX;
  MUST(cudaMemPoolCreate(&pool, &properties));
  MUST(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &everything));
  MUST(cudaDeviceSetMemPool(0, pool));
}

static void async_nothing(client *c) { (void)c; }

static void async_allocate(client *c, int64_t bytes, tenon_tensor *buffer) {
  MUST(cudaMallocAsync(&buffer->data, (size_t)bytes, c->stream));
}

static void async_release(client *c, tenon_tensor *buffer) {
  MUST(cudaFreeAsync(buffer->data, c->stream));
}

static void async_measure(footprint *out) {
  uint64_t reserved;
  MUST(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemHigh, &reserved));
  *out = (footprint){(double)reserved, -1, -1};
}

static void async_close(void) {
  MUST(cudaDeviceSynchronize());
  MUST(cudaMemPoolDestroy(pool));
}

const allocator cuda_async_allocator = {async_open,    async_nothing,   async_allocate,
                                        async_release, wait_for_stream, async_nothing,
                                        async_measure, async_close};

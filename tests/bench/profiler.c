// What profiling costs the other requests before, during and after it, and what it costs a call.
// docs/profiling.md describes the method. TEARDOWN_CUPTI chooses the policy.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <tenon/tenon.h>
#include <unistd.h>

#include "tests/bench/measure.h"

enum { NEIGHBOURS = 4, LAYERS = 25, PLAIN_CALLS = 10, SIDE = 32 };
enum { WINDOWS = 21, WINDOW_US = 50000, CYCLES = 50, CALLS = 500 };

static tenon_runtime *runtime;
static atomic_bool done, is_tracing;
static atomic_long traces, served, longest_us;

static tenon_request *begin(tenon_profile_level level) {
  const tenon_request_options options = {
      .struct_size = sizeof options, .device = tenon_cuda(0), .profile = level};
  tenon_request *request;
  check(tenon_request_begin(runtime, &options, &request));
  return request;
}

static tenon_tensor zeros(tenon_request *request) {
  static const float values[SIDE * SIDE];
  tenon_tensor x;
  check(tenon_tensor_from_values(request, values, TENON_FLOAT32, TENON_DIMS(SIDE, SIDE), &x));
  return x;
}

static tenon_status layers(void *unused, tenon_request *request, const tenon_tensor *x,
                           tenon_tensor *y) {
  (void)unused;
  tenon_sgemm_options through_cublas = TENON_SGEMM_DEFAULTS;
  through_cublas.precision = TENON_PRECISION_IEEE;
  for (int i = 0; i < LAYERS; i++) {
    TENON_TRY(tenon_sgemm(request, x, x, NULL, &through_cublas, y));
    TENON_TRY(tenon_relu(request, y, y));
  }
  return TENON_OK;
}

typedef struct worker {
  tenon_tensor x, y;
  tenon_graph *graph;
} worker;

static worker new_worker(void) {
  tenon_request *request = begin(TENON_PROFILE_OFF);
  worker made = {.x = zeros(request)};
  check(tenon_graph_capture(request, layers, NULL, &made.x, 1, &made.y, 1, &made.graph));
  tenon_request_end(request);
  return made;
}

static void free_worker(worker *w) {
  tenon_graph_destroy(w->graph);
  tenon_tensor_release(&w->x);
  tenon_tensor_release(&w->y);
}

static void serve_one(worker *w, tenon_profile_level level) {
  tenon_request *request = begin(level);
  tenon_trace *trace;
  check(tenon_graph_replay(request, w->graph, &w->x, 1, &w->y, 1));
  for (int i = 0; i < PLAIN_CALLS; i++) check(tenon_relu(request, &w->y, &w->y));
  check(tenon_request_wait(request));
  check(tenon_request_take_trace(request, &trace));
  tenon_trace_destroy(trace);
  tenon_request_end(request);
}

static void *serve(void *unused) {
  worker own = new_worker();
  for (double start = seconds_now(), end; !done; start = end) {
    serve_one(&own, TENON_PROFILE_OFF);
    end = seconds_now();
    const long took = (long)((end - start) * 1e6);
    for (long longest = longest_us;
         took > longest && !atomic_compare_exchange_weak(&longest_us, &longest, took);) {
    }
    served++;
  }
  free_worker(&own);
  return unused;
}

static double throughput(void) {
  double rates[WINDOWS];
  for (int i = 0; i < WINDOWS; i++) {
    const double start = seconds_now();
    const long before = served;
    usleep(WINDOW_US);
    rates[i] = (double)(served - before) / (seconds_now() - start);
  }
  return median(rates, WINDOWS);
}

static void report(const char *phase, double never) {
  const double rate = throughput();
  printf("%-34s %8.0f requests/s %6.1f%%\n", phase, rate, 100 * rate / never);
}

// Returns the neighbours' longest request since the last time, in milliseconds.
static double longest_request(void) {
  usleep(10000);
  return (double)atomic_exchange(&longest_us, 0) / 1000;
}

// Takes a trace of the neighbours' own request every 10 ms, until it is told to stop.
static void *trace_now_and_then(void *level) {
  worker own = new_worker();
  for (traces = 0; is_tracing; usleep(10000), traces++)
    serve_one(&own, *(tenon_profile_level *)level);
  free_worker(&own);
  return NULL;
}

static void measure_traces(const char *phase, tenon_profile_level level, double never) {
  pthread_t tracer;
  is_tracing = true;
  if (pthread_create(&tracer, NULL, trace_now_and_then, &level) != 0) abort();
  usleep(200000);
  longest_request();
  const long before = traces;
  report(phase, never);
  printf("  longest request %.1f ms, beside %.0f of them a second\n", longest_request(),
         (double)(traces - before) * 1e6 / (WINDOWS * WINDOW_US + 10000));
  is_tracing = false;
  pthread_join(tracer, NULL);
}

static void measure_neighbours(void) {
  throughput();
  longest_request();
  const double never = throughput();
  report("never profiled, measured again", never);
  printf("longest request without profiling  %8.1f ms\n", longest_request());
  measure_traces("beside unprofiled requests", TENON_PROFILE_OFF, never);
  measure_traces("beside traces at ops", TENON_PROFILE_OPS, never);
  measure_traces("beside traces at kernels", TENON_PROFILE_KERNELS, never);
  report("after them", never);
  tenon_request *request = begin(TENON_PROFILE_CUPTI);
  printf("longest request, first attach      %8.1f ms\n", longest_request());
  report("beside a trace at cupti", never);
  tenon_request_end(request);
  report("after it", never);

  double pauses[CYCLES];
  longest_request();
  for (int i = 0; i < CYCLES; i++) {
    request = begin(TENON_PROFILE_CUPTI);
    usleep(2000);
    tenon_request_end(request);
    pauses[i] = longest_request();
  }
  const double usual = median(pauses, CYCLES);
  printf("longest request in a cycle         %8.1f ms median, %.1f ms most\n", usual,
         pauses[CYCLES - 1]);
  report("after all cycles", never);
}

static void measure_calls(const char *name, tenon_profile_level level) {
  double times[WINDOWS];
  tenon_request *request = begin(level);
  tenon_tensor x = zeros(request);
  for (int i = 0; i < WINDOWS; i++) {
    check(tenon_request_wait(request));
    const double start = seconds_now();
    for (int call = 0; call < CALLS; call++) check(tenon_relu(request, &x, &x));
    times[i] = (seconds_now() - start) / CALLS * 1e6;
  }
  printf("a call at %-24s %8.2f us\n", name, median(times, WINDOWS));
  tenon_tensor_release(&x);
  tenon_request_end(request);
}

static void beside_neighbours(void (*measure)(void)) {
  pthread_t threads[NEIGHBOURS];
  done = false;
  for (int i = 0; i < NEIGHBOURS; i++) {
    if (pthread_create(&threads[i], NULL, serve, NULL) != 0) abort();
  }
  measure();
  done = true;
  for (int i = 0; i < NEIGHBOURS; i++) pthread_join(threads[i], NULL);
}

static void warm_up(void) { throughput(); }

int main(void) {
  const tenon_runtime_options options = {.struct_size = sizeof options, .sole_cuda_user = true};
  check(tenon_runtime_create(&options, &runtime));
  beside_neighbours(warm_up);
  measure_calls("off", TENON_PROFILE_OFF);
  measure_calls("ops", TENON_PROFILE_OPS);
  measure_calls("kernels", TENON_PROFILE_KERNELS);
  beside_neighbours(measure_neighbours);
  measure_calls("cupti", TENON_PROFILE_CUPTI);
  measure_calls("off, afterwards", TENON_PROFILE_OFF);

  tenon_profiler_state state = {.struct_size = sizeof state};
  check(tenon_runtime_profiler_state(runtime, &state));
  printf("%d teardowns: %s\n", (int)state.teardowns, state.teardown_reason);
  tenon_runtime_destroy(runtime);
}

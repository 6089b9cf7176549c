// Times a text model, such as BERT, under traffic: lengths that keep changing, and many threads.
//
//   model_traffic MODEL.onnx PRECISION
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/measure.h"

enum {
  SHORTEST = 8,
  LONGEST = 512,
  RUNS = 10000,
  THREADS = 8,
  USUAL_LENGTH = 128,
  THREAD_RUNS = 1500
};

static tenon_runtime *runtime;
static tenon_model *model;
static tenon_tensor ones;  // Serves as the ids and as the mask.

static tenon_request *begin(void) {
  tenon_request *request;
  check(tenon_request_begin(runtime,
                            &(tenon_request_options){.struct_size = sizeof(tenon_request_options),
                                                     .device = tenon_cuda(0)},
                            &request));
  return request;
}

// As a server would, with a request for each run.
static void serve(int64_t length) {
  TENON_SCOPED tenon_tensor ids = {0}, output = {0};
  tenon_request *request = begin();
  check(tenon_tensor_slice(&ones, 1, 0, length, 1, &ids));
  check(tenon_model_run(request, model, (tenon_tensor[]){ids, ids, ids},
                        tenon_model_summarize(model)->input_count, &output, 1));
  check(tenon_request_wait(request));
  tenon_request_end(request);
}

static double host_mib(void) {
  char line[256] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file || !fgets(line, sizeof line, file)) abort();
  fclose(file);
  return strtod(strchr(line, ' '), NULL) * (double)getpagesize() / (1 << 20);
}

static double time_random_lengths(const char *title) {
  unsigned short seed[3] = {1, 2, 3};
  const double start = seconds_now();
  for (int i = 0; i < RUNS; i++) serve(SHORTEST + nrand48(seed) % (LONGEST - SHORTEST + 1));
  const double seconds = seconds_now() - start;
  tenon_memory_stats stats = {.struct_size = sizeof stats};
  check(tenon_runtime_memory_stats(runtime, tenon_cuda(0), TENON_MEMORY_DEVICE, &stats));
  printf("%d random lengths, %s: %.2f s; then %.0f MiB on the GPU and %.0f on the host\n", RUNS,
         title, seconds, (double)stats.reserved.current / (1 << 20), host_mib());
  return seconds;
}

static void *serve_many(void *unused) {
  for (int i = 0; i < THREAD_RUNS; i++) serve(USUAL_LENGTH);
  return unused;
}

static double runs_per_second(int count) {
  pthread_t threads[THREADS];
  const double start = seconds_now();
  for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, serve_many, NULL);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
  return count * THREAD_RUNS / (seconds_now() - start);
}

static void load(char **argv) {
  tenon_model_destroy(model);
  check(tenon_model_load(runtime, argv[1],
                         &(tenon_model_options){.struct_size = sizeof(tenon_model_options),
                                                .device = tenon_cuda(0),
                                                .precision = argv[2]},
                         &model));
}

int main(int argc, char **argv) {
  if (argc != 3) return fputs("usage: model_traffic MODEL.onnx PRECISION\n", stderr);
  check(tenon_runtime_create(NULL, &runtime));
  int64_t values[LONGEST];
  for (int i = 0; i < LONGEST; i++) values[i] = 1;
  tenon_request *request = begin();
  check(tenon_tensor_from_values(request, values, TENON_INT64, TENON_DIMS(1, LONGEST), &ones));
  tenon_request_end(request);

  load(argv);
  const double cold = time_random_lengths("cold"), warm = time_random_lengths("warm");
  printf("cold is %.2fx warm\n", cold / warm);
  load(argv);
  const double alone = runs_per_second(1), together = runs_per_second(THREADS);
  printf("runs a second: %.0f on one thread, %.0f on %d, which is %.2fx\n", alone, together,
         THREADS, together / alone);
  tenon_tensor_release(&ones);
  tenon_model_destroy(model);
  tenon_runtime_destroy(runtime);
  return EXIT_SUCCESS;
}

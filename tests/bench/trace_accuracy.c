// Compares each time in a kernel trace with CUPTI's for the same work, as medians of many traces.
// A time is close if it is within 1 µs or 5%.
#include <math.h>
#include <string.h>

#include "tests/bench/measure.h"

enum { REPEATS = 21, MOST_WORK = 256, LARGEST_SIDE = 2048 };

typedef struct times {
  char names[MOST_WORK][64];
  tenon_event_kind kinds[MOST_WORK];
  double us[MOST_WORK][REPEATS];
  int count;
} times;

// Each op waits for the last, so that under CUPTI too it has the GPU to itself.
static void run_ops(tenon_request *request, int64_t side, const float *values) {
  tenon_sgemm_options ieee = TENON_SGEMM_DEFAULTS;
  tenon_batch_norm_options training = TENON_BATCH_NORM_DEFAULTS;
  ieee.precision = TENON_PRECISION_IEEE;
  training.training = true;
  tenon_tensor x, t[7] = {0};
  check(tenon_tensor_from_values(request, values, TENON_FLOAT32, TENON_DIMS(side, side), &x));
  for (int i = 0; i < 7; i++) {
    check(tenon_request_wait(request));
    check(i == 0   ? tenon_relu(request, &x, &t[i])
          : i == 1 ? tenon_sgemm(request, &x, &x, NULL, &ieee, &t[i])
          : i == 2 ? tenon_sgemm(request, &x, &x, NULL, NULL, &t[i])
          : i == 3
              ? tenon_batch_norm(request, &x, NULL, NULL, NULL, NULL, &training, &t[i], NULL, NULL)
          : i == 4 ? tenon_log_softmax(request, &x, 1, &t[i])
          : i == 5 ? tenon_copy(request, &x, &t[i])
                   : tenon_to_host(request, &x, &t[i]));
  }
  check(tenon_request_wait(request));
  for (int i = 0; i < 7; i++) tenon_tensor_release(&t[i]);
  tenon_tensor_release(&x);
}

static void measure(tenon_runtime *runtime, tenon_profile_level level, const float *values,
                    times *out) {
  const tenon_request_options options = {.struct_size = sizeof options, .profile = level};
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    tenon_request *request;
    tenon_trace *trace;
    check(tenon_request_begin(runtime, &options, &request));
    for (int64_t side = 8; side <= LARGEST_SIDE; side *= 4) run_ops(request, side, values);
    check(tenon_request_take_trace(request, &trace));
    tenon_request_end(request);
    if (tenon_trace_summarize(trace)->level != level) abort();
    out->count = 0;
    const tenon_trace_event *event;
    for (int i = 0; (event = tenon_trace_event_at(trace, i)) && out->count < MOST_WORK; i++) {
      if (event->kind < TENON_EVENT_KERNEL) continue;
      const tenon_trace_event *op = tenon_trace_event_at(trace, event->parent);
      snprintf(out->names[out->count], sizeof *out->names, "%s %.20s", op->name, op->details);
      out->kinds[out->count] = event->kind;
      out->us[out->count++][repeat] = (double)event->gpu.duration / 1000;
    }
    tenon_trace_destroy(trace);
  }
}

int main(void) {
  static float values[LARGEST_SIDE * LARGEST_SIDE];
  static times timed, exact;
  const tenon_runtime_options options = {
      .struct_size = sizeof options, .sole_cuda_user = true, .cupti_linger_ms = 1000};
  tenon_runtime *runtime;
  for (int i = 0; i < LARGEST_SIDE * LARGEST_SIDE; i++) values[i] = (float)drand48();
  check(tenon_runtime_create(&options, &runtime));
  measure(runtime, TENON_PROFILE_KERNELS, values, &timed);
  measure(runtime, TENON_PROFILE_CUPTI, values, &exact);
  tenon_runtime_destroy(runtime);
  if (timed.count != exact.count) return puts("the traces list different work"), 1;

  int close[2] = {0}, all[2] = {0};
  for (int i = 0; i < timed.count; i++) {
    const double wanted = median(exact.us[i], REPEATS),
                 error = median(timed.us[i], REPEATS) - wanted;
    const bool is_close = fabs(error) <= fmax(1, 0.05 * wanted),
               is_copy = timed.kinds[i] == TENON_EVENT_COPY;
    printf("%-34s %-6s %9.2f us %+7.2f %s\n", timed.names[i], is_copy ? "copy" : "", wanted, error,
           is_close ? "" : "FAR");
    all[is_copy]++;
    close[is_copy] += is_close;
  }
  printf("close: %d of %d kernels and fills, %d of %d copies\n", close[0], all[0], close[1],
         all[1]);
  // A large copy over the bus varies by more than that from run to run.
  return close[0] < all[0];
}

// Each time is the host's, from the call until the outputs are ready. Inputs and outputs stay on
// the device.
#include "cli/cli.h"

enum { SECONDS = 3, FEWEST_RUNS = 5, MOST_RUNS = 100000, WARM_UPS = 3 };

static int compare(const void *first, const void *second) {
  const double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

// Returns how many it made.
static int64_t time_runs(session *s, tenon_request *request, double *times) {
  const int64_t asked = s->settings.runs;
  const double began = seconds_now();
  int64_t count = 0;
  for (double spent = 0;
       asked ? count < asked : count < FEWEST_RUNS || (spent < SECONDS && count < MOST_RUNS);
       count++) {
    const bool is_counted = asked || spent >= SECONDS;
    show_progress(NULL, "timing", is_counted ? count : (int64_t)(1000 * spent),
                  asked        ? asked
                  : is_counted ? FEWEST_RUNS
                               : 1000 * SECONDS);
    const double start = seconds_now();
    run_once(s, request);
    times[count] = 1e6 * (seconds_now() - start);
    spent = seconds_now() - began;
  }
  return count;
}

void bench(session *s) {
  const double load_seconds = seconds_now() - s->load_began;
  tenon_request *request = begin_request(s, TENON_PROFILE_OFF);
  make_inputs(s, request);
  check(tenon_request_wait(request));
  show_progress(NULL, "warming up", 0, 0);
  const double start = seconds_now();
  run_once(s, request);
  const double first_ms = 1e3 * (load_seconds + seconds_now() - start);
  for (int i = 0; i < WARM_UPS && seconds_now() - start < SECONDS; i++) run_once(s, request);

  double *times =
      allocate((size_t)(s->settings.runs ? s->settings.runs : MOST_RUNS), sizeof *times);
  const int64_t count = time_runs(s, request, times);
  end_progress();
  qsort(times, (size_t)count, sizeof *times, compare);
  const double median = times[count / 2], p99 = times[count * 99 / 100];
  tenon_request_stats stats = {.struct_size = sizeof stats};
  tenon_device_info device = {.struct_size = sizeof device};
  check(tenon_request_memory_stats(request, &stats));
  check(tenon_runtime_device_info(s->runtime, s->settings.device, &device));
  if (s->settings.json) {
    printf(
        "{\"median_us\": %.1f, \"p99_us\": %.1f, \"first_answer_ms\": %.1f, \"peak_bytes\": "
        "%" PRIu64 ", \"weight_bytes\": %" PRIu64 ", \"runs\": %" PRId64 "}\n",
        median, p99, first_ms, stats.peak_bytes, s->summary->weight_bytes, count);
  } else {
    printf("%" PRId64 " runs on the %s with ", count, device.name);
    print_input_shapes(s);
    printf("\nmedian        %.3f ms\np99           %.3f ms\n", median / 1e3, p99 / 1e3);
    printf("first answer  %.1f ms, with the load\n", first_ms);
    printf("peak memory   %.1f MiB, beside %.1f MiB of weights\n",
           (double)stats.peak_bytes / (1 << 20), (double)s->summary->weight_bytes / (1 << 20));
  }
  free(times);
  tenon_request_end(request);
}

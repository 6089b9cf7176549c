#include "examples/server/metrics.h"

#include <inttypes.h>

static int64_t bucket_end(int bucket) { return INT64_C(100000) << bucket; }

void count_inference(model_metrics *metrics, int64_t nanoseconds, bool succeeded) {
  int bucket = 0;
  while (bucket < LATENCY_BUCKETS && nanoseconds > bucket_end(bucket)) bucket++;
  metrics->in_bucket[bucket]++;
  metrics->nanoseconds += (uint64_t)nanoseconds;
  metrics->failures += !succeeded;
}

static void declare(FILE *file, const char *name, const char *type, const char *help) {
  fprintf(file, "# HELP tenon_%s %s\n# TYPE tenon_%s %s\n", name, help, name, type);
}

static void write_one(FILE *file, const char *name, const char *type, const char *help,
                      uint64_t value) {
  declare(file, name, type, help);
  fprintf(file, "tenon_%s %" PRIu64 "\n", name, value);
}

static void write_latency(FILE *file, const model_metrics *model) {
  uint64_t count = 0;
  for (int bucket = 0; bucket <= LATENCY_BUCKETS; bucket++) {
    char end[16] = "+Inf";
    if (bucket < LATENCY_BUCKETS) snprintf(end, sizeof end, "%g", (double)bucket_end(bucket) / 1e9);
    count += model->in_bucket[bucket];
    fprintf(file, "tenon_infer_seconds_bucket{model=\"%s\",le=\"%s\"} %" PRIu64 "\n", model->name,
            end, count);
  }
  fprintf(file, "tenon_infer_seconds_sum{model=\"%s\"} %.9f\n", model->name,
          (double)model->nanoseconds / 1e9);
  fprintf(file, "tenon_infer_seconds_count{model=\"%s\"} %" PRIu64 "\n", model->name, count);
}

tenon_status write_metrics(tenon_runtime *runtime, const model_metrics *models, int count,
                           FILE *file) {
  tenon_memory_stats memory = {.struct_size = sizeof memory};
  tenon_profiler_state profiler = {.struct_size = sizeof profiler};
  TENON_TRY(tenon_runtime_memory_stats(runtime, (tenon_device){0}, TENON_MEMORY_DEVICE, &memory));
  TENON_TRY(tenon_runtime_profiler_state(runtime, &profiler));

  declare(file, "infer_seconds", "histogram", "From a whole request to its reply.");
  for (int i = 0; i < count; i++) write_latency(file, &models[i]);
  declare(file, "infer_failures_total", "counter", "Requests that were refused or failed.");
  for (int i = 0; i < count; i++)
    fprintf(file, "tenon_infer_failures_total{model=\"%s\"} %" PRIu64 "\n", models[i].name,
            models[i].failures);
  write_one(file, "memory_live_bytes", "gauge", "In tensors on the device.", memory.live.current);
  write_one(file, "memory_reserved_bytes", "gauge", "Live or cached.", memory.reserved.current);
  write_one(file, "memory_hits_total", "counter", "Allocations from the cache.", memory.hits);
  write_one(file, "memory_misses_total", "counter", "Allocations from the driver.", memory.misses);
  tenon_device_info device = {.struct_size = sizeof device};
  if (tenon_runtime_device_info(runtime, (tenon_device){0}, &device) == TENON_OK) {
    write_one(file, "memory_free_bytes", "gauge", "Of the whole device.", device.free_memory);
    write_one(file, "streams", "gauge", "Pooled, for requests and graphs.",
              (uint64_t)device.streams);
    write_one(file, "blas_handles", "gauge", "Pooled likewise.", (uint64_t)device.blas_handles);
  }
  write_one(file, "cupti_attached", "gauge", "Whether CUPTI is attached.", profiler.cupti_attached);
  write_one(file, "cupti_open_traces", "gauge", "Requests that need CUPTI now.",
            (uint64_t)profiler.open_traces);
  write_one(file, "cupti_attaches_total", "counter", "Times CUPTI was attached.",
            profiler.attaches);
  write_one(file, "cupti_teardowns_total", "counter", "Times CUPTI was finalized.",
            profiler.teardowns);
  write_one(file, "device_healthy", "gauge", "0 after a sticky CUDA error.",
            tenon_runtime_health(runtime) == TENON_OK);
  return TENON_OK;
}

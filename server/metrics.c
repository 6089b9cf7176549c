// Counting, and the text that Prometheus scrapes.
#include <stddef.h>

#include "server/service.h"

enum { FIRST_BUCKET_NS = 100000 };

static void observe(histogram *h, int64_t first_end, int64_t value) {
  int bucket = 0;
  while (bucket < BUCKETS && value > first_end << bucket) bucket++;
  h->in_bucket[bucket]++;
  h->sum += (uint64_t)value;
}

static cause cause_of(tenon_status status) {
  switch (status) {
    case TENON_INVALID_ARGUMENT:
    case TENON_UNSUPPORTED: return BAD_REQUEST;
    case TENON_BUSY: return OVERLOAD;
    case TENON_TIMED_OUT: return TIMEOUT;
    case TENON_CANCELLED: return HANG_UP;
    case TENON_OUT_OF_MEMORY: return NO_MEMORY;
    default: return INTERNAL;
  }
}

void count_inference(model_metrics *m, int64_t nanoseconds, tenon_status status,
                     const tenon_job_result *result) {
  observe(&m->latency, FIRST_BUCKET_NS, nanoseconds);
  if (result && status != TENON_BUSY) observe(&m->queue_time, FIRST_BUCKET_NS, result->queue_ns);
  if (result && result->leads_batch) observe(&m->batch_rows, 1, result->batch_rows);
  if (result && result->leads_batch && result->batch_rows <= MOST_LISTED_ROWS) {
    m->batches[result->batch_rows].count++;
    m->batches[result->batch_rows].nanoseconds += (uint64_t)result->run_ns;
  }
  if (status != TENON_OK || !result) {
    m->failures[cause_of(status)]++;
    m->failure_ns += (uint64_t)nanoseconds;
    return;
  }
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  m->last_success_ms = (uint64_t)(now.tv_sec * 1000 + now.tv_nsec / 1000000);
  m->successes++;
  m->success_ns += (uint64_t)nanoseconds;
  m->run_ns += (uint64_t)result->run_ns;
}

uint64_t total_count(const histogram *h) {
  uint64_t count = 0;
  for (int i = 0; i <= BUCKETS; i++) count += h->in_bucket[i];
  return count;
}

uint64_t total_failures(const model_metrics *m) {
  uint64_t count = 0;
  for (int i = 0; i < CAUSES; i++) count += m->failures[i];
  return count;
}

static void declare(FILE *file, const char *name, const char *type, const char *help) {
  fprintf(file, "# HELP tenon_%s %s\n# TYPE tenon_%s %s\n", name, help, name, type);
}

static void write_one(FILE *file, const char *name, const char *type, const char *help,
                      uint64_t value) {
  declare(file, name, type, help);
  fprintf(file, "tenon_%s %" PRIu64 "\n", name, value);
}

// Leaves the braces open.
static void begin_sample(FILE *file, const char *name, const char *suffix, const entry *model) {
  fprintf(file, "tenon_%s%s{model=\"", name, suffix);
  for (const char *c = model->name; *c; c++)
    fprintf(file, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
  fputc('"', file);
}

static void write_histograms(FILE *file, const entry *first, const char *name, const char *help,
                             size_t offset, bool is_time) {
  const double unit = is_time ? 1e-9 : 1;
  declare(file, name, "histogram", help);
  for (const entry *model = first; model; model = model->next) {
    const histogram *h = (const histogram *)((const char *)&model->metrics + offset);
    uint64_t count = 0;
    for (int i = 0; i <= BUCKETS; i++) {
      begin_sample(file, name, "_bucket", model);
      i < BUCKETS ? fprintf(file, ",le=\"%g",
                            unit * (double)((is_time ? INT64_C(1) * FIRST_BUCKET_NS : 1) << i))
                  : fputs(",le=\"+Inf", file);
      fprintf(file, "\"} %" PRIu64 "\n", count += h->in_bucket[i]);
    }
    begin_sample(file, name, "_sum", model);
    fprintf(file, "} %.15g\n", unit * (double)h->sum);
    begin_sample(file, name, "_count", model);
    fprintf(file, "} %" PRIu64 "\n", count);
  }
}

static void write_models(catalog *c, FILE *file) {
  static const char *const causes[] = {"bad_request", "overload", "timeout",
                                       "hang_up",     "memory",   "internal"};
  write_histograms(file, c->first, "infer_seconds", "From a whole request to its reply.",
                   offsetof(model_metrics, latency), true);
  write_histograms(file, c->first, "queue_seconds", "A request's wait for a worker.",
                   offsetof(model_metrics, queue_time), true);
  write_histograms(file, c->first, "batch_size", "The rows of each run.",
                   offsetof(model_metrics, batch_rows), false);
  declare(file, "infer_failures_total", "counter", "Requests that were refused or failed.");
  for (const entry *model = c->first; model; model = model->next) {
    begin_sample(file, "infer_failures_total", "", model);
    fprintf(file, "} %" PRIu64 "\n", total_failures(&model->metrics));
  }
  declare(file, "infer_failures_by_cause_total", "counter", "The same, with why.");
  for (const entry *model = c->first; model; model = model->next) {
    for (int i = 0; i < CAUSES; i++) {
      begin_sample(file, "infer_failures_by_cause_total", "", model);
      fprintf(file, ",cause=\"%s\"} %" PRIu64 "\n", causes[i], model->metrics.failures[i]);
    }
  }
  declare(file, "queued_requests", "gauge", "Those that wait for a worker now.");
  for (const entry *model = c->first; model; model = model->next) {
    tenon_batcher_state state = {.struct_size = sizeof state};
    version *v = hold_version(c, model, NULL);
    begin_sample(file, "queued_requests", "", model);
    fprintf(file, "} %" PRId64 "\n",
            v && tenon_batcher_get_state(v->batcher, &state) == TENON_OK ? state.queued_jobs : 0);
    release_version(v);
  }
}

tenon_status write_metrics(server *s, FILE *file) {
  tenon_memory_stats memory = {.struct_size = sizeof memory};
  tenon_profiler_state profiler = {.struct_size = sizeof profiler};
  TENON_TRY(
      tenon_runtime_memory_stats(s->runtime, s->options.device, TENON_MEMORY_DEVICE, &memory));
  TENON_TRY(tenon_runtime_profiler_state(s->runtime, &profiler));
  write_models(&s->catalog, file);
  write_one(file, "buffered_bytes", "gauge", "In bodies and unread replies.", s->buffers.used);
  write_one(file, "connections", "gauge", "Open now.", (uint64_t)s->connections.count);
  write_one(file, "memory_live_bytes", "gauge", "In tensors on the device.", memory.live.current);
  write_one(file, "memory_reserved_bytes", "gauge", "Live or cached.", memory.reserved.current);
  write_one(file, "memory_hits_total", "counter", "Allocations from the cache.", memory.hits);
  write_one(file, "memory_misses_total", "counter", "Allocations from the driver.", memory.misses);
  tenon_device_info device = {.struct_size = sizeof device};
  if (tenon_runtime_device_info(s->runtime, s->options.device, &device) == TENON_OK) {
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
            tenon_runtime_health(s->runtime) == TENON_OK);
  return TENON_OK;
}

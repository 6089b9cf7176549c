// Counters, and the text that Prometheus scrapes.
#ifndef EXAMPLES_SERVER_METRICS_H_
#define EXAMPLES_SERVER_METRICS_H_

#include <stdatomic.h>
#include <tenon/tenon.h>

// Bucket i ends at 2^i times 100 microseconds.
enum { LATENCY_BUCKETS = 16 };

typedef struct model_metrics {
  const char *name;
  _Atomic uint64_t failures, nanoseconds;
  _Atomic uint64_t in_bucket[LATENCY_BUCKETS + 1];
} model_metrics;

void count_inference(model_metrics *metrics, int64_t nanoseconds, bool succeeded);
tenon_status write_metrics(tenon_runtime *runtime, const model_metrics *models, int count,
                           FILE *file);

#endif  // EXAMPLES_SERVER_METRICS_H_

// A model's counts. Any thread may add to them.
#ifndef TENON_SERVER_METRICS_H_
#define TENON_SERVER_METRICS_H_

#include "server/common.h"

enum { BUCKETS = 18, MOST_LISTED_ROWS = 256 };

// Each bucket ends at twice the last one's end, and one more takes the rest.
typedef struct histogram {
  _Atomic uint64_t sum, in_bucket[BUCKETS + 1];
} histogram;

typedef enum cause { BAD_REQUEST, OVERLOAD, TIMEOUT, HANG_UP, NO_MEMORY, INTERNAL, CAUSES } cause;

typedef struct model_metrics {
  histogram latency, queue_time, batch_rows;
  _Atomic uint64_t successes, failures[CAUSES];
  _Atomic uint64_t success_ns, failure_ns, run_ns, last_success_ms;
  struct {
    _Atomic uint64_t count, nanoseconds;
  } batches[MOST_LISTED_ROWS + 1];  // By their rows.
} model_metrics;

// `result` is NULL if the request never became a job.
void count_inference(model_metrics *m, int64_t nanoseconds, tenon_status status,
                     const tenon_job_result *result);

uint64_t total_count(const histogram *h);
uint64_t total_failures(const model_metrics *m);

#endif  // TENON_SERVER_METRICS_H_

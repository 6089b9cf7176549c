// A queue in front of a model. Any thread gives it jobs, and a few workers run them. Jobs that wait
// together, and differ only in their number of rows, are joined into one run where
// tenon_model_check_rows allows it. docs/serving.md is the guide.
#ifndef TENON_BATCHER_H_
#define TENON_BATCHER_H_

#include "tenon/model.h"
#include "tenon/profiler.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_batcher tenon_batcher;

// Zero is the default for every field but the first.
typedef struct tenon_batcher_options {
  size_t struct_size;   // sizeof(tenon_batcher_options)
  tenon_device device;  // By default every GPU, or the CPU if there is none.
  uint32_t workers;     // Runs at once on each device. By default 2, or more on a large CPU.
  uint32_t max_batch;   // The most rows to join. By default 32, and 1 joins nothing.
  uint32_t max_queue;   // The most jobs that wait. By default 128.
  // Your word that the model's rows cannot affect each other, where the graph does not show it.
  bool assume_rows_apart;
  size_t memory_budget;  // For one run. A batch that exceeds it is run in halves.
} tenon_batcher_options;

// The model must outlive the batcher. It may be NULL if every job has a function. `options` may be
// NULL.
TENON_MUST_USE tenon_status tenon_batcher_create(tenon_runtime *runtime, const tenon_model *model,
                                                 const tenon_batcher_options *options,
                                                 tenon_batcher **out);

// Lets the jobs that it has finish. No other call may be using it, and a job's callback may not
// call this. Does nothing for NULL.
void tenon_batcher_destroy(tenon_batcher *batcher);

// Runs one job with default options, and returns when it is done. As for tenon_model_run, but the
// inputs are on the host, and the outputs are overwritten with new host tensors.
TENON_MUST_USE tenon_status tenon_batcher_run(tenon_batcher *batcher, const tenon_tensor *inputs,
                                              int input_count, tenon_tensor *outputs,
                                              int output_count);

typedef struct tenon_batcher_state {
  size_t struct_size;             // Set this to sizeof(tenon_batcher_state) before asking.
  tenon_batcher_options options;  // With the defaults filled in.
  int64_t queued_jobs;
  char why_not_joined[256];  // Why jobs that could have shared a run last did not, or "".
} tenon_batcher_state;

TENON_MUST_USE tenon_status tenon_batcher_get_state(tenon_batcher *batcher,
                                                    tenon_batcher_state *state);

// ---- Jobs. Each is created, started once, and destroyed. ----

typedef struct tenon_job tenon_job;

// Zero is the default for every field but the first.
typedef struct tenon_job_options {
  size_t struct_size;  // sizeof(tenon_job_options)
  // Higher goes first, and takes the place of a lower one in a full queue.
  int32_t priority;
  uint64_t timeout_us;          // From its start, so the time in the queue counts.
  tenon_profile_level profile;  // A profiled job runs alone.
  const bool *wanted_outputs;   // One for each of the model's. By default all are.
  // Work of your own, to run on the worker's request in place of the model.
  tenon_status (*function)(void *context, tenon_request *request);
  void *function_context;
} tenon_job_options;

// The inputs are on the host, in the model's order. The job keeps references to them, and they must
// not change until it is done. `options` may be NULL.
TENON_MUST_USE tenon_status tenon_job_create(tenon_batcher *batcher, const tenon_tensor *inputs,
                                             int input_count, const tenon_job_options *options,
                                             tenon_job **out);

// Queues the job and returns. Whatever becomes of it, TENON_BUSY for a full queue included, the
// optional `on_done` is called once. That may be on any thread, even inside this call, so it should
// be quick. A job that has one may be destroyed only in it or after it.
void tenon_job_submit(tenon_job *job, void (*on_done)(void *context, tenon_job *job),
                      void *context);

// Queues jobs of one batcher together, and returns when all are done. If a worker is idle, this
// thread does its work, which saves waking it.
void tenon_jobs_run(tenon_job *const *jobs, int count);

bool tenon_job_is_done(tenon_job *job);

// Waits until a job that has been started is done, and gives its status and message. Any number of
// threads may ask.
TENON_MUST_USE tenon_status tenon_job_wait(tenon_job *job);

// Ends the job with TENON_CANCELLED as soon as can be, unless it is done. Any thread may call this,
// even before the start. The others in its batch are not affected.
void tenon_job_cancel(tenon_job *job);

typedef struct tenon_job_result {
  size_t struct_size;  // The library's. Later versions add fields at the end.
  // On the host and contiguous, and unset unless they were wanted and the job succeeded. They are
  // views of the whole batch's, whose memory stays until the last is released.
  const tenon_tensor *outputs;
  int64_t queue_ns, run_ns;
  int64_t batch_rows;  // Of the run that gave the outputs, or 0 if the job failed.
  bool leads_batch;    // True for one job of that run, so that runs can be counted.
} tenon_job_result;

// Both are for a job that is done. The first is borrowed from it. The second is the caller's to
// destroy, and is NULL unless the job was profiled and succeeded.
const tenon_job_result *tenon_job_get_result(const tenon_job *job);
tenon_trace *tenon_job_take_trace(tenon_job *job);

// Cancels a job that has been started and is not done, and waits for it. Does nothing for NULL.
void tenon_job_destroy(tenon_job *job);

#ifdef __cplusplus
}
#endif

#endif  // TENON_BATCHER_H_

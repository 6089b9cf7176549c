// The batcher's insides. A job goes from the queue to a seat in a slot, and a slot is the right to
// make one run on a device. The workers' threads use the slots, and so does a caller that would
// otherwise wait. One lock guards the queue, the slots and the state of the jobs in them.
#ifndef TENON_MODEL_BATCH_BATCH_H_
#define TENON_MODEL_BATCH_BATCH_H_

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>

#include "model/ir/graph.h"
#include "tenon/batcher.h"

typedef struct tn_seat {
  tenon_job *job;  // NULL once it has left.
  int64_t rows;    // That it has in the run at hand.
} tn_seat;

typedef struct tn_slot {
  tenon_batcher *batcher;
  tenon_device device;
  bool is_busy;
  tn_seat *seats;
  int seat_count;
  tenon_request *request;  // Of the run at hand, which is for these seats.
  int first, end;
} tn_slot;

struct tenon_job {
  tenon_batcher *batcher;
  tenon_job_options options;
  void (*on_done)(void *context, tenon_job *job);
  void *on_done_context;
  int64_t rows;  // 0 if it must run alone.
  int64_t arrived, deadline;
  bool is_started;

  tenon_job *next;  // In the queue, or in a list of those that have ended.
  bool is_queued;
  tn_slot *slot;
  tn_seat *seat;
  bool is_in_use;     // A worker reads or writes its tensors, so it may not leave yet.
  tenon_status stop;  // Why it is to end early.

  atomic_bool is_done;
  sem_t done;
  tenon_status status;
  char message[1024];
  tenon_job_result result;
  tenon_trace *trace;
  bool *is_wanted;
  int input_count, output_count;
  tenon_tensor *inputs, *outputs;
};

struct tenon_batcher {
  tenon_runtime *runtime;
  const tenon_model *model;
  tenon_batcher_options options;
  pid_t process;
  tn_region region;
  int slot_count, thread_count;
  tn_slot *slots;
  pthread_t *threads;

  pthread_mutex_t lock;
  pthread_cond_t has_work, has_deadline;
  tenon_job *queue;  // By priority, and then by age.
  int64_t queued_jobs, queued_rows;
  int lingerers;
  int64_t usual_run_ns, next_deadline;
  bool is_closing, is_drained;
  char why_not_joined[sizeof((tenon_batcher_state *)0)->why_not_joined];
};

static inline int64_t tn_batch_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// ---- queue.c. The caller holds the lock. A job that ends is put on `ended`. ----

void tn_enqueue(tenon_job *job, tenon_job **ended);
// Puts a seated job back at the head, to run alone.
void tn_requeue_alone(tenon_job *job);
// Seats the first job, and those that can join it.
void tn_fill_slot(tn_slot *slot);
// Ends the job with this status now, or else as soon as it is not in use.
void tn_stop_job(tenon_job *job, tenon_status why, tenon_job **ended);
// For a job whose status is set, or that is to stop.
void tn_end_job(tenon_job *job, tenon_job **ended);
// Stops the jobs that are past their deadlines. Returns the next, or INT64_MAX.
int64_t tn_stop_late_jobs(tenon_batcher *batcher, tenon_job **ended);

// ---- These are called without the lock. ----

// Tells the owners of a list of ended jobs, after which those may be gone.
void tn_announce(tenon_job *ended);

// Runs the seated jobs, and ends or requeues each of them.
void tn_run_slot(tn_slot *slot);

#endif  // TENON_MODEL_BATCH_BATCH_H_

// A batcher's life, and which thread runs what, and when.
#include <signal.h>
#include <unistd.h>

#include "model/batch/batch.h"
#include "model/run/model.h"
#include "tenon/host.h"

enum { DEFAULT_BATCH = 32, DEFAULT_QUEUE = 128, MOST_WORKERS = 1024, MOST_BATCH = 1 << 16 };

// While a GPU is busy with another run, a batch that is not full waits this share of a run for more
// jobs. Without that, a crowd of callers breaks up into ever smaller batches.
enum { RUN_OVER_LINGER = 4 };

static void wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t time) {
  pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC,
                         &(struct timespec){time / 1000000000, time % 1000000000});
}

static int runs_on(const tenon_batcher *b, tenon_device device) {
  int count = 0;
  for (int i = 0; i < b->slot_count; i++)
    count += b->slots[i].is_busy && b->slots[i].device.index == device.index;
  return count;
}

// A free slot of the least busy device, or NULL. `start` is when the queue's first job should take
// it.
static tn_slot *choose_slot(const tenon_batcher *b, int64_t *start) {
  tn_slot *best = NULL;
  for (tn_slot *slot = b->slots; b->queue && slot < b->slots + b->slot_count; slot++) {
    if (!slot->is_busy && (!best || (slot->device.index != best->device.index &&
                                     runs_on(b, slot->device) < runs_on(b, best->device))))
      best = slot;
  }
  const bool lingers = best && best->device.type == TENON_DEVICE_CUDA && b->queue->rows &&
                       b->queued_rows < b->options.max_batch && runs_on(b, best->device);
  *start = lingers ? b->queue->arrived + b->usual_run_ns / RUN_OVER_LINGER : 0;
  return best;
}

static void wake_a_worker(tenon_batcher *b) {
  int64_t start;
  if (choose_slot(b, &start) && (start == 0 || b->lingerers == 0))
    pthread_cond_signal(&b->has_work);
}

// Lets go of the lock meanwhile.
static void use_slot(tn_slot *slot) {
  tenon_batcher *b = slot->batcher;
  tn_fill_slot(slot);
  wake_a_worker(b);
  pthread_mutex_unlock(&b->lock);
  tn_run_slot(slot);
  pthread_mutex_lock(&b->lock);
  slot->is_busy = false;
}

static void *work(void *argument) {
  tenon_batcher *b = argument;
  pthread_mutex_lock(&b->lock);
  while (b->queue || !b->is_closing) {
    int64_t start;
    tn_slot *slot = choose_slot(b, &start);
    if (!slot) {
      pthread_cond_wait(&b->has_work, &b->lock);
    } else if (start > tn_batch_clock()) {
      b->lingerers++;
      wait_until(&b->has_work, &b->lock, start);
      b->lingerers--;
    } else {
      use_slot(slot);
    }
  }
  pthread_cond_broadcast(&b->has_work);  // Others may have been waiting for a slot.
  pthread_mutex_unlock(&b->lock);
  return NULL;
}

static void *keep_time(void *argument) {
  tenon_batcher *b = argument;
  pthread_mutex_lock(&b->lock);
  while (!b->is_drained) {
    tenon_job *ended = NULL;
    b->next_deadline = tn_stop_late_jobs(b, &ended);
    if (!ended) wait_until(&b->has_deadline, &b->lock, b->next_deadline);
    pthread_mutex_unlock(&b->lock);
    tn_announce(ended);
    pthread_mutex_lock(&b->lock);
  }
  pthread_mutex_unlock(&b->lock);
  return NULL;
}

static void start_jobs(tenon_job *const *jobs, int count, bool may_help) {
  tenon_batcher *b = jobs[0]->batcher;
  tenon_job *ended = NULL;
  pthread_mutex_lock(&b->lock);
  // The helper must not be kept by another caller's job.
  may_help = may_help && !b->queue;
  for (int i = 0; i < count; i++) {
    jobs[i]->is_started = true;
    tn_enqueue(jobs[i], &ended);
  }
  int64_t start;
  tn_slot *slot = may_help ? choose_slot(b, &start) : NULL;
  if (slot && start == 0) use_slot(slot);
  wake_a_worker(b);
  pthread_mutex_unlock(&b->lock);
  tn_announce(ended);
}

void tenon_job_submit(tenon_job *job, void (*on_done)(void *context, tenon_job *job),
                      void *context) {
  if (!job || job->is_started) return;
  job->on_done = on_done;
  job->on_done_context = context;
  start_jobs(&job, 1, false);
}

void tenon_jobs_run(tenon_job *const *jobs, int count) {
  bool go_together = count > 0;
  for (int i = 0; i < count; i++)
    go_together =
        go_together && jobs[i] && !jobs[i]->is_started && jobs[i]->batcher == jobs[0]->batcher;
  if (go_together) start_jobs(jobs, count, true);
  for (int i = 0; i < count; i++) tenon_job_submit(jobs[i], NULL, NULL);
  for (int i = 0; i < count; i++) (void)!tenon_job_wait(jobs[i]);
}

// ---- Creating and destroying ----

static bool has_free_rows(const tenon_model *model) {
  const tenon_model_port *port;
  for (int i = 0; (port = tenon_model_input_at(model, i)) && !port->is_optional; i++) {
    if (port->rank == 0 || (port->rank > 0 && port->shape[0] >= 0)) return false;
  }
  return model;
}

static tenon_status read_options(tenon_batcher *b, const tenon_batcher_options *given,
                                 tenon_device_info *first) {
  tenon_batcher_options *options = &b->options;
  TENON_TRY(tn_read_options("tenon_batcher_options", given, options, sizeof *options));
  TENON_REQUIRE(options->workers <= MOST_WORKERS && options->max_batch <= MOST_BATCH,
                "workers may be at most %d, and max_batch %d", MOST_WORKERS, MOST_BATCH);
  TENON_TRY(tenon_runtime_device_info(b->runtime, options->device, first));
  options->struct_size = sizeof *options;
  if (!options->workers)
    options->workers = first->cpu_threads > 8 ? (uint32_t)first->cpu_threads / 4 : 2;
  if (!options->max_queue) options->max_queue = DEFAULT_QUEUE;
  if (!options->max_batch) options->max_batch = DEFAULT_BATCH;
  if (!has_free_rows(b->model)) options->max_batch = 1;
  return TENON_OK;
}

static tenon_status place_weights(const tenon_batcher *b, tenon_device device) {
  tenon_request *request;
  TENON_TRY(tn_begin_on(b->runtime, device, &request));
  const tenon_status status = tn_find_placement(b->model, request, &(tn_placement *){NULL});
  tenon_request_end(request);
  return status;
}

// The threads block every signal, so that the host's go to the host's threads.
static tenon_status start_threads(tenon_batcher *b) {
  sigset_t all, hosts;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &hosts);
  while (b->thread_count <= b->slot_count &&
         pthread_create(&b->threads[b->thread_count], NULL, b->thread_count ? work : keep_time,
                        b) == 0)
    pthread_setname_np(b->threads[b->thread_count++], "tenon-batch");
  pthread_sigmask(SIG_SETMASK, &hosts, NULL);
  return b->thread_count > b->slot_count
             ? TENON_OK
             : TENON_FAIL(TENON_OUT_OF_MEMORY, "cannot start the batcher's threads");
}

static tenon_status build(tenon_batcher *b, const tenon_batcher_options *given) {
  tenon_device_info first = {.struct_size = sizeof first};
  TENON_TRY(read_options(b, given, &first));
  const int devices =
      b->options.device.type == TENON_DEVICE_DEFAULT && first.device.type == TENON_DEVICE_CUDA
          ? tenon_runtime_gpu_count(b->runtime)
          : 1;
  b->slot_count = devices * (int)b->options.workers;
  TN_TRY_MEMORY((b->slots = TN_NEW(&b->region, tn_slot, b->slot_count)) &&
                (b->threads = TN_NEW(&b->region, pthread_t, b->slot_count + 1)));
  for (int i = 0; i < b->slot_count; i++) {
    tn_slot *slot = &b->slots[i];
    *slot = (tn_slot){.batcher = b, .device = devices > 1 ? tenon_cuda(i % devices) : first.device};
    TN_TRY_MEMORY(slot->seats = TN_NEW(&b->region, tn_seat, b->options.max_batch));
    if (b->model && i < devices) TENON_TRY(place_weights(b, slot->device));
  }
  return start_threads(b);
}

tenon_status tenon_batcher_create(tenon_runtime *runtime, const tenon_model *model,
                                  const tenon_batcher_options *options, tenon_batcher **out) {
  TENON_REQUIRE(runtime && out, "runtime or out is NULL");
  tenon_batcher *b = tenon_host_alloc(1, sizeof *b);
  TN_TRY_MEMORY(b);
  *b = (tenon_batcher){.runtime = runtime,
                       .model = model,
                       .process = getpid(),
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .has_work = PTHREAD_COND_INITIALIZER,
                       .has_deadline = PTHREAD_COND_INITIALIZER};
  const tenon_status status = build(b, options);
  if (status == TENON_OK) {
    *out = b;
  } else {
    tenon_batcher_destroy(b);
  }
  return status;
}

static void raise_flag(tenon_batcher *b, bool *flag, pthread_cond_t *condition) {
  pthread_mutex_lock(&b->lock);
  *flag = true;
  pthread_cond_broadcast(condition);
  pthread_mutex_unlock(&b->lock);
}

void tenon_batcher_destroy(tenon_batcher *batcher) {
  // A child of fork does not have the threads.
  if (!batcher || batcher->process != getpid()) return;
  raise_flag(batcher, &batcher->is_closing, &batcher->has_work);
  for (int i = 1; i < batcher->thread_count; i++) pthread_join(batcher->threads[i], NULL);
  raise_flag(batcher, &batcher->is_drained, &batcher->has_deadline);
  if (batcher->thread_count) pthread_join(batcher->threads[0], NULL);
  tn_region_free(&batcher->region);
  tenon_host_free(batcher);
}

tenon_status tenon_batcher_get_state(tenon_batcher *batcher, tenon_batcher_state *state) {
  TENON_REQUIRE(batcher && state && state->struct_size >= sizeof *state,
                "batcher or state is NULL, or its struct_size is not set");
  pthread_mutex_lock(&batcher->lock);
  state->options = batcher->options;
  state->queued_jobs = batcher->queued_jobs;
  memcpy(state->why_not_joined, batcher->why_not_joined, sizeof state->why_not_joined);
  pthread_mutex_unlock(&batcher->lock);
  return TENON_OK;
}

// A job's way through the queue to its end.
#include "model/batch/batch.h"

static void link_at(tenon_job **link, tenon_job *job) {
  job->next = *link;
  *link = job;
  job->is_queued = true;
  job->batcher->queued_jobs++;
  job->batcher->queued_rows += job->rows;
}

static void unlink_at(tenon_job **link) {
  tenon_job *job = *link;
  *link = job->next;
  job->is_queued = false;
  job->batcher->queued_jobs--;
  job->batcher->queued_rows -= job->rows;
}

static void unseat(tenon_job *job) {
  job->seat->job = NULL;
  job->slot = NULL;
  job->is_in_use = false;
}

void tn_end_job(tenon_job *job, tenon_job **ended) {
  if (job->is_queued) {
    tenon_job **link = &job->batcher->queue;
    while (*link != job) link = &(*link)->next;
    unlink_at(link);
    job->result.queue_ns = tn_batch_clock() - job->arrived;
  }
  if (job->slot) unseat(job);
  if (job->stop) {
    job->status = job->stop;
    snprintf(job->message, sizeof job->message, "%s",
             job->stop == TENON_BUSY        ? "the model's queue is full"
             : job->stop == TENON_CANCELLED ? "the request was cancelled"
                                            : "the request's time is up");
  }
  job->next = *ended;
  *ended = job;
}

void tn_stop_job(tenon_job *job, tenon_status why, tenon_job **ended) {
  if (!job->stop) job->stop = why;
  const tn_slot *slot = job->slot;
  if (job->is_queued || (slot && !job->is_in_use)) tn_end_job(job, ended);
  if (!slot || !slot->request) return;
  for (const tn_seat *seat = slot->seats + slot->first; seat < slot->seats + slot->end; seat++) {
    if (seat->job && !seat->job->stop) return;
  }
  tenon_request_cancel(slot->request);
}

void tn_enqueue(tenon_job *job, tenon_job **ended) {
  tenon_batcher *b = job->batcher;
  job->arrived = tn_batch_clock();
  if (job->stop) return tn_end_job(job, ended);
  tenon_job **link = &b->queue;
  while (*link && (*link)->options.priority >= job->options.priority) link = &(*link)->next;
  link_at(link, job);
  if (job->options.timeout_us &&
      job->options.timeout_us < (uint64_t)(INT64_MAX - job->arrived) / 1000)
    job->deadline = job->arrived + (int64_t)job->options.timeout_us * 1000;
  if (job->deadline && job->deadline < b->next_deadline) pthread_cond_signal(&b->has_deadline);
  if (b->queued_jobs <= b->options.max_queue) return;
  tenon_job *last = job;
  while (last->next) last = last->next;
  tn_stop_job(last, TENON_BUSY, ended);
}

void tn_requeue_alone(tenon_job *job) {
  unseat(job);
  job->rows = 0;
  link_at(&job->batcher->queue, job);
}

static bool can_join(const tenon_job *a, const tenon_job *b) {
  bool same = a->rows && b->rows;
  for (int i = 0; same && i < a->input_count; i++) {
    const tenon_tensor *x = &a->inputs[i], *y = &b->inputs[i];
    same = x->dtype == y->dtype && x->rank == y->rank &&
           (x->rank == 0 ||
            memcmp(x->shape + 1, y->shape + 1, (size_t)(x->rank - 1) * sizeof *x->shape) == 0);
  }
  return same;
}

void tn_fill_slot(tn_slot *slot) {
  tenon_batcher *b = slot->batcher;
  const tenon_job *first = b->queue;
  int64_t room = b->options.max_batch;
  slot->is_busy = true;
  slot->seat_count = 0;
  for (tenon_job **link = &b->queue, *job; (job = *link) && room > 0;) {
    if (job != first && (job->rows > room || !can_join(first, job))) {
      link = &job->next;
      continue;
    }
    unlink_at(link);
    room -= job->rows ? job->rows : room;
    job->slot = slot;
    job->seat = &slot->seats[slot->seat_count++];
    job->seat->job = job;
  }
}

static void watch(tenon_job *job, int64_t now, int64_t *next, tenon_job **ended) {
  if (!job || !job->deadline || job->stop) return;
  if (job->deadline <= now) return tn_stop_job(job, TENON_TIMED_OUT, ended);
  if (job->deadline < *next) *next = job->deadline;
}

int64_t tn_stop_late_jobs(tenon_batcher *batcher, tenon_job **ended) {
  const int64_t now = tn_batch_clock();
  int64_t next = INT64_MAX;
  for (tenon_job *job = batcher->queue, *after; job; job = after) {
    after = job->next;
    watch(job, now, &next, ended);
  }
  for (const tn_slot *slot = batcher->slots; slot < batcher->slots + batcher->slot_count; slot++) {
    for (int i = 0; i < slot->seat_count; i++) watch(slot->seats[i].job, now, &next, ended);
  }
  return next;
}

void tn_announce(tenon_job *ended) {
  for (tenon_job *job; (job = ended);) {
    ended = job->next;
    for (int i = 0; job->status != TENON_OK && i < job->output_count; i++)
      tenon_tensor_release(&job->outputs[i]);
    if (job->status != TENON_OK) job->result.batch_rows = 0, job->result.leads_batch = false;
    void (*on_done)(void *, tenon_job *) = job->on_done;
    void *context = job->on_done_context;
    job->is_done = true;
    sem_post(&job->done);
    if (on_done) on_done(context, job);
  }
}

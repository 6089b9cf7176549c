// Joins the inputs of a slot's jobs, runs the model, and splits the outputs. A batch that fails is
// run again in halves, until the job that is to blame fails alone.
#include "model/batch/batch.h"
#include "tenon/ops.h"

// One attempt at some of a slot's seats.
typedef struct attempt {
  tn_slot *slot;
  tn_seat *first, *end;
  tenon_job *leader;  // Not to be used once the jobs are let go.
  int jobs, input_count, output_count;
  int64_t rows, began;
  bool mixes_rows;
  tn_region region;
  tenon_tensor *inputs, *outputs;
  bool *is_wanted;
  tenon_trace *trace;
} attempt;

#define FOR_EACH_SEAT(seat, a) for (tn_seat *seat = (a)->first; seat < (a)->end; seat++)

// Keeps the jobs in their seats, or lets them leave. Those that are to stop leave either way.
static void hold_jobs(attempt *a, bool holds) {
  tenon_job *ended = NULL;
  pthread_mutex_lock(&a->slot->batcher->lock);
  FOR_EACH_SEAT(seat, a) {
    if (seat->job) seat->job->is_in_use = holds;
    if (seat->job && seat->job->stop) tn_end_job(seat->job, &ended);
  }
  pthread_mutex_unlock(&a->slot->batcher->lock);
  tn_announce(ended);
}

// While a request is shown, stopping the last of its jobs cancels it.
static void show_request(const attempt *a, tenon_request *request) {
  tn_slot *slot = a->slot;
  bool is_needed = false;
  pthread_mutex_lock(&slot->batcher->lock);
  slot->request = request;
  slot->first = (int)(a->first - slot->seats);
  slot->end = (int)(a->end - slot->seats);
  FOR_EACH_SEAT(seat, a) is_needed |= seat->job && !seat->job->stop;
  pthread_mutex_unlock(&slot->batcher->lock);
  if (!is_needed) tenon_request_cancel(request);
}

static tenon_status gather_inputs(attempt *a, tenon_request *request) {
  for (int i = 0; i < a->input_count; i++) {
    tenon_tensor like = a->leader->inputs[i];
    if (a->jobs == 1 || !like.storage) {
      a->inputs[i] = tenon_tensor_retain(&like);
      continue;
    }
    like.shape[0] = a->rows;
    TENON_TRY(tenon_tensor_empty_host(request, like.dtype, like.rank, like.shape, &a->inputs[i]));
    char *to = a->inputs[i].data;
    FOR_EACH_SEAT(seat, a) {
      if (seat->job && tn_count(&like))
        to = mempcpy(to, seat->job->inputs[i].data, (size_t)tn_bytes(&seat->job->inputs[i]));
    }
  }
  return TENON_OK;
}

// The proof sets the batch, and each job of several rows, beside runs of a single row.
static tenon_status check_rows(attempt *a, tenon_request *request) {
  const tenon_model *model = a->slot->batcher->model;
  tenon_status status = tenon_model_check_rows(request, model, a->inputs, a->input_count);
  FOR_EACH_SEAT(seat, a) {
    if (status == TENON_OK && seat->job && seat->rows > 1)
      status = tenon_model_check_rows(request, model, seat->job->inputs, a->input_count);
  }
  a->mixes_rows = status == TENON_UNSUPPORTED;
  return status;
}

static tenon_status run_model(attempt *a, tenon_request *request) {
  const tenon_batcher *b = a->slot->batcher;
  TN_TRY_MEMORY((a->inputs = TN_NEW(&a->region, tenon_tensor, a->input_count)) &&
                (a->outputs = TN_NEW(&a->region, tenon_tensor, a->output_count)) &&
                (a->is_wanted = TN_NEW(&a->region, bool, a->output_count)));
  FOR_EACH_SEAT(seat, a) {
    for (int i = 0; seat->job && i < a->output_count; i++)
      a->is_wanted[i] |= seat->job->is_wanted[i];
  }
  TENON_TRY(gather_inputs(a, request));
  if (a->jobs > 1 && !b->options.assume_rows_apart) TENON_TRY(check_rows(a, request));
  if (a->jobs > 1) hold_jobs(a, false);
  TENON_TRY(
      tenon_model_run(request, b->model, a->inputs, a->input_count, a->outputs, a->output_count));
  for (int i = 0; i < a->output_count; i++) {
    tenon_tensor *y = &a->outputs[i];
    if (!a->is_wanted[i]) continue;
    if ((a->mixes_rows = a->jobs > 1 && (y->rank == 0 || y->shape[0] % a->rows)))
      return TENON_FAIL(TENON_UNSUPPORTED, "output '%s' does not begin with the rows",
                        tenon_model_output_at(b->model, i)->name);
    TENON_TRY(tenon_to_host(request, y, y));
  }
  return TENON_OK;
}

static tenon_status run(attempt *a) {
  const tenon_batcher *b = a->slot->batcher;
  const tenon_job_options given = a->leader->options;
  const tenon_request_options options = {
      .struct_size = sizeof options,
      .device = a->slot->device,
      .memory_budget = b->options.memory_budget,
      .profile = given.profile,
      .queued_us = (uint64_t)(a->began - a->leader->arrived) / 1000 + 1};
  tenon_request *request;
  TENON_TRY(tenon_request_begin(b->runtime, &options, &request));
  show_request(a, request);
  tenon_status status =
      given.function ? given.function(given.function_context, request) : run_model(a, request);
  if (status == TENON_OK) status = tenon_request_wait(request);
  if (status == TENON_OK) status = tenon_request_take_trace(request, &a->trace);
  show_request(a, NULL);
  tenon_request_end(request);
  return status;
}

static tenon_status hand_over(const attempt *a, tenon_job *job, int64_t first_row) {
  for (int i = 0; i < job->output_count; i++) {
    const tenon_tensor *y = &a->outputs[i];
    if (job->is_wanted[i] && a->jobs == 1) job->outputs[i] = tenon_tensor_retain(y);
    if (!job->is_wanted[i] || a->jobs == 1) continue;
    const int64_t per_row = y->shape[0] / a->rows;
    TENON_TRY(tenon_tensor_slice(y, 0, first_row * per_row, (first_row + job->rows) * per_row, 1,
                                 &job->outputs[i]));
  }
  return TENON_OK;
}

static void end_jobs(attempt *a, tenon_status status, const char *message) {
  tenon_batcher *b = a->slot->batcher;
  const int64_t run_ns = tn_batch_clock() - a->began;
  tenon_job *ended = NULL;
  int64_t first_row = 0;
  bool is_led = false;
  pthread_mutex_lock(&b->lock);
  if (status == TENON_OK && a->rows)
    b->usual_run_ns = b->usual_run_ns && b->usual_run_ns < run_ns
                          ? b->usual_run_ns + b->usual_run_ns / 8
                          : run_ns;
  FOR_EACH_SEAT(seat, a) {
    tenon_job *job = seat->job;
    if (job) {
      job->status = status == TENON_OK ? hand_over(a, job, first_row) : status;
      if (job->status != TENON_OK)
        snprintf(job->message, sizeof job->message, "%s",
                 status == TENON_OK ? tenon_error_message() : message);
      job->result.queue_ns = a->began - job->arrived;
      job->result.run_ns = run_ns;
      job->result.batch_rows = a->rows ? a->rows
                               : job->input_count && job->inputs->rank && job->inputs->shape[0]
                                   ? job->inputs->shape[0]
                                   : 1;
      job->result.leads_batch = !is_led && !job->stop;
      is_led |= job->result.leads_batch;
      job->trace = a->trace;
      tn_end_job(job, &ended);
    }
    first_row += seat->rows;
  }
  pthread_mutex_unlock(&b->lock);
  tn_announce(ended);
}

// Any worker may then take them.
static void give_back_jobs(const attempt *a, const char *why) {
  tenon_batcher *b = a->slot->batcher;
  tenon_job *ended = NULL;
  pthread_mutex_lock(&b->lock);
  snprintf(b->why_not_joined, sizeof b->why_not_joined, "%.255s", why);
  for (tn_seat *seat = a->end; seat-- > a->first;) {
    if (seat->job) seat->job->stop ? tn_end_job(seat->job, &ended) : tn_requeue_alone(seat->job);
  }
  pthread_mutex_unlock(&b->lock);
  pthread_cond_broadcast(&b->has_work);
  tn_announce(ended);
}

static void run_seats(tn_slot *slot, tn_seat *first, tn_seat *end) {
  attempt a = {slot, first, end, .began = tn_batch_clock()};
  hold_jobs(&a, true);
  FOR_EACH_SEAT(seat, &a) {
    a.rows += seat->rows = seat->job ? seat->job->rows : 0;
    if (seat->job && a.jobs++ == 0) a.leader = seat->job;
  }
  if (a.jobs == 0) return;
  a.input_count = a.leader->input_count;
  a.output_count = a.leader->output_count;
  const tenon_status status = run(&a);
  char message[sizeof a.leader->message];
  snprintf(message, sizeof message, "%s", status == TENON_OK ? "" : tenon_error_message());
  const bool is_settled = status == TENON_OK || status == TENON_DEVICE_LOST || a.jobs == 1;
  if (is_settled) end_jobs(&a, status, message);
  for (int i = 0; a.inputs && i < a.input_count; i++) tenon_tensor_release(&a.inputs[i]);
  for (int i = 0; a.outputs && i < a.output_count; i++) tenon_tensor_release(&a.outputs[i]);
  tn_region_free(&a.region);
  if (is_settled) return;
  if (a.mixes_rows) return give_back_jobs(&a, message);
  hold_jobs(&a, false);
  run_seats(slot, first, first + (end - first) / 2);
  run_seats(slot, first + (end - first) / 2, end);
}

void tn_run_slot(tn_slot *slot) { run_seats(slot, slot->seats, slot->seats + slot->seat_count); }

// A job as its owner sees it.
#include "model/batch/batch.h"
#include "tenon/host.h"
#include "tenon/ops.h"

static tenon_status keep_input(const tenon_batcher *b, const tenon_tensor *given,
                               tenon_tensor *out) {
  if (!given->storage) return TENON_OK;
  TENON_REQUIRE(given->device.type == TENON_DEVICE_CPU, "a job's inputs must be on the host");
  if (tenon_tensor_is_contiguous(given)) {
    *out = tenon_tensor_retain(given);
    return TENON_OK;
  }
  tenon_request *host;
  TENON_TRY(tn_begin_on(b->runtime, tenon_cpu(), &host));
  const tenon_status status = tenon_contiguous(host, given, out);
  tenon_request_end(host);
  return status;
}

// The size that all the inputs begin with, or 0.
static int64_t count_rows(const tenon_job *job) {
  int64_t rows = 0;
  for (const tenon_tensor *x = job->inputs; x < job->inputs + job->input_count; x++) {
    if (!x->storage) continue;
    if (x->rank == 0 || x->shape[0] == 0 || (rows && x->shape[0] != rows)) return 0;
    rows = x->shape[0];
  }
  return rows;
}

static tenon_status allocate(tenon_batcher *batcher, const tenon_job_options *options,
                             tenon_job **out) {
  const tenon_model_summary *summary =
      options->function ? NULL : tenon_model_summarize(batcher->model);
  TENON_REQUIRE(summary || options->function,
                "a batcher without a model takes only jobs with a function");
  const int inputs = summary ? summary->input_count : 0,
            outputs = summary ? summary->output_count : 0;
  tenon_job *job = *out = tenon_host_alloc(
      1, sizeof *job + (size_t)(inputs + outputs) * sizeof(tenon_tensor) + (size_t)outputs);
  TN_TRY_MEMORY(job);
  job->batcher = batcher;
  job->options = *options;
  job->input_count = inputs;
  job->output_count = outputs;
  job->inputs = (tenon_tensor *)(job + 1);
  job->outputs = job->inputs + inputs;
  job->is_wanted = (bool *)(job->outputs + outputs);
  for (int i = 0; i < outputs; i++)
    job->is_wanted[i] = !options->wanted_outputs || options->wanted_outputs[i];
  job->result = (tenon_job_result){.struct_size = sizeof job->result, .outputs = job->outputs};
  sem_init(&job->done, 0, 0);
  return TENON_OK;
}

static tenon_status keep_inputs(tenon_job *job, const tenon_tensor *inputs, int count) {
  const tenon_batcher *b = job->batcher;
  TENON_REQUIRE(count >= 0 && count <= job->input_count && (inputs || count == 0),
                "%d inputs were given, but the job takes %d", count, job->input_count);
  for (int i = 0; i < count; i++) TENON_TRY(keep_input(b, &inputs[i], &job->inputs[i]));
  job->rows = job->options.profile ? 0 : count_rows(job);
  if (b->options.max_batch == 1) job->rows = 0;
  return TENON_OK;
}

tenon_status tenon_job_create(tenon_batcher *batcher, const tenon_tensor *inputs, int input_count,
                              const tenon_job_options *options, tenon_job **out) {
  TENON_REQUIRE(batcher && out, "batcher or out is NULL");
  TENON_TRY(tenon_runtime_health(batcher->runtime));
  tenon_job_options known;
  TENON_TRY(tn_read_options("tenon_job_options", options, &known, sizeof known));
  tenon_job *job = NULL;
  tenon_status status = allocate(batcher, &known, &job);
  if (status == TENON_OK) status = keep_inputs(job, inputs, input_count);
  if (status == TENON_OK) {
    *out = job;
  } else {
    tenon_job_destroy(job);
  }
  return status;
}

bool tenon_job_is_done(tenon_job *job) { return job && job->is_done; }

// The semaphore has a count once the job is done, which each waiter borrows and returns.
static void await(tenon_job *job) {
  while (sem_wait(&job->done) != 0) {  // A signal interrupts it.
  }
  sem_post(&job->done);
}

tenon_status tenon_job_wait(tenon_job *job) {
  TENON_REQUIRE(job && job->is_started, "the job is NULL, or has not been started");
  await(job);
  return job->status == TENON_OK ? TENON_OK : TENON_FAIL(job->status, "%s", job->message);
}

void tenon_job_cancel(tenon_job *job) {
  if (!job || job->is_done) return;
  tenon_batcher *b = job->batcher;
  tenon_job *ended = NULL;
  pthread_mutex_lock(&b->lock);
  tn_stop_job(job, TENON_CANCELLED, &ended);
  pthread_mutex_unlock(&b->lock);
  tn_announce(ended);
}

const tenon_job_result *tenon_job_get_result(const tenon_job *job) {
  return job ? &job->result : NULL;
}

tenon_trace *tenon_job_take_trace(tenon_job *job) {
  tenon_trace *trace = job && job->is_done && job->status == TENON_OK ? job->trace : NULL;
  if (trace) job->trace = NULL;
  return trace;
}

void tenon_job_destroy(tenon_job *job) {
  if (!job) return;
  if (job->is_started) {
    tenon_job_cancel(job);
    await(job);
  }
  for (int i = 0; i < job->input_count + job->output_count; i++)
    tenon_tensor_release(&job->inputs[i]);
  tenon_trace_destroy(job->trace);
  sem_destroy(&job->done);
  tenon_host_free(job);
}

tenon_status tenon_batcher_run(tenon_batcher *batcher, const tenon_tensor *inputs, int input_count,
                               tenon_tensor *outputs, int output_count) {
  tenon_job *job;
  TENON_TRY(tenon_job_create(batcher, inputs, input_count, NULL, &job));
  tenon_status status =
      output_count >= 0 && output_count <= job->output_count && (outputs || output_count == 0)
          ? TENON_OK
          : TENON_FAIL(TENON_INVALID_ARGUMENT, "%d outputs were given, but the model has %d",
                       output_count, job->output_count);
  if (status == TENON_OK) {
    for (int i = output_count; i < job->output_count; i++) job->is_wanted[i] = false;
    tenon_jobs_run(&job, 1);
    status = tenon_job_wait(job);
  }
  for (int i = 0; status == TENON_OK && i < output_count; i++)
    outputs[i] = tenon_tensor_retain(&job->outputs[i]);
  tenon_job_destroy(job);
  return status;
}

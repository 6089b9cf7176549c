// A runtime's profiling, and the start and end of a request's.
#include "profiler/profiler.h"

#include "profiler/observer.h"
#include "profiler/recorder.h"
#include "runtime/base/clock.h"

enum { DEFAULT_CAPACITY = 1 << 16 };

static tenon_status open_profiling(tenon_runtime *runtime) {
  const tenon_runtime_options *options = &runtime->options;
  const tn_tracer *tracer = runtime->wiring.tracer;
  TENON_REQUIRE((unsigned)options->cupti_teardown <= TENON_TEARDOWN_OFF,
                "cupti_teardown is %d, which is not a tenon_teardown", options->cupti_teardown);
  tn_profiling *profiling = tn_calloc(1, sizeof *profiling);
  if (!profiling) return TENON_OUT_OF_MEMORY;
  profiling->cupti = (tn_cupti_client){.tracer = tracer,
                                       .driver = runtime->wiring.gpu_driver,
                                       .linger = (int64_t)options->cupti_linger_ms * TN_MILLISECOND,
                                       .decision = tn_decide_by_settings(options)};
  profiling->capacity = options->trace_capacity ? options->trace_capacity : DEFAULT_CAPACITY;
  if (options->nvtx_ranges && tracer->ranges->push) profiling->ranges = tracer->ranges;
  if (options->nvtx_ranges && !profiling->ranges) {
    tn_log(options, TENON_LOG_WARNING,
           "no NVTX ranges: this Tenon was built without NVTX's headers");
  }
  runtime->profiling = profiling;
  return TENON_OK;
}

static void close_profiling(tn_profiling *profiling) {
  tn_cupti_leave(&profiling->cupti);
  tn_free(profiling);
}

static tenon_status attach_cupti(tn_recorder *recorder) {
  tn_cupti_client *cupti = &recorder->profiling->cupti;
  if (!recorder->request->runtime->options.sole_cuda_user) {
    return TENON_FAIL(TENON_UNAVAILABLE,
                      "CUPTI is not safe beside a host's own CUDA work, and is used only if the "
                      "runtime's options set sole_cuda_user");
  }
  TENON_TRY(tn_cupti_acquire(cupti));
  tn_ledger_open(&recorder->ledger);
  recorder->next_launch_nodes = 1;
  recorder->began_on_tracer = cupti->tracer->now();
  return TENON_OK;
}

// Steps down to a level that can be had, and notes why.
static void start_tracing(tn_recorder *recorder) {
  recorder->ledger.capacity = recorder->profiling->capacity;
  if (!recorder->request->stream) {
    recorder->level = TENON_PROFILE_OPS;
    recorder->note = (tn_saved_message){"the CPU has no kernels to trace"};
  } else if (recorder->level == TENON_PROFILE_CUPTI && attach_cupti(recorder) != TENON_OK) {
    recorder->level = TENON_PROFILE_KERNELS;
    tn_save_message(&recorder->note);
  }
  recorder->request->times_work = recorder->level == TENON_PROFILE_KERNELS;
}

static tenon_status begin(tenon_request *request, const tenon_request_options *options) {
  tn_profiling *profiling = request->runtime->profiling;
  const bool chosen =
      options->profile != TENON_PROFILE_OFF &&
      (options->profile_one_in <= 1 ||
       atomic_fetch_add(&profiling->sampling_requests, 1) % options->profile_one_in == 0);
  if (!chosen && !profiling->ranges) return TENON_OK;
  tn_recorder *recorder = tn_calloc(1, sizeof *recorder);
  if (!recorder) return TENON_OUT_OF_MEMORY;
  recorder->profiling = profiling;
  recorder->request = request;
  recorder->target = request->device->target;
  recorder->level = chosen ? options->profile : TENON_PROFILE_OFF;
  if (recorder->level >= TENON_PROFILE_KERNELS) start_tracing(recorder);
  recorder->began = tn_now();
  request->recorder = recorder;
  if (chosen && options->queued_us)
    tn_recorder_add_queue(recorder, tn_from_microseconds(options->queued_us));
  return TENON_OK;
}

static void discard(tn_recorder *recorder) {
  tn_recorder_stop(recorder);
  tn_recorder_unwind(recorder, 0);
  tn_free(recorder);
}

const tn_profiler tn_request_profiler = {
    .open = open_profiling,
    .close = close_profiling,
    .begin = begin,
    .discard = discard,
    .enter = tn_recorder_enter,
    .leave = tn_recorder_leave,
    .replay = tn_recorder_replay,
    .begin_work = tn_timer_begin,
    .end_work = tn_timer_end,
    .observe = tn_observe,
    .submit = tn_observer_submit,
};

static tenon_status take_trace(tn_recorder *recorder, tenon_trace **out) {
  if (recorder->request->step_depth > 0)
    return TENON_FAIL(TENON_INVALID_STATE, "an op is still running");
  tenon_trace *trace = tn_calloc(1, sizeof *trace);
  const tenon_status status = trace ? tn_assemble_trace(recorder, trace) : TENON_OUT_OF_MEMORY;
  tn_recorder_stop(recorder);
  recorder->request->times_work = false;
  if (status == TENON_OK) {
    *out = trace;
  } else {
    tenon_trace_destroy(trace);
  }
  return status;
}

tenon_status tenon_request_take_trace(tenon_request *request, tenon_trace **out) {
  TENON_TRY(tn_check_queueing(__func__, request));
  TN_REQUIRE_NON_NULL(out);
  *out = NULL;
  if (!request->recorder || request->recorder->level == TENON_PROFILE_OFF) return TENON_OK;
  return tn_in_context(__func__, take_trace(request->recorder, out));
}

tenon_status tenon_runtime_profiler_state(tenon_runtime *runtime, tenon_profiler_state *state) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(state);
  const tenon_profiler_state known = tn_cupti_state(&runtime->profiling->cupti);
  return tn_write_struct("tenon_profiler_state", &known, sizeof known, state);
}

tenon_status tenon_runtime_teardown_cupti(tenon_runtime *runtime) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  return tn_in_context(__func__, tn_cupti_teardown_now());
}

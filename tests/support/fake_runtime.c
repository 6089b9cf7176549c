// The fake GPU's table, its failures, and a runtime wired to it.
#include <stdio.h>
#include <stdlib.h>

#include "alloc/allocator.h"
#include "profiler/profiler.h"
#include "runtime/request/runtime.h"
#include "tests/support/fake_state.h"

fake_config fake_settings;
fake_counts fake_live;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char violation[256];
static _Thread_local int entered;
static atomic_int threads_inside;
static bool lost;
static struct {
  int64_t at;
  tenon_status status;
  bool forever;
} failure;

int fake_lock(void) { return pthread_mutex_lock(&lock); }

void fake_unlock(const int *unused) {
  (void)unused;
  pthread_mutex_unlock(&lock);
}

void fake_violate(const char *what) {
  if (!violation[0]) snprintf(violation, sizeof violation, "%s", what);
}

const char *fake_violation(void) { return violation; }

static bool failure_is_due(void) {
  const int64_t call = fake_live.calls++;
  return failure.status != TENON_OK &&
         (call == failure.at || (failure.forever && call > failure.at));
}

tenon_status fake_begin_call(const char *name) {
  if (entered == 0) fake_violate("a call was made without the device being current");
  return fake_fail_if_due(name);
}

// Giving back needs nothing that could have run out, and so a lasting failure spares it.
static bool gives_back(const char *name) {
  static const char *const words[] = {"destroy", "free",    "unmap",     "unreserve",
                                      "wait",    "is_idle", "has_passed"};
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
    if (strstr(name, words[i])) return true;
  }
  return false;
}

tenon_status fake_fail_if_due(const char *name) {
  if (!failure_is_due() || (failure.forever && gives_back(name))) return TENON_OK;
  lost |= failure.status == TENON_DEVICE_LOST;
  return TENON_FAIL(failure.status, "%s failed on command", name);
}

void fake_fail(int64_t skipped, tenon_status status, bool forever) {
  FAKE_LOCKED();
  failure.at = fake_live.calls + skipped;
  failure.status = status;
  failure.forever = forever;
}

static bool allow_host_allocation(void) {
  FAKE_LOCKED();
  if (failure_is_due() && failure.status == TENON_OUT_OF_MEMORY) return false;
  fake_live.host_allocations++;
  return true;
}

static void note_host_free(void) {
  FAKE_LOCKED();
  fake_live.host_allocations--;
}

void fake_reset(const fake_config *config) {
  static const tn_host_memory_observer observer = {allow_host_allocation, note_host_free};
  FAKE_LOCKED();
  tn_observe_host_memory(&observer);
  fake_reset_streams();
  fake_reset_cupti();
  fake_settings = *config;
  fake_tracer.leaked_bytes = config->cupti_leak;
  fake_live = (fake_counts){0};
  failure.status = TENON_OK;
  violation[0] = 0;
  lost = false;
}

void fake_set_polls_to_finish(int polls) {
  FAKE_LOCKED();
  fake_settings.polls_to_finish = polls;
}

fake_counts fake_count(void) {
  FAKE_LOCKED();
  return fake_live;
}

// A context is the stream that it is bound to.
static tenon_status create_blas(const tenon_device_info *device, void **out) {
  (void)device;
  FAKE_CALL_INTO(out);
  fake_live.blas_contexts++;
  *out = calloc(1, sizeof(void *));
  return TENON_OK;
}

static tenon_status destroy_blas(void *context) {
  FAKE_CALL();
  if (fake_is_in_use(context, 1)) fake_violate("a BLAS context in use was destroyed");
  fake_live.blas_contexts--;
  free(context);
  return TENON_OK;
}

static tenon_status bind_blas(void *context, void *stream, bool lent, void **handle) {
  (void)lent;
  FAKE_CALL_INTO(handle);
  *(void **)context = stream;
  *handle = context;
  return TENON_OK;
}

static tenon_status gemm(void *handle, tenon_dtype dtype, const tenon_gemm *unused) {
  (void)dtype, (void)unused;
  void *stream = *(void **)handle;
  const bool shared = fake_may_race(handle, 1, stream);
  FAKE_LAUNCH();
  if (shared) fake_violate("two streams used one BLAS workspace at once");
  fake_queue(stream, (fake_work){.address = handle, .bytes = 1, .is_kernel = true});
  return TENON_OK;
}

static tenon_status count_devices(int *count) {
  *count = 2;
  return TENON_OK;
}

static tenon_status describe(int device, tenon_device_info *info) {
  snprintf(info->name, sizeof info->name, "Fake GPU");
  info->float64_ratio = device == 0 ? 2 : 64;
  info->compute_capability =
      fake_settings.compute_capability ? fake_settings.compute_capability : 90;
  info->multiprocessors = 132;
  info->l2_cache_bytes = 50 << 20;
  info->total_memory = fake_settings.memory;
  return TENON_OK;
}

static tenon_status enter(int device, tn_thread_state *previous) {
  (void)device, (void)previous;
  if (entered++ == 0) threads_inside++;
  return TENON_OK;
}

static void leave(const tn_thread_state *previous) {
  (void)previous;
  if (--entered == 0) threads_inside--;
}

bool fake_is_paused(void) { return threads_inside == 0 && fake_captures == 0; }

static tenon_status wait_for_devices(void) {
  FAKE_LOCKED();
  TENON_TRY(fake_fail_if_due(__func__));
  fake_synchronize();
  return TENON_OK;
}

static tenon_status health(void) {
  FAKE_LOCKED();
  return lost ? TENON_FAIL(TENON_DEVICE_LOST, "the fake GPU is lost") : TENON_OK;
}

static const tn_driver driver = {
    .count_devices = count_devices,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .health = health,
    .memory = &fake_memory_driver,
    .blas =
        &(const tn_blas_driver){
            .create = create_blas, .destroy = destroy_blas, .bind = bind_blas, .gemm = gemm},
    .pages = &fake_page_driver,
    .streams = &fake_stream_driver,
    .events = &fake_event_driver,
    .graphs = &fake_graph_driver,
    .wait_for_devices = wait_for_devices,
};

static tenon_status nothing(tenon_call *call) {
  (void)call;
  return TENON_OK;
}

static tenon_status launch_touch(void *stream, void *address, size_t bytes) {
  FAKE_LAUNCH();
  fake_queue(stream, (fake_work){.address = address, .bytes = bytes, .is_kernel = true});
  return TENON_OK;
}

// As tenon_launch does it.
static tenon_status touch(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  const size_t bytes = (size_t)tenon_tensor_count(x) * tenon_dtype_size(x->dtype);
  tenon_call_begin_launch(call, FAKE_KERNEL_NAME, (unsigned[]){(unsigned)bytes, 1, 1},
                          (unsigned[]){1, 1, 1});
  return tenon_call_end_launch(call, launch_touch(call->stream, x->data, bytes));
}

const tenon_op fake_touch_op = {.struct_size = sizeof(tenon_op),
                                .name = "touch",
                                .inputs = {{"x", TENON_ARG_ANY_DEVICE}},
                                .shape = nothing,
                                .cpu = nothing,
                                .cuda = touch};

static tenon_status multiply(tenon_call *call) {
  const tenon_gemm_operand scalar = {.leading = 1};
  const tenon_gemm product = {sizeof product, 1, 1, 1, 1, 1, 0, scalar, scalar, scalar, false};
  return tenon_call_gemm(call, &product);
}

const tenon_op fake_gemm_op = {
    .struct_size = sizeof(tenon_op), .name = "gemm", .shape = nothing, .cuda = multiply};

static tenon_status same_shape(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  return tenon_call_declare_output(call, 0, x->dtype, x->rank, x->shape);
}

static tenon_status transfer(tenon_call *call) {
  return tenon_tensor_transfer(call->request, call->inputs[0], call->outputs[0]);
}

const tenon_op fake_copy_op = {.struct_size = sizeof(tenon_op),
                               .name = "copy",
                               .inputs = {{"x", TENON_ARG_ANY_DEVICE}},
                               .outputs = {{"out", TENON_ARG_ANY_DEVICE}},
                               .shape = same_shape,
                               .cpu = transfer,
                               .cuda = transfer};

tenon_status fake_runtime_create(const tenon_runtime_options *options, tenon_runtime **out) {
  static const tenon_op *const ops[] = {&fake_copy_op, &fake_touch_op, &fake_gemm_op, NULL};
  const tn_wiring wiring = {
      .gpu_driver = &driver,
      .allocator = &tn_caching_allocator,
      .profiler = &tn_request_profiler,
      .tracer = &fake_tracer,
      .cpu_gemm = fake_settings.cpu_gemm,
      .ops = fake_settings.copy_op ? ops + 1 : ops,
      .copy_op = fake_settings.copy_op ? fake_settings.copy_op : &fake_copy_op};
  return tn_runtime_create(&wiring, options, out);
}

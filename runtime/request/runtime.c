#include "runtime/request/runtime.h"

#include <stdlib.h>
#include <strings.h>

#include "runtime/base/settings.h"
#include "runtime/device/host_streams.h"
#include "runtime/request/request_pool.h"

enum { OLDEST_COMPUTE_CAPABILITY = 80 };

// Finding no GPU is not a failure, but a driver that is there and fails is one.
static tenon_status count_gpus(const tn_wiring *wiring, const tenon_runtime_options *options,
                               int *count) {
  *count = 0;
  if (options->cpu_only) {
    tenon_set_error_message("the runtime was created with cpu_only");
    return TENON_OK;
  }
  tn_gate_enter();
  const tenon_status status = wiring->gpu_driver->count_devices(count);
  tn_gate_leave();
  if (status == TENON_OK && *count > 0) return TENON_OK;
  if (status == TENON_OK) tenon_set_error_message("the driver reports none");
  *count = 0;
  return status == TENON_UNAVAILABLE ? TENON_OK : status;
}

// Linux would grant more than exists, and kill the process when it was used. So by default, an
// eighth of the host's memory is left for all that is not a tensor.
static size_t limit_within(size_t limit, const tn_device *device) {
  const size_t total = device->info.total_memory;
  if (limit == 0 && device->info.device.type == TENON_DEVICE_CPU) return total - total / 8;
  return limit && limit < total ? limit : total;
}

static tenon_status open_device(tenon_runtime *runtime, tn_target target, tenon_device id) {
  const tenon_runtime_options *options = &runtime->options;
  tn_device *device = &runtime->devices[runtime->device_count++];
  pthread_mutex_init(&device->pool_lock, NULL);
  device->target = target;
  device->info = (tenon_device_info){.struct_size = sizeof device->info, .device = id};
  tn_gate_enter();
  const tenon_status described = target.driver->describe(target.index, &device->info);
  tn_gate_leave();
  TENON_TRY(described);
  if (options->portable_kernels && device->info.compute_capability > OLDEST_COMPUTE_CAPABILITY)
    device->info.compute_capability = OLDEST_COMPUTE_CAPABILITY;
  if (options->cpu_isa && options->cpu_isa < device->info.cpu_isa)
    device->info.cpu_isa = options->cpu_isa;

  tn_heap_config config = {.target = target,
                           .device = id,
                           .limit = limit_within(options->memory_limit, device),
                           .caching = !options->no_memory_caching,
                           .poison = options->poison_memory};
  TENON_TRY(runtime->wiring.allocator->create_heap(&config, &device->heap));
  if (id.type == TENON_DEVICE_CPU) return TENON_OK;
  config.pinned = true;
  config.limit = limit_within(options->pinned_memory_limit, &runtime->devices[0]);
  return runtime->wiring.allocator->create_heap(&config, &device->pinned_heap);
}

static tenon_status populate(tenon_runtime *runtime, int gpu_count) {
  TENON_TRY(open_device(runtime, (tn_target){&tn_cpu_driver, 0}, tenon_cpu()));
  for (int i = 0; i < gpu_count; i++) {
    TENON_TRY(open_device(runtime, (tn_target){runtime->wiring.gpu_driver, i}, tenon_cuda(i)));
  }
  TENON_TRY(tn_thread_pool_create(&runtime->options, &runtime->thread_pool));
  runtime->devices[0].info.cpu_threads = tn_thread_pool_size(runtime->thread_pool);
  TENON_TRY(tn_register_ops(&runtime->registry, runtime->wiring.ops));
  runtime->registry.first_hideable = runtime->wiring.core_op_count;
  runtime->registry.end_of_hideable = atomic_load(&runtime->registry.count);
  return runtime->wiring.profiler->open(runtime);
}

static void apply_switch(tenon_runtime_options *options, const char *variable, bool *option) {
  const tn_switch value = tn_environment_switch(options, variable);
  if (value != TN_SWITCH_UNSET) *option = value == TN_SWITCH_ON;
}

static tenon_status read_cpu_isa(tenon_runtime_options *options) {
  static const char *const names[] = {"", "portable", "avx2", "avx512", "avx512_bf16", "amx"};
  const char *name = getenv("TENON_CPU_ISA");
  TENON_REQUIRE((unsigned)options->cpu_isa <= TENON_ISA_AMX,
                "cpu_isa is %d, which is no tenon_cpu_isa", options->cpu_isa);
  if (!name || !*name) return TENON_OK;
  for (options->cpu_isa = TENON_ISA_PORTABLE; strcasecmp(name, names[options->cpu_isa]) != 0;
       options->cpu_isa++) {
    TENON_REQUIRE(options->cpu_isa < TENON_ISA_AMX,
                  "TENON_CPU_ISA is '%s', but must be portable, avx2, avx512, avx512_bf16 or amx",
                  name);
  }
  return TENON_OK;
}

tenon_status tn_runtime_create(const tn_wiring *wiring, const tenon_runtime_options *given,
                               tenon_runtime **out) {
  TENON_REQUIRE(out, "tenon_runtime_create: out is NULL");
  TENON_TRY(tn_check_process("tenon_runtime_create"));
  tenon_runtime_options options = {0};
  TENON_TRY(tn_read_struct("tenon_runtime_options", given, &options, sizeof options));
  apply_switch(&options, "TENON_NO_MEMORY_CACHING", &options.no_memory_caching);
  apply_switch(&options, "TENON_POISON_MEMORY", &options.poison_memory);
  apply_switch(&options, "TENON_NVTX", &options.nvtx_ranges);
  apply_switch(&options, "TENON_PORTABLE_KERNELS", &options.portable_kernels);
  apply_switch(&options, "TENON_NO_CUDNN", &options.no_cudnn);
  TENON_TRY(read_cpu_isa(&options));

  int gpu_count;
  TENON_TRY(count_gpus(wiring, &options, &gpu_count));
  tenon_runtime *runtime =
      tn_calloc(1, sizeof *runtime + (size_t)(gpu_count + 1) * sizeof(tn_device));
  if (!runtime) return TENON_OUT_OF_MEMORY;
  atomic_init(&runtime->references, 1);
  tn_note_runtime_created(gpu_count > 0);
  pthread_mutex_init(&runtime->registry.add_lock, NULL);
  runtime->options = options;
  runtime->wiring = *wiring;
  runtime->gpu_count = gpu_count;
  if (gpu_count > 0) tn_host_streams_retain(wiring->gpu_driver, gpu_count);
  if (gpu_count == 0) {
    tn_save_message(&runtime->why_no_gpu);
    tn_log(&options, TENON_LOG_INFO, "no GPU: %s", runtime->why_no_gpu.text);
  }

  const tenon_status status = populate(runtime, gpu_count);
  if (status == TENON_OK) {
    *out = runtime;
  } else {
    tn_runtime_release(runtime);
  }
  return status;
}

void tn_runtime_retain(tenon_runtime *runtime) { atomic_fetch_add(&runtime->references, 1); }

void tn_runtime_release(tenon_runtime *runtime) {
  if (atomic_fetch_sub(&runtime->references, 1) != 1) return;
  if (runtime->profiling) runtime->wiring.profiler->close(runtime->profiling);
  for (int i = 0; i < runtime->device_count; i++) tn_drain_request_pool(&runtime->devices[i]);
  if (runtime->gpu_count > 0) tn_host_streams_release();
  for (int i = 0; i < runtime->device_count; i++) {
    tn_device *device = &runtime->devices[i];
    if (device->heap) runtime->wiring.allocator->close_heap(device->heap);
    if (device->pinned_heap) runtime->wiring.allocator->close_heap(device->pinned_heap);
  }
  for (int i = 0; i < runtime->device_count; i++) tn_destroy_request_pool(&runtime->devices[i]);
  tn_free_interned(&runtime->labels);
  tn_thread_pool_destroy(runtime->thread_pool);
  pthread_mutex_destroy(&runtime->registry.add_lock);
  tn_free(runtime);
  tn_note_runtime_destroyed();
}

void tenon_runtime_destroy(tenon_runtime *runtime) {
  if (runtime && !tn_is_forked_child) tn_runtime_release(runtime);
}

int tenon_runtime_gpu_count(const tenon_runtime *runtime) {
  return runtime ? runtime->gpu_count : 0;
}

tenon_status tn_runtime_find_device(tenon_runtime *runtime, tenon_device device, tn_device **out) {
  const int gpu_count = tenon_runtime_gpu_count(runtime);
  if (device.type == TENON_DEVICE_DEFAULT) device = gpu_count ? tenon_cuda(0) : tenon_cpu();
  if (device.type == TENON_DEVICE_CPU) {
    *out = &runtime->devices[0];
    return TENON_OK;
  }
  TENON_REQUIRE(device.type == TENON_DEVICE_CUDA, "%d is not a tenon_device_type", device.type);
  if (gpu_count == 0) {
    return TENON_FAIL(TENON_UNAVAILABLE, "there is no GPU: %s", runtime->why_no_gpu.text);
  }
  if (device.index < 0 || device.index >= gpu_count) {
    return TENON_FAIL(TENON_UNAVAILABLE, "there is no cuda:%d; the last GPU is cuda:%d",
                      device.index, gpu_count - 1);
  }
  *out = &runtime->devices[1 + device.index];
  const tenon_device_info *info = &(*out)->info;
  if (info->compute_capability >= OLDEST_COMPUTE_CAPABILITY) return TENON_OK;
  return TENON_FAIL(TENON_UNSUPPORTED,
                    "cuda:%d (%s) is older than Ampere; choose the CPU or another GPU",
                    device.index, info->name);
}

tenon_status tenon_runtime_device_info(tenon_runtime *runtime, tenon_device id,
                                       tenon_device_info *info) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(info);
  tn_device *device;
  TENON_TRY(tn_runtime_find_device(runtime, id, &device));
  tenon_device_info known = device->info;
  TENON_TRY(TN_DRIVER_CALL(device->target, memory->available(&known.free_memory)));
  if (known.free_memory > known.total_memory) known.free_memory = known.total_memory;
  known.streams = atomic_load(&device->request_count);
  known.blas_handles = atomic_load(&device->blas_count);
  return tn_write_struct("tenon_device_info", &known, sizeof known, info);
}

tenon_status tenon_runtime_health(const tenon_runtime *runtime) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  return tenon_runtime_gpu_count(runtime) ? runtime->wiring.gpu_driver->health() : TENON_OK;
}

tenon_status tenon_op_register(tenon_runtime *runtime, const tenon_op *op) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(op);
  return tn_register_ops(&runtime->registry, (const tenon_op *[]){op, NULL});
}

tenon_status tenon_op_find(const tenon_runtime *runtime, const char *name, const tenon_op **out) {
  TENON_TRY(tn_check_runtime(__func__, runtime));
  TN_REQUIRE_NON_NULL(name);
  TN_REQUIRE_NON_NULL(out);
  const tenon_op *op = tn_find_op(&runtime->registry, name);
  if (!op) return TENON_FAIL(TENON_NOT_FOUND, "no op is named '%s'", name);
  *out = op;
  return TENON_OK;
}

const tenon_op *tenon_op_at(const tenon_runtime *runtime, int index) {
  if (!runtime || index < 0 || index >= atomic_load(&runtime->registry.count)) return NULL;
  return runtime->registry.ops[index];
}

// The CPU as a device: host memory, and work that is finished when its call returns.
#include <string.h>
#include <unistd.h>

#include "runtime/base/cgroup.h"
#include "runtime/base/host_memory.h"
#include "runtime/device/cpu/cpu_isa.h"
#include "runtime/device/driver.h"

static size_t system_bytes(int page_count_name) {
  return (size_t)sysconf(page_count_name) * (size_t)sysconf(_SC_PAGESIZE);
}

static tenon_status allocate(size_t bytes, bool pinned, void **out) {
  (void)pinned;
  *out = tn_malloc_aligned(bytes);
  return *out ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static tenon_status free_memory(void *memory, bool pinned) {
  (void)pinned;
  tn_free(memory);
  return TENON_OK;
}

static tenon_status available(size_t *bytes) {
  *bytes = system_bytes(_SC_AVPHYS_PAGES);
  return TENON_OK;
}

static tenon_status copy(void *to, const void *from, size_t bytes, void *stream) {
  (void)stream;
  memmove(to, from, bytes);
  return TENON_OK;
}

static tenon_status fill(void *memory, uint8_t value, size_t bytes, void *stream) {
  (void)stream;
  memset(memory, value, bytes);
  return TENON_OK;
}

static tenon_status count_devices(int *count) {
  *count = 1;
  return TENON_OK;
}

static tenon_status describe(int device, tenon_device_info *info) {
  (void)device;
  memcpy(info->name, "CPU", sizeof "CPU");
  info->cpu_isa = tn_find_cpu_isa();
  const size_t installed = system_bytes(_SC_PHYS_PAGES), allowed = tn_cgroup_memory_limit("");
  info->total_memory = allowed < installed ? allowed : installed;
  return TENON_OK;
}

static tenon_status health(void) { return TENON_OK; }

const tn_driver tn_cpu_driver = {
    .count_devices = count_devices,
    .describe = describe,
    .health = health,
    .memory = &(const tn_memory_driver){allocate, free_memory, available, copy, fill, NULL},
    .blas = &(const tn_blas_driver){0},
};

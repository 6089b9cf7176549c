// The limits that the process's control groups set, as a container's do.
#ifndef TENON_RUNTIME_BASE_CGROUP_H_
#define TENON_RUNTIME_BASE_CGROUP_H_

#include <stddef.h>

// The least memory limit of its groups and their ancestors, in version 1 or 2, or SIZE_MAX. `root`
// is put before /proc and /sys, and is "" outside tests.
size_t tn_cgroup_memory_limit(const char *root);
// The same for CPU time, in cores and rounded up.
size_t tn_cgroup_cpu_limit(const char *root);

#endif  // TENON_RUNTIME_BASE_CGROUP_H_

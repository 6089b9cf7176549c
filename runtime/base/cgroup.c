#include "runtime/base/cgroup.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static FILE *open_in(const char *root, const char *folder, const char *group, const char *name) {
  char path[PATH_MAX];
  const int length = snprintf(path, sizeof path, "%s%s%s/%s", root, folder, group, name);
  return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

// Where one kind of limit is kept. A limit is a number, or a quota and the period that divides it.
typedef struct limit_files {
  const char *mount, *name, *period_name;
} limit_files;

// Leaves `line` empty if there is no such file.
static void read_line(FILE *file, char *line, int size) {
  if (!file || !fgets(line, size, file)) *line = '\0';
  if (file) fclose(file);
}

// No limit is "max" or -1.
static size_t read_limit(const char *root, const limit_files *files, const char *group) {
  char line[64], *rest;
  read_line(open_in(root, files->mount, group, files->name), line, sizeof line);
  const long long quota = strtoll(line, &rest, 10);
  if (quota <= 0) return SIZE_MAX;
  if (files->period_name) {
    read_line(open_in(root, files->mount, group, files->period_name), rest = line, sizeof line);
  }
  const long long period = strtoll(rest, NULL, 10);
  return (size_t)(period > 0 ? (quota - 1) / period + 1 : quota);
}

// Each line is "id:controllers:group", where version 2 has no controllers.
static size_t least_limit(const char *root, const char *controller, limit_files version_1,
                          const char *name_in_version_2) {
  const limit_files version_2 = {"/sys/fs/cgroup", name_in_version_2, NULL};
  size_t least = SIZE_MAX;
  FILE *groups = open_in(root, "/proc/self", "", "cgroup");
  if (!groups) return least;
  for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
    char *rest = line;
    (void)strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    char *group = strsep(&rest, "\n");
    if (!group || (*controllers && !strstr(controllers, controller))) continue;
    // Upwards, since a container may see only the top of the path.
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
      *end = '\0';
      const size_t limit = read_limit(root, *controllers ? &version_1 : &version_2, group);
      if (limit < least) least = limit;
    }
  }
  fclose(groups);
  return least;
}

size_t tn_cgroup_memory_limit(const char *root) {
  const limit_files version_1 = {"/sys/fs/cgroup/memory", "memory.limit_in_bytes", NULL};
  return least_limit(root, "memory", version_1, "memory.max");
}

size_t tn_cgroup_cpu_limit(const char *root) {
  const limit_files version_1 = {"/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"};
  return least_limit(root, "cpu", version_1, "cpu.max");
}

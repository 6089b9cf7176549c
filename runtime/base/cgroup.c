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

// Goes up from `group`, which it cuts short. A container may see only the top of the path.
static size_t least_limit(const char *root, const char *mount, char *group, const char *name) {
  size_t least = SIZE_MAX;
  for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
    *end = '\0';
    char text[32];
    FILE *file = open_in(root, mount, group, name);
    if (!file) continue;
    const size_t limit =
        fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;  // Or "max".
    if (limit > 0 && limit < least) least = limit;
    fclose(file);
  }
  return least;
}

// Each line is "id:controllers:group", where version 2 has no controllers.
size_t tn_cgroup_memory_limit(const char *root) {
  size_t least = SIZE_MAX;
  FILE *groups = open_in(root, "/proc/self", "", "cgroup");
  if (!groups) return least;
  for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
    char *rest = line;
    (void)strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    char *group = strsep(&rest, "\n");
    if (!group || (*controllers && !strstr(controllers, "memory"))) continue;
    const size_t limit =
        *controllers ? least_limit(root, "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")
                     : least_limit(root, "/sys/fs/cgroup", group, "memory.max");
    if (limit < least) least = limit;
  }
  fclose(groups);
  return least;
}

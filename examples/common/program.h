// What the example programs share.
#ifndef EXAMPLES_COMMON_PROGRAM_H_
#define EXAMPLES_COMMON_PROGRAM_H_

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>
#include <time.h>
#include <unistd.h>

// Tenon reports failures and leaves the rest to its host. These hosts just stop.
static inline void check(tenon_status status) {
  if (status == TENON_OK) return;
  fprintf(stderr, "error: %s\n", tenon_error_message());
  fflush(stdout);
  _exit(EXIT_FAILURE);
}

// Returns the program's exit code.
static inline int show_usage(const char *usage, bool asked) {
  fputs(usage, asked ? stdout : stderr);
  return asked ? EXIT_SUCCESS : 2;
}

// Reads digits, and nothing else, as a number up to `most`.
static inline bool parse_count(const char *text, int64_t most, int64_t *out) {
  char *end;
  const unsigned long long value = strtoull(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || value > (unsigned long long)most) return false;
  *out = (int64_t)value;
  return true;
}

static inline int64_t nanoseconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// `bazel run` starts the program in a folder of its own, and names the user's in the environment.
static inline const char *users_path(const char *path, char buffer[PATH_MAX]) {
  const char *folder = getenv("BUILD_WORKING_DIRECTORY");
  if (!folder || path[0] == '/') return path;
  snprintf(buffer, PATH_MAX, "%s/%s", folder, path);
  return buffer;
}

#endif  // EXAMPLES_COMMON_PROGRAM_H_

#include "runtime/device/cpu/openblas_buffers.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

// The smallest stock is 50. A buffer has 128 MiB, and the rest is for what is mapped meanwhile.
enum { MOST_CALLS = 48, BUFFER_MIB = 144 };

// Columns of /proc/self/statm.
enum { ALL_PAGES = 0, DATA_PAGES = 5 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t call_ended = PTHREAD_COND_INITIALIZER;
static int calls;

// Gives 0 if it cannot be read.
static rlim_t bytes_in_use(int column) {
  char text[160] = "", *next = text;
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): this file never makes a read wait.
  const bool was_read = read(file, text, sizeof text - 1) > 0;
  close(file);
  rlim_t pages = 0;
  for (int i = 0; was_read && i <= column; i++) pages = strtoull(next, &next, 10);
  return pages * (rlim_t)getpagesize();
}

// A trial mapping would tell as well, but could take what another thread needs at that moment.
static bool fits_limit(int resource, int column, rlim_t bytes) {
  struct rlimit limit;
  return getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
         bytes_in_use(column) + bytes <= limit.rlim_cur;
}

static bool has_room(int buffers) {
  const rlim_t bytes = (rlim_t)buffers * BUFFER_MIB << 20;
  return fits_limit(RLIMIT_AS, ALL_PAGES, bytes) && fits_limit(RLIMIT_DATA, DATA_PAGES, bytes);
}

tenon_status tn_require_openblas_room(int buffers) {
  if (has_room(buffers)) return TENON_OK;
  return TENON_FAIL(
      TENON_OUT_OF_MEMORY,
      "ulimit -v or -d leaves less than the %d MiB of addresses that OpenBLAS may need",
      buffers * BUFFER_MIB);
}

// The calls that run may not have mapped their buffers yet. Those are never given back, so room is
// also left for a later call on its own.
tenon_status tn_begin_openblas_call(void) {
  pthread_mutex_lock(&lock);
  while (calls == MOST_CALLS || (calls > 0 && !has_room(calls + 2))) {
    pthread_cond_wait(&call_ended, &lock);
  }
  const tenon_status status = calls > 0 ? TENON_OK : tn_require_openblas_room(1);
  calls += status == TENON_OK;
  pthread_mutex_unlock(&lock);
  return status;
}

void tn_end_openblas_call(void) {
  pthread_mutex_lock(&lock);
  calls--;
  pthread_cond_broadcast(&call_ended);
  pthread_mutex_unlock(&lock);
}

#include "runtime/base/fork.h"

#include <pthread.h>
#include <stdatomic.h>

bool tn_is_forked_child;
static atomic_long runtimes;
static atomic_bool had_gpu;

static void in_child(void) {
  tn_is_forked_child = atomic_load(&runtimes) > 0 || atomic_load(&had_gpu);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, in_child); }

void tn_note_runtime_created(bool has_gpu) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  atomic_fetch_add(&runtimes, 1);
  if (has_gpu) atomic_store(&had_gpu, true);
}

void tn_note_runtime_destroyed(void) { atomic_fetch_sub(&runtimes, 1); }

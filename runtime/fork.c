#include "runtime/fork.h"

#include <pthread.h>
#include <stdatomic.h>

bool tn_is_forked_child;
static atomic_long uses;

static void in_child(void) { tn_is_forked_child = atomic_load(&uses) > 0; }

static void watch_forks(void) { pthread_atfork(NULL, NULL, in_child); }

void tn_begin_use_in_process(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  atomic_fetch_add(&uses, 1);
}

void tn_end_use_in_process(void) { atomic_fetch_sub(&uses, 1); }

// Starting a thread of Tenon's own.
#ifndef TENON_RUNTIME_BASE_THREAD_H_
#define TENON_RUNTIME_BASE_THREAD_H_

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

// The thread blocks every signal, so that the host's go to the host's threads.
static inline bool tn_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t all, hosts;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &hosts);
  const bool started = pthread_create(thread, NULL, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &hosts, NULL);
  return started;
}

#endif  // TENON_RUNTIME_BASE_THREAD_H_

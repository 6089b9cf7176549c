#include "runtime/device/gate.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/base/fork.h"
#include "runtime/base/host_memory.h"

enum { STRIPES = 64, POLL_INTERVAL = 20 * TN_MICROSECOND };

// Waiting for a capture holds up no serving, so it can go on for longer.
enum { EXTRA_TIMEOUT_FOR_CAPTURES = 200 * TN_MILLISECOND };

// The threads inside are counted on many cache lines, so that passing shares none.
static struct {
  _Alignas(TN_CACHE_LINE) atomic_int inside;
} stripes[STRIPES];
static atomic_uint next_stripe;
static _Alignas(TN_CACHE_LINE) atomic_bool closed;
static atomic_bool was_ever_closed;
static atomic_int captures;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t reopened = PTHREAD_COND_INITIALIZER;
static bool barred;

static _Thread_local struct {
  atomic_int *inside;
  int depth, captures;
  bool watches_exit, is_exiting, leaves_next_round;
} self;

static pthread_key_t exit_key;
static bool has_exit_key;

// glibc's, behind C++'s thread_local. `library` is kept loaded until the destructor has run.
int thread_atexit(void (*destructor)(void *), void *argument,
                  void *library) __asm__("__cxa_thread_atexit_impl");

// CUPTI's destructor for a thread's data crashes beside cuptiFinalize, so a thread exits inside
// the gate. Its key may come before or after any key of Tenon's. The thread therefore enters ahead
// of all keys' destructors, and leaves in their second round.
static void enter_to_exit(void *unused) {
  (void)unused;
  if (tn_is_forked_child || pthread_setspecific(exit_key, &self) != 0) return;
  tn_gate_enter();
  self.is_exiting = true;
}

static void stop_exiting(void) {
  if (self.is_exiting) tn_gate_leave();
  self.is_exiting = false;
}

static void leave_in_second_round(void *value) {
  if (self.leaves_next_round || pthread_setspecific(exit_key, value) != 0) stop_exiting();
  self.leaves_next_round = true;
}

__attribute__((constructor)) static void create_exit_key(void) {
  has_exit_key = pthread_key_create(&exit_key, leave_in_second_round) == 0;
}

// glibc ends the process if it has no memory for the entry, so that is tried first.
static void watch_exit(void) {
  void *volatile room = calloc(1, 4 * sizeof(void *));
  self.watches_exit = room != NULL;
  free(room);
  if (self.watches_exit && has_exit_key) (void)thread_atexit(enter_to_exit, NULL, &exit_key);
}

static void wait_for_reopening(void) {
  atomic_fetch_sub(self.inside, 1);
  pthread_mutex_lock(&lock);
  while (atomic_load(&closed)) pthread_cond_wait(&reopened, &lock);
  atomic_fetch_add(self.inside, 1);
  pthread_mutex_unlock(&lock);
}

void tn_gate_enter(void) {
  if (self.depth++ > 0) return;
  if (!self.inside) self.inside = &stripes[atomic_fetch_add(&next_stripe, 1) % STRIPES].inside;
  atomic_fetch_add(self.inside, 1);
  if (atomic_load(&closed)) wait_for_reopening();
  // CUPTI has no data for a thread until it has been attached, behind a closed gate.
  if (atomic_load(&was_ever_closed) && !self.watches_exit) watch_exit();
}

void tn_gate_leave(void) {
  if (--self.depth == 0) atomic_fetch_sub(self.inside, 1);
}

void tn_gate_begin_capture(void) {
  pthread_mutex_lock(&lock);
  while (barred && self.captures == 0) pthread_cond_wait(&reopened, &lock);
  self.captures++;
  atomic_fetch_add(&captures, 1);
  pthread_mutex_unlock(&lock);
}

void tn_gate_end_capture(void) {
  self.captures--;
  atomic_fetch_sub(&captures, 1);
}

static bool comes_true(bool (*condition)(void), int64_t timeout) {
  for (const int64_t deadline = tn_now() + timeout; !condition(); tn_sleep(POLL_INTERVAL)) {
    if (tn_now() > deadline) return false;
  }
  return true;
}

static bool take_bar(void) {
  pthread_mutex_lock(&lock);
  const bool was_free = !barred;
  barred = true;
  pthread_mutex_unlock(&lock);
  return was_free;
}

static bool nobody_captures(void) { return atomic_load(&captures) == 0; }

static bool nobody_is_inside(void) {
  for (int i = 0; i < STRIPES; i++) {
    if (atomic_load(&stripes[i].inside)) return false;
  }
  return true;
}

static void allow_captures(void) {
  pthread_mutex_lock(&lock);
  barred = false;
  atomic_store(&closed, false);
  pthread_cond_broadcast(&reopened);
  pthread_mutex_unlock(&lock);
}

static tenon_status bar_captures(int64_t timeout) {
  if (self.captures) return TENON_FAIL(TENON_INVALID_STATE, "this thread is capturing a graph");
  timeout += EXTRA_TIMEOUT_FOR_CAPTURES;
  if (!comes_true(take_bar, timeout)) {
    return TENON_FAIL(TENON_INVALID_STATE, "another thread is waiting for the device");
  }
  if (comes_true(nobody_captures, timeout)) return TENON_OK;
  allow_captures();
  return TENON_FAIL(TENON_INVALID_STATE, "another thread is still capturing a graph");
}

tenon_status tn_gate_close(int64_t timeout) {
  stop_exiting();  // One that called exit stays inside for good, yet its handlers may need this.
  if (self.depth) return TENON_FAIL(TENON_INVALID_STATE, "this thread is inside a kernel");
  TENON_TRY(bar_captures(timeout));
  pthread_mutex_lock(&lock);
  atomic_store(&was_ever_closed, true);
  atomic_store(&closed, true);
  pthread_mutex_unlock(&lock);
  if (!self.watches_exit) watch_exit();
  self.depth++;  // Lets this thread's own calls through.
  if (comes_true(nobody_is_inside, timeout)) return TENON_OK;
  tn_gate_open();
  return TENON_FAIL(TENON_INVALID_STATE, "another thread is still inside a CUDA call");
}

void tn_gate_open(void) {
  self.depth--;
  allow_captures();
}

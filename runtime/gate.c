#include "runtime/gate.h"

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/clock.h"
#include "runtime/fork.h"
#include "runtime/host_memory.h"

enum { STRIPES = 64, POLL_INTERVAL = 20 * TN_MICROSECOND };

// Waiting for a capture holds up no serving, so it can go on for longer.
enum { EXTRA_PATIENCE_FOR_CAPTURES = 200 * TN_MILLISECOND };

// The threads inside are counted on many cache lines, so that passing shares none.
static struct {
  _Alignas(TN_CACHE_LINE) atomic_int inside;
} stripes[STRIPES];
static atomic_uint next_stripe;
static _Alignas(TN_CACHE_LINE) atomic_bool closed;
static atomic_int captures;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t reopened = PTHREAD_COND_INITIALIZER;
static bool barred;

static _Thread_local struct {
  atomic_int *inside;
  int depth, captures;
  bool is_exiting;
} self;

static pthread_key_t exit_key;
static bool has_exit_key;

// CUPTI's destructor for a thread's data crashes beside cuptiFinalize, so a thread exits inside
// the gate. Destructors run in rounds, each in the order in which their keys were made: this one
// enters ahead of CUPTI's in the first round, and leaves in the second.
static void pass_while_exiting(void *value) {
  if (tn_is_forked_child) return;
  if (self.is_exiting) {
    tn_gate_leave();
  } else if (pthread_setspecific(exit_key, value) == 0) {
    self.is_exiting = true;
    tn_gate_enter();
  }
}

__attribute__((constructor)) static void create_exit_key(void) {
  has_exit_key = pthread_key_create(&exit_key, pass_while_exiting) == 0;
}

static void enroll_thread(void) {
  self.inside = &stripes[atomic_fetch_add(&next_stripe, 1) % STRIPES].inside;
  if (has_exit_key) (void)pthread_setspecific(exit_key, &self);
}

void tn_gate_enter(void) {
  if (self.depth++ > 0) return;
  if (!self.inside) enroll_thread();
  atomic_fetch_add(self.inside, 1);
  if (!atomic_load(&closed)) return;
  atomic_fetch_sub(self.inside, 1);
  pthread_mutex_lock(&lock);
  while (atomic_load(&closed)) pthread_cond_wait(&reopened, &lock);
  atomic_fetch_add(self.inside, 1);
  pthread_mutex_unlock(&lock);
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

static bool comes_true(bool (*condition)(void), int64_t patience) {
  for (const int64_t deadline = tn_now() + patience; !condition(); tn_sleep(POLL_INTERVAL)) {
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

tenon_status tn_gate_bar_captures(int64_t patience) {
  if (self.captures) return TENON_FAIL(TENON_INVALID_STATE, "this thread is capturing a graph");
  patience += EXTRA_PATIENCE_FOR_CAPTURES;
  if (!comes_true(take_bar, patience)) {
    return TENON_FAIL(TENON_INVALID_STATE, "another thread is waiting for the device");
  }
  if (comes_true(nobody_captures, patience)) return TENON_OK;
  tn_gate_allow_captures();
  return TENON_FAIL(TENON_INVALID_STATE, "another thread is still capturing a graph");
}

void tn_gate_allow_captures(void) {
  pthread_mutex_lock(&lock);
  barred = false;
  atomic_store(&closed, false);
  pthread_cond_broadcast(&reopened);
  pthread_mutex_unlock(&lock);
}

tenon_status tn_gate_close(int64_t patience) {
  if (self.depth) return TENON_FAIL(TENON_INVALID_STATE, "this thread is inside a kernel");
  TENON_TRY(tn_gate_bar_captures(patience));
  pthread_mutex_lock(&lock);
  atomic_store(&closed, true);
  pthread_mutex_unlock(&lock);
  self.depth++;  // Lets this thread's own calls through.
  if (comes_true(nobody_is_inside, patience)) return TENON_OK;
  tn_gate_open();
  return TENON_FAIL(TENON_INVALID_STATE, "another thread is still inside a CUDA call");
}

void tn_gate_open(void) {
  self.depth--;
  tn_gate_allow_captures();
}

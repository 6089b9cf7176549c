#include "profiler/attachment.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/thread.h"
#include "runtime/graph/executable.h"

// How long to hold other requests up while waiting for the last of them to leave CUDA. Each try is
// more patient than the one before.
enum { LEAST_TIMEOUT = 20 * TN_MILLISECOND, TRIES_IN_A_CALL = 4, MOST_DOUBLINGS = 8 };

// A try that failed rests for this many times its timeout, so that serving goes on.
enum { REST_PER_TIMEOUT = 10 };

enum { MOST_LEAKED_BYTES = 64 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static struct {
  const tn_tracer *tracer;  // NULL while detached.
  const tn_driver *driver;
  int64_t users, objectors;
  bool enabled;
  // Each is a time, or 0 for never.
  int64_t teardown_at;
  int64_t due;  // For the next try at disabling or tearing down.
  int failures;
  uint64_t attaches, teardowns;
  size_t leaked_bytes;
} cupti;

// The thread that waits for `due`. It exists only while something is.
static struct {
  pthread_t thread;
  pid_t process;
  bool joinable, running, process_is_exiting;
} teardown_thread;

static tenon_status close_gate_patiently(void) {
  tenon_status status = TENON_OK;
  for (int attempt = 0; attempt < TRIES_IN_A_CALL; attempt++) {
    status = tn_gate_close((int64_t)LEAST_TIMEOUT << 2 * attempt);
    if (status == TENON_OK) break;
    tn_sleep(TN_MILLISECOND);  // Lets those who were held up drop their locks.
  }
  return tn_in_context("cannot pause the other requests", status);
}

// The functions from here to `tn_cupti_acquire` need the lock.

// These two need the gate closed as well. Switching CUPTI on or off beside threads that launch and
// capture corrupts its heap, even where it is never finalized.

static tenon_status set_enabled(bool enabled) {
  cupti.enabled = false;
  TENON_TRY(cupti.tracer->set_enabled(enabled));
  cupti.enabled = enabled;
  return TENON_OK;
}

static tenon_status finalize(void) {
  TENON_TRY(cupti.driver->wait_for_devices());
  TENON_TRY(set_enabled(false));
  TENON_TRY(cupti.tracer->flush(true));
  tn_use_traced_executables(false);
  const tenon_status status = cupti.tracer->finalize();
  if (status != TENON_OK) {
    tn_use_traced_executables(true);
    return status;
  }
  cupti.leaked_bytes += cupti.tracer->leaked_bytes;
  cupti.tracer = NULL;
  cupti.due = cupti.teardown_at = 0;
  cupti.teardowns++;
  pthread_cond_broadcast(&changed);
  return TENON_OK;
}

static tenon_status tear_down_patiently(void) {
  TENON_TRY(close_gate_patiently());
  const tenon_status status = finalize();
  tn_gate_open();
  return status;
}

// Tears down if it is time to, and otherwise disables. Leaves `due` set if more is to be done.
static void try_to_settle(void) {
  const int64_t timeout = (int64_t)LEAST_TIMEOUT
                          << (cupti.failures < MOST_DOUBLINGS ? cupti.failures : MOST_DOUBLINGS);
  const bool tears_down = cupti.teardown_at && tn_now() >= cupti.teardown_at;
  tenon_status status = tn_gate_close(timeout);
  if (status == TENON_OK) {
    status = tears_down ? finalize() : set_enabled(false);
    tn_gate_open();
  }
  if (status == TENON_DEVICE_LOST) cupti.teardown_at = 0;
  const bool again = status != TENON_OK && status != TENON_DEVICE_LOST;
  cupti.failures = again ? cupti.failures + 1 : 0;
  cupti.due = again ? tn_now() + REST_PER_TIMEOUT * timeout : cupti.teardown_at;
}

static void hurry(void) {
  if (cupti.teardown_at) cupti.teardown_at = tn_now();
  try_to_settle();
}

static void *settle_when_due(void *unused) {
  pthread_mutex_lock(&lock);
  while (cupti.due && !teardown_thread.process_is_exiting) {
    if (tn_now() >= cupti.due) {
      try_to_settle();
    } else {
      const struct timespec due = tn_timespec(cupti.due);
      pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &due);
    }
  }
  teardown_thread.running = false;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return unused;
}

// Does nothing if the teardown thread has, or meanwhile gets, work to do.
static void dismiss_teardown_thread(void) {
  pthread_cond_broadcast(&changed);
  while (teardown_thread.running && (!cupti.due || teardown_thread.process_is_exiting))
    pthread_cond_wait(&changed, &lock);
  if (teardown_thread.running || !teardown_thread.joinable) return;
  pthread_join(teardown_thread.thread, NULL);
  teardown_thread.joinable = false;
}

// CUDA shuts down after this, and must not be called from then on.
static void stop_at_exit(void) {
  if (teardown_thread.process != getpid())
    return;  // A forked child has the flags, but not the thread.
  pthread_mutex_lock(&lock);
  teardown_thread.process_is_exiting = true;
  dismiss_teardown_thread();
  pthread_mutex_unlock(&lock);
}

static bool wake_teardown_thread(void) {
  pthread_cond_broadcast(&changed);
  if (teardown_thread.running) return true;
  dismiss_teardown_thread();
  if (!teardown_thread.process) {
    if (atexit(stop_at_exit) != 0) return false;
    teardown_thread.process = getpid();
  }
  teardown_thread.running = teardown_thread.joinable =
      tn_start_thread(&teardown_thread.thread, settle_when_due, NULL);
  return teardown_thread.running;
}

// Runs when CUPTI is attached and has no users.
static void wind_down(const tn_cupti_client *client) {
  if (teardown_thread.process_is_exiting) return;
  tn_saved_message message;
  tn_save_message(&message);
  if (cupti.objectors == 0) cupti.teardown_at = tn_now() + client->linger;
  try_to_settle();
  if (cupti.due && !wake_teardown_thread()) hurry();
  tn_restore_message(&message);
}

static tenon_status enable(tn_cupti_client *client) {
  TENON_TRY(close_gate_patiently());
  tenon_status status = client->tracer->subscribe();
  if (status == TENON_OK) {
    cupti.attaches += !cupti.tracer;
    cupti.tracer = client->tracer;
    cupti.driver = client->driver;
    tn_use_traced_executables(true);
    status = set_enabled(true);
  }
  tn_gate_open();
  return status;
}

static tenon_status start_tracing(tn_cupti_client *client) {
  if (!cupti.tracer && cupti.leaked_bytes + client->tracer->leaked_bytes > MOST_LEAKED_BYTES) {
    return TENON_FAIL(TENON_UNAVAILABLE,
                      "CUPTI has leaked %d MiB of device memory in its teardowns, and is not "
                      "attached again; set cupti_linger_ms to make them rarer",
                      MOST_LEAKED_BYTES >> 20);
  }
  if (!cupti.tracer || client->decision.teardown == TENON_TEARDOWN_BY_VERSION) {
    tn_cuda_versions versions;
    TENON_TRY(client->tracer->load(&versions));
    if (client->decision.teardown == TENON_TEARDOWN_BY_VERSION)
      client->decision = tn_decide_by_version(&versions);
  }
  if (client->decision.teardown == TENON_TEARDOWN_OFF && !client->forbids_teardown) {
    client->forbids_teardown = true;
    cupti.objectors++;
  }
  return cupti.enabled ? TENON_OK : enable(client);
}

tenon_status tn_cupti_acquire(tn_cupti_client *client) {
  pthread_mutex_lock(&lock);
  cupti.due = cupti.teardown_at = 0;
  const tenon_status status = start_tracing(client);
  if (status == TENON_OK) cupti.users++;
  if (cupti.tracer && cupti.users == 0) wind_down(client);
  pthread_mutex_unlock(&lock);
  return status;
}

void tn_cupti_release(tn_cupti_client *client) {
  pthread_mutex_lock(&lock);
  if (--cupti.users == 0) wind_down(client);
  pthread_mutex_unlock(&lock);
}

tenon_status tn_cupti_drain(const tn_cupti_client *client) {
  TENON_TRY(close_gate_patiently());
  tenon_status status = client->driver->wait_for_devices();
  if (status == TENON_OK) status = client->tracer->flush(true);
  tn_gate_open();
  return status;
}

void tn_cupti_leave(tn_cupti_client *client) {
  tn_saved_message message;
  tn_save_message(&message);
  pthread_mutex_lock(&lock);
  cupti.objectors -= client->forbids_teardown;
  if (cupti.due && !teardown_thread.process_is_exiting) hurry();
  dismiss_teardown_thread();
  pthread_mutex_unlock(&lock);
  tn_restore_message(&message);
}

tenon_status tn_cupti_teardown_now(void) {
  pthread_mutex_lock(&lock);
  const tenon_status status = cupti.users > 0
                                  ? TENON_FAIL(TENON_INVALID_STATE, "a request is being traced")
                              : cupti.tracer ? tear_down_patiently()
                                             : TENON_OK;
  pthread_mutex_unlock(&lock);
  return status;
}

tenon_profiler_state tn_cupti_state(const tn_cupti_client *client) {
  pthread_mutex_lock(&lock);
  tenon_profiler_state state = {.struct_size = sizeof state,
                                .teardown = client->decision.teardown,
                                .cupti_attached = cupti.tracer != NULL,
                                .teardown_pending = cupti.teardown_at != 0,
                                .open_traces = cupti.users,
                                .attaches = cupti.attaches,
                                .teardowns = cupti.teardowns};
  memcpy(state.teardown_reason, client->decision.reason, sizeof state.teardown_reason);
  pthread_mutex_unlock(&lock);
  return state;
}

#include "server/traces.h"

#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

tenon_status keep_trace(trace_store *store, tenon_trace *trace, trace_id *out) {
  uint64_t bits[2];
  if (getrandom(bits, sizeof bits, 0) != sizeof bits) {
    tenon_trace_destroy(trace);
    return TENON_FAIL(TENON_UNAVAILABLE, "no random id for the trace: %m");
  }
  snprintf(out->text, sizeof out->text, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
  pthread_mutex_lock(&store->lock);
  const unsigned slot = store->next++ % TRACES_KEPT;
  tenon_trace_destroy(store->traces[slot]);
  store->traces[slot] = trace;
  store->ids[slot] = *out;
  pthread_mutex_unlock(&store->lock);
  return TENON_OK;
}

tenon_status write_trace(trace_store *store, const char *id, tenon_trace_format format,
                         FILE *file) {
  pthread_mutex_lock(&store->lock);
  int slot = 0;
  while (slot < TRACES_KEPT && !(store->traces[slot] && strcmp(store->ids[slot].text, id) == 0))
    slot++;
  const tenon_status status =
      slot < TRACES_KEPT
          ? tenon_trace_write(store->traces[slot], format, file)
          : TENON_FAIL(TENON_NOT_FOUND, "no such trace; the last %d are kept", TRACES_KEPT);
  pthread_mutex_unlock(&store->lock);
  return status;
}

void empty_trace_store(trace_store *store) {
  for (int i = 0; i < TRACES_KEPT; i++) tenon_trace_destroy(store->traces[i]);
}

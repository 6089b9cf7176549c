// The latest traces, by id. Any thread may use the store.
#ifndef TENON_SERVER_TRACES_H_
#define TENON_SERVER_TRACES_H_

#include <pthread.h>
#include <tenon/tenon.h>

enum { TRACES_KEPT = 32 };

typedef struct trace_id {
  char text[33];
} trace_id;

typedef struct trace_store {
  pthread_mutex_t lock;
  unsigned next;
  trace_id ids[TRACES_KEPT];
  tenon_trace *traces[TRACES_KEPT];
} trace_store;

// Takes the trace over, and drops the oldest. The id is random, so only its client can know it.
tenon_status keep_trace(trace_store *store, tenon_trace *trace, trace_id *out);
tenon_status write_trace(trace_store *store, const char *id, tenon_trace_format format, FILE *file);
void empty_trace_store(trace_store *store);

#endif  // TENON_SERVER_TRACES_H_

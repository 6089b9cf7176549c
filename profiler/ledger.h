// One request's launches, and the work that was timed for them. Work that is in no open ledger
// is someone else's, and a launch that gets no work is lost, so the count of losses is exact.
#ifndef TENON_PROFILER_LEDGER_H_
#define TENON_PROFILER_LEDGER_H_

#include "profiler/tracer.h"
#include "runtime/base/array.h"

typedef struct tn_launch {
  uint32_t id;
  int64_t time;
  int64_t parent;   // The event that launched it, or -1.
  size_t position;  // How many events had begun.
  size_t expected;  // Pieces of work: one, or a graph's nodes.
  // A graph's steps are the events just before `position`.
  size_t step_count;
} tn_launch;

typedef struct tn_ledger_entry {
  size_t launch;
  tn_gpu_work work;  // Owns its name.
} tn_ledger_entry;

// Read the fields only once it is closed.
typedef struct tn_ledger {
  size_t capacity;
  tn_array launches, entries;
  size_t expected, refused;
  struct tn_ledger *next;
} tn_ledger;

// From now on it gets the work that CUPTI reports.
void tn_ledger_open(tn_ledger *ledger);
// Returns false if there is no room for it.
bool tn_ledger_add(tn_ledger *ledger, const tn_launch *launch);
// For work that CUPTI did not report, in a ledger that was never opened to it.
void tn_ledger_file(tn_ledger *ledger, const tn_gpu_work *work);
bool tn_ledger_is_complete(const tn_ledger *ledger);
// Sorts the entries by launch, and then by node.
void tn_ledger_close(tn_ledger *ledger);
void tn_ledger_free(tn_ledger *ledger);

#endif  // TENON_PROFILER_LEDGER_H_

#include "profiler/ledger.h"

#include <pthread.h>
#include <stdlib.h>

#include "profiler/trace.h"
#include "runtime/base/host_memory.h"

// CUPTI's callbacks take this, so it is never held across a call into CUPTI or CUDA.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tn_ledger *open_ledgers;

void tn_ledger_open(tn_ledger *ledger) {
  pthread_mutex_lock(&lock);
  ledger->next = open_ledgers;
  open_ledgers = ledger;
  pthread_mutex_unlock(&lock);
}

bool tn_ledger_add(tn_ledger *ledger, const tn_launch *launch) {
  pthread_mutex_lock(&lock);
  const size_t refused = ledger->refused;
  const tn_launch *earlier = ledger->launches.items;
  // The driver calls that one runtime call makes share its id.
  if (!earlier || earlier[ledger->launches.count - 1].id != launch->id) {
    const bool fits = ledger->expected + launch->expected <= ledger->capacity;
    tn_launch *added = fits ? TN_ARRAY_PUSH(&ledger->launches, tn_launch) : NULL;
    if (added) *added = *launch;
    *(added ? &ledger->expected : &ledger->refused) += launch->expected;
  }
  pthread_mutex_unlock(&lock);
  return ledger->refused == refused;
}

// One thread at a time makes a request's launches, so their ids rise, though they may wrap round.
static int compare_ids(const void *id, const void *launch) {
  return (int32_t)(*(const uint32_t *)id - ((const tn_launch *)launch)->id);
}

static bool file_work(tn_ledger *ledger, const tn_gpu_work *work) {
  const tn_launch *launches = ledger->launches.items;
  const tn_launch *launch = launches ? bsearch(&work->launch, launches, ledger->launches.count,
                                               sizeof *launch, compare_ids)
                                     : NULL;
  if (!launch) return false;
  char *name = ledger->entries.count < ledger->capacity ? tn_copy_text(work->name) : NULL;
  tn_ledger_entry *entry = name ? TN_ARRAY_PUSH(&ledger->entries, tn_ledger_entry) : NULL;
  if (entry) {
    *entry = (tn_ledger_entry){(size_t)(launch - launches), *work};
    entry->work.name = name;
  } else {
    tn_free(name);
  }
  return true;
}

void tn_ledger_file(tn_ledger *ledger, const tn_gpu_work *work) { file_work(ledger, work); }

void tn_note_gpu_work(const tn_gpu_work *work) {
  if (work->start == 0 || work->end < work->start) return;  // CUPTI could not time it.
  pthread_mutex_lock(&lock);
  for (tn_ledger *ledger = open_ledgers; ledger && !file_work(ledger, work);) ledger = ledger->next;
  pthread_mutex_unlock(&lock);
}

bool tn_ledger_is_complete(const tn_ledger *ledger) {
  pthread_mutex_lock(&lock);
  const bool complete = ledger->entries.count >= ledger->expected;
  pthread_mutex_unlock(&lock);
  return complete;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_entries(const void *first, const void *second) {
  const tn_ledger_entry *a = first, *b = second;
  if (a->launch != b->launch) return ORDER(a->launch, b->launch);
  return a->work.node != b->work.node ? ORDER(a->work.node, b->work.node)
                                      : ORDER(a->work.start, b->work.start);
}

void tn_ledger_close(tn_ledger *ledger) {
  pthread_mutex_lock(&lock);
  tn_ledger **link = &open_ledgers;
  while (*link && *link != ledger) link = &(*link)->next;
  if (*link) *link = ledger->next;
  pthread_mutex_unlock(&lock);
  if (ledger->entries.items)
    qsort(ledger->entries.items, ledger->entries.count, sizeof(tn_ledger_entry), compare_entries);
}

void tn_ledger_free(tn_ledger *ledger) {
  TN_FOR_EACH(const tn_ledger_entry, entry, &ledger->entries) tn_free((char *)entry->work.name);
  tn_free(ledger->entries.items);
  tn_free(ledger->launches.items);
}

#include "profiler/cupti_buffers.h"

#include <pthread.h>

#include "runtime/base/clock.h"
#include "runtime/base/host_memory.h"

typedef struct buffer {
  _Alignas(TN_CACHE_LINE) char records[TN_CUPTI_BUFFER_BYTES];
  struct buffer *next;
  bool is_from_reserve;  // True only while it is lent.
} buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static buffer reserve[TN_RESERVE_CUPTI_BUFFERS];
static buffer *lent;

static buffer *take(void) {
  buffer *taken = tn_malloc_aligned(sizeof *taken);
  if (taken) taken->is_from_reserve = false;
  pthread_mutex_lock(&lock);
  for (int i = 0; !taken && i < TN_RESERVE_CUPTI_BUFFERS; i++) {
    if (reserve[i].is_from_reserve) continue;
    taken = &reserve[i];
    taken->is_from_reserve = true;
  }
  if (taken) {
    taken->next = lent;
    lent = taken;
  }
  pthread_mutex_unlock(&lock);
  return taken;
}

void *tn_lend_cupti_buffer(bool may_refuse) {
  buffer *taken;
  while (!(taken = take()) && !may_refuse) tn_sleep(TN_MILLISECOND);
  return taken;
}

static void take_back(buffer **link) {
  buffer *returned = *link;
  *link = returned->next;
  if (returned->is_from_reserve) {
    returned->is_from_reserve = false;
  } else {
    tn_free(returned);
  }
}

void tn_return_cupti_buffer(void *returned) {
  pthread_mutex_lock(&lock);
  buffer **link = &lent;
  while (*link && *link != returned) link = &(*link)->next;
  if (*link) take_back(link);
  pthread_mutex_unlock(&lock);
}

void tn_reclaim_cupti_buffers(void) {
  pthread_mutex_lock(&lock);
  while (lent) take_back(&lent);
  pthread_mutex_unlock(&lock);
}

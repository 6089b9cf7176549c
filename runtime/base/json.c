#include "runtime/base/json.h"

#include <pthread.h>

#include "runtime/base/host_memory.h"

static _Thread_local tn_json_usage usage;

static void *allocate(size_t bytes) {
  usage.bytes += bytes;
  if (usage.bytes > usage.most_bytes || usage.out_of_memory) return NULL;
  void *memory = tn_malloc(bytes);
  usage.out_of_memory = !memory;
  return memory;
}

static void set_up(void) {
  json_set_alloc_funcs(allocate, tn_free);
  json_object_seed(0);
}

const tn_json_usage *tn_json_begin(size_t most_bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  usage = (tn_json_usage){.most_bytes = most_bytes};
  return &usage;
}

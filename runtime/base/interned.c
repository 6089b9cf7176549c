#include "runtime/base/interned.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/host_memory.h"

enum { MOST_STRINGS = 1 << 16, LONGEST = 256 };

typedef struct tn_interned_string {
  struct tn_interned_string *next;
  char text[];
} string;

// Two threads that add the same text at once each keep a copy, which does no harm.
const char *tn_intern(tn_interned *set, const char *format, ...) {
  char text[LONGEST] = "";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  size_t hash = 0, length = 0;
  while (text[length]) hash = 31 * hash + (unsigned char)text[length++];
  _Atomic(string *) *bucket = &set->buckets[hash % TN_INTERNED_BUCKETS];
  for (const string *known = atomic_load(bucket); known; known = known->next) {
    if (strcmp(known->text, text) == 0) return known->text;
  }
  string *added = set->count < MOST_STRINGS ? tn_calloc(1, sizeof *added + length + 1) : NULL;
  if (!added) return NULL;
  memcpy(added->text, text, length);
  while (!atomic_compare_exchange_weak(bucket, &added->next, added)) continue;
  set->count++;
  return added->text;
}

void tn_free_interned(tn_interned *set) {
  for (int i = 0; i < TN_INTERNED_BUCKETS; i++) {
    for (string *kept = set->buckets[i], *next; kept; kept = next) {
      next = kept->next;
      tn_free(kept);
    }
  }
}

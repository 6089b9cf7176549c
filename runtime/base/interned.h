// Strings that are kept once each, until the set is freed. It is thread safe, and starts zeroed.
#ifndef TENON_RUNTIME_BASE_INTERNED_H_
#define TENON_RUNTIME_BASE_INTERNED_H_

#include <stdatomic.h>

enum { TN_INTERNED_BUCKETS = 512 };

typedef struct tn_interned {
  _Atomic(struct tn_interned_string *) buckets[TN_INTERNED_BUCKETS];
  atomic_int count;
} tn_interned;

// Returns NULL when the set is full or there is no memory. Long text is cut.
const char *tn_intern(tn_interned *set, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void tn_free_interned(tn_interned *set);

#endif  // TENON_RUNTIME_BASE_INTERNED_H_

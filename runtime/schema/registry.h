// The ops that a runtime knows by name. Entries are only ever added, so readers take no lock.
#ifndef TENON_RUNTIME_SCHEMA_REGISTRY_H_
#define TENON_RUNTIME_SCHEMA_REGISTRY_H_

#include <pthread.h>
#include <stdatomic.h>

#include "tenon/op.h"

enum { TN_MOST_OPS = 1024 };

typedef struct tn_registry {
  pthread_mutex_t add_lock;
  atomic_int count;
  // A later op may take the name of one in this range, so that new built-in ops break no program.
  int first_hideable, end_of_hideable;
  const tenon_op *ops[TN_MOST_OPS];
} tn_registry;

// Adds all of `ops`, which end with NULL, or none.
tenon_status tn_register_ops(tn_registry *registry, const tenon_op *const *ops);

// Returns NULL if there is none.
const tenon_op *tn_find_op(const tn_registry *registry, const char *name);

#endif  // TENON_RUNTIME_SCHEMA_REGISTRY_H_

// The ops that a runtime knows by name. Entries are only ever added, so readers take no lock.
#ifndef TENON_RUNTIME_REGISTRY_H_
#define TENON_RUNTIME_REGISTRY_H_

#include <pthread.h>
#include <stdatomic.h>

#include "tenon/op.h"

enum { TN_MOST_OPS = 1024 };

typedef struct tn_registry {
  pthread_mutex_t add_lock;
  atomic_int count;
  const tenon_op *ops[TN_MOST_OPS];
} tn_registry;

// Adds all of `ops`, which end with NULL, or none.
tenon_status tn_register_ops(tn_registry *registry, const tenon_op *const *ops);

static inline tenon_status tn_check_op_handle(const char *function, const tenon_op *op) {
  TENON_REQUIRE(op, "%s: op is NULL", function);
  TENON_REQUIRE(op->struct_size == sizeof *op,
                "%s: the op's struct_size is %zu, but this Tenon's tenon_op has %zu bytes",
                function, op->struct_size, sizeof *op);
  TENON_REQUIRE(op->name, "%s: the op has no name", function);
  return TENON_OK;
}

#endif  // TENON_RUNTIME_REGISTRY_H_

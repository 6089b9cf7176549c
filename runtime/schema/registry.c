#include "runtime/schema/registry.h"

#include <string.h>

#include "runtime/base/errors.h"
#include "runtime/schema/attributes.h"

static tenon_status check_arguments(const char *kind, const tenon_argument *arguments, int capacity,
                                    uint32_t allowed_flags) {
  for (int i = 0; i < capacity && arguments[i].name; i++) {
    TENON_REQUIRE(!(arguments[i].flags & ~allowed_flags), "%s '%s' cannot have flags 0x%x", kind,
                  arguments[i].name, arguments[i].flags & ~allowed_flags);
    TENON_REQUIRE(i == 0 || !(arguments[i - 1].flags & TENON_ARG_VARIADIC),
                  "%s '%s' is variadic, and so must be the last", kind, arguments[i - 1].name);
    for (int j = 0; j < i; j++) {
      TENON_REQUIRE(strcmp(arguments[i].name, arguments[j].name) != 0, "two %ss are named '%s'",
                    kind, arguments[i].name);
    }
  }
  return TENON_OK;
}

static tenon_status check_definition(const tenon_op *op) {
  TENON_REQUIRE(op->shape, "it has no shape function");
  TENON_REQUIRE(op->cpu || op->cuda, "it has no kernel");
  TENON_TRY(check_arguments("input", op->inputs, TENON_MAX_INPUTS, TENON_ARG_VARIADIC * 2 - 1));
  TENON_TRY(check_arguments("output", op->outputs, TENON_MAX_OUTPUTS,
                            TENON_ARG_ANY_STRIDES | TENON_ARG_ANY_DEVICE | TENON_ARG_VARIADIC));
  return tn_check_attribute_schema(op);
}

// The latest of that name, or -1.
static int find(const tn_registry *registry, int count, const char *name) {
  int index = count - 1;
  while (index >= 0 && strcmp(registry->ops[index]->name, name) != 0) index--;
  return index;
}

// Readers do not see it until the count has grown.
static tenon_status stage(tn_registry *registry, int place, const tenon_op *op) {
  TENON_TRY(tn_check_op_handle("cannot register an op", op));
  TENON_REQUIRE(*op->name, "cannot register an op: its name is empty");
  const tenon_status checked = check_definition(op);
  if (checked != TENON_OK)
    return TENON_FAIL(checked, "cannot register '%s': %s", op->name, tenon_error_message());
  const int taken = find(registry, place, op->name);
  if (taken >= 0 && (taken < registry->first_hideable || taken >= registry->end_of_hideable)) {
    return TENON_FAIL(TENON_ALREADY_EXISTS, "an op named '%s' is already registered", op->name);
  }
  if (place == TN_MOST_OPS) {
    return TENON_FAIL(TENON_UNSUPPORTED, "cannot register '%s': a runtime holds at most %d ops",
                      op->name, TN_MOST_OPS);
  }
  registry->ops[place] = op;
  return TENON_OK;
}

tenon_status tn_register_ops(tn_registry *registry, const tenon_op *const *ops) {
  tenon_status status = TENON_OK;
  pthread_mutex_lock(&registry->add_lock);
  int count = atomic_load(&registry->count);
  while (*ops && status == TENON_OK) status = stage(registry, count++, *ops++);
  if (status == TENON_OK) atomic_store(&registry->count, count);
  pthread_mutex_unlock(&registry->add_lock);
  return status;
}

const tenon_op *tn_find_op(const tn_registry *registry, const char *name) {
  const int place = find(registry, atomic_load(&registry->count), name);
  return place < 0 ? NULL : registry->ops[place];
}

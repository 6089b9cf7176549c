// Switching the cache off, and asking whether it is.
#include "alloc/bypass.h"

#include "runtime/request/request.h"
#include "tenon/memory.h"

atomic_int tn_uncached_threads;
static _Thread_local bool thread_is_uncached;

bool tn_thread_is_caching(void) { return !thread_is_uncached; }

static void set_thread_caching(bool caching) {
  if (caching == thread_is_uncached) atomic_fetch_add(&tn_uncached_threads, caching ? -1 : 1);
  thread_is_uncached = !caching;
}

tenon_caching_scope tenon_caching_scope_enter(bool caching) {
  const tenon_caching_scope scope = {tn_thread_is_caching()};
  set_thread_caching(caching);
  return scope;
}

void tenon_caching_scope_exit(const tenon_caching_scope *scope) {
  if (scope) set_thread_caching(scope->was_caching);
}

bool tenon_runtime_is_caching(const tenon_runtime *runtime) {
  return runtime && !runtime->options.no_memory_caching;
}

bool tenon_request_is_caching(const tenon_request *request) {
  return request && tn_arena_is_caching(request->arena);
}

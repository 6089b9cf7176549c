// A child of fork has Tenon's locks but not the threads that held them, and cannot use its parent's
// CUDA. If the parent had a runtime or had used a GPU, Tenon therefore stands still in the child:
// what can fail is refused, and what frees does nothing.
#ifndef TENON_RUNTIME_BASE_FORK_H_
#define TENON_RUNTIME_BASE_FORK_H_

#include <stdbool.h>

#include "tenon/status.h"

extern bool tn_is_forked_child;

static inline tenon_status tn_check_process(const char *function) {
  if (__builtin_expect(!tn_is_forked_child, 1)) return TENON_OK;
  return TENON_FAIL(
      TENON_INVALID_STATE,
      "%s: this process was forked from one that was using Tenon; fork first, or exec", function);
}

// A child is affected while a runtime lives, and for good once one has had a GPU.
void tn_note_runtime_created(bool has_gpu);
void tn_note_runtime_destroyed(void);

#endif  // TENON_RUNTIME_BASE_FORK_H_

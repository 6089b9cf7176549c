// The plans of recent runs, by the shapes and the host's values that they start from. It is thread
// safe, and bounded in bytes.
#ifndef TENON_MODEL_PLAN_CACHE_H_
#define TENON_MODEL_PLAN_CACHE_H_

#include <pthread.h>

#include "model/plan/plan.h"

typedef struct tn_plan_cache {
  pthread_mutex_t lock;
  struct tn_cached_plan *latest;  // The most recently used, which links to the others in order.
} tn_plan_cache;

// Finds or makes the plan. Give it back with tn_return_plan.
tenon_status tn_borrow_plan(tn_plan_cache *cache, const tn_plan_input *input, tn_region *scratch,
                            const tn_plan **out);
void tn_return_plan(const tn_plan *plan);

// These two are for a borrowed plan. The first borrows it once more, and the second says whether it
// has been asked that before.
const tn_plan *tn_keep_plan(const tn_plan *plan);
bool tn_plan_recurs(const tn_plan *plan);

// tn_prove_rows_apart, which is done once for a borrowed plan.
tenon_status tn_find_mixer(const tn_plan *plan, const tn_plan_input *input, int64_t rows,
                           const char **mixer);

void tn_empty_plan_cache(tn_plan_cache *cache);

#endif  // TENON_MODEL_PLAN_CACHE_H_

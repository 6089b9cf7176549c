// A plan that recurs on a GPU is captured as a CUDA graph, and from then on costs one launch.
//
// A worker is a pool of memory and the graphs that share it. Each stream keeps to its own worker,
// so that concurrent requests never take turns.
#ifndef TENON_MODEL_RUN_REPLAY_H_
#define TENON_MODEL_RUN_REPLAY_H_

#include "model/plan/cache.h"

enum { TN_MOST_WORKERS = 16 };

typedef struct tn_workers {
  pthread_mutex_t lock;
  struct tn_worker *all[TN_MOST_WORKERS];
  uint64_t clock;
} tn_workers;

struct tn_run;

// Carries out a plan from the cache by a replay, and sets `*is_done`, if it can.
tenon_status tn_try_replay(struct tn_run *run, const tn_plan *plan, bool *is_done);

void tn_dismiss_workers(tn_workers *workers);

#endif  // TENON_MODEL_RUN_REPLAY_H_

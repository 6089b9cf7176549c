#include "model/plan/cache.h"

#include <stdatomic.h>

#include "model/plan/rows.h"
#include "tenon/host.h"

// Room for some hundreds of shapes of a large model. The latest plan stays, whatever its size.
enum { MOST_BYTES = 64 << 20, MOST_PLANS = 1024 };

typedef struct tn_cached_plan {
  tn_plan plan;  // First, so that one is the other.
  struct tn_cached_plan *older;
  atomic_int references;
  atomic_bool has_run, has_proof;
  _Atomic(const char *) mixer;
  int64_t *key;  // For each input: its rank, or -1 if it has no part in the run, and its sizes.
} tn_cached_plan;

enum { KEY_WORDS = 1 + TENON_MAX_RANK };

static const tenon_tensor *input_at(const tn_plan_input *input, int index) {
  const int id = input->graph->inputs.items[index].value->id;
  return id >= 0 && input->held[id] ? &input->held[id]->on_device : NULL;
}

static bool suits(const tn_cached_plan *cached, const tn_plan_input *input) {
  for (int i = 0; i < input->graph->inputs.count; i++) {
    const tenon_tensor *x = input_at(input, i);
    const int64_t *key = &cached->key[i * KEY_WORDS];
    if (key[0] != (x ? x->rank : -1) ||
        (x && memcmp(key + 1, x->shape, (size_t)x->rank * sizeof *key) != 0))
      return false;
  }
  return true;
}

void tn_return_plan(const tn_plan *plan) {
  tn_cached_plan *cached = (tn_cached_plan *)plan;
  if (!cached || atomic_fetch_sub(&cached->references, 1) != 1) return;
  tn_free_plan(&cached->plan);
  tenon_host_free(cached);
}

const tn_plan *tn_keep_plan(const tn_plan *plan) {
  atomic_fetch_add(&((tn_cached_plan *)plan)->references, 1);
  return plan;
}

bool tn_plan_recurs(const tn_plan *plan) {
  return atomic_exchange(&((tn_cached_plan *)plan)->has_run, true);
}

tenon_status tn_find_mixer(const tn_plan *plan, const tn_plan_input *input, int64_t rows,
                           const char **mixer) {
  tn_cached_plan *cached = (tn_cached_plan *)plan;
  if (!cached->has_proof) {
    TENON_TRY(tn_prove_rows_apart(input, rows, mixer));
    cached->mixer = *mixer;
    cached->has_proof = true;
  }
  *mixer = cached->mixer;
  return TENON_OK;
}

static void drop_from(tn_cached_plan *cached) {
  for (tn_cached_plan *older; cached; cached = older) {
    older = cached->older;
    tn_return_plan(&cached->plan);
  }
}

void tn_empty_plan_cache(tn_plan_cache *cache) {
  drop_from(cache->latest);
  cache->latest = NULL;
}

// Makes the plan for these inputs the latest, and adds `made` if there is none. Returns it with a
// reference, or NULL.
static tn_cached_plan *promote(tn_plan_cache *cache, const tn_plan_input *input,
                               tn_cached_plan *made) {
  pthread_mutex_lock(&cache->lock);
  tn_cached_plan **link = &cache->latest, *evicted = NULL;
  while (*link && !suits(*link, input)) link = &(*link)->older;
  tn_cached_plan *found = *link ? *link : made;
  if (found) {
    if (*link) *link = found->older;
    found->older = cache->latest;
    cache->latest = found;
    atomic_fetch_add(&found->references, found == made ? 2 : 1);
  }
  if (made) {
    size_t bytes = found->plan.region.total_bytes, count = 1;
    for (link = &found->older; *link && (bytes += (*link)->plan.region.total_bytes) <= MOST_BYTES &&
                               count++ < MOST_PLANS;)
      link = &(*link)->older;
    evicted = *link;
    *link = NULL;
  }
  pthread_mutex_unlock(&cache->lock);
  drop_from(evicted);
  return found;
}

static tenon_status make(const tn_plan_input *input, tn_cached_plan *cached) {
  TN_TRY_MEMORY(cached->key =
                    TN_NEW(&cached->plan.region, int64_t, input->graph->inputs.count *KEY_WORDS));
  for (int i = 0; i < input->graph->inputs.count; i++) {
    const tenon_tensor *x = input_at(input, i);
    cached->key[i * KEY_WORDS] = x ? x->rank : -1;
    if (x) memcpy(&cached->key[i * KEY_WORDS + 1], x->shape, sizeof x->shape);
  }
  return tn_make_plan(input, &cached->plan);
}

// Planning holds no lock, so a new shape delays nobody else.
tenon_status tn_borrow_plan(tn_plan_cache *cache, const tn_plan_input *input, const tn_plan **out) {
  tn_cached_plan *found = promote(cache, input, NULL);
  if (!found) {
    tn_cached_plan *made = tenon_host_alloc(1, sizeof *made);
    TN_TRY_MEMORY(made);
    made->references = 1;
    const tenon_status status = make(input, made);
    if (status == TENON_OK) found = promote(cache, input, made);
    tn_return_plan(&made->plan);
    TENON_TRY(status);
  }
  *out = &found->plan;
  return TENON_OK;
}

#include "model/plan/cache.h"

#include <stdatomic.h>

#include "model/plan/rows.h"
#include "tenon/host.h"

// Room for some hundreds of shapes of a large model. The latest plan stays, whatever its size.
enum { MOST_BYTES = 64 << 20, MOST_PLANS = 1024 };

// All that planning reads of a run.
typedef TN_LIST(int64_t) key;

typedef struct tn_cached_plan {
  tn_plan plan;  // First, so that one is the other.
  struct tn_cached_plan *older;
  atomic_int references;
  atomic_bool has_run, has_proof;
  _Atomic(const char *) mixer;
  key key;
  uint64_t hash;
} tn_cached_plan;

static bool add_tensor(tn_region *region, key *k, const tenon_tensor *x, bool with_elements) {
  bool fits = TN_APPEND(region, k, x->dtype) && TN_APPEND(region, k, x->rank);
  for (int i = 0; i < x->rank; i++)
    fits = fits && TN_APPEND(region, k, x->shape[i]) && TN_APPEND(region, k, x->strides[i]);
  const size_t size = tenon_dtype_size(x->dtype);
  for (int64_t i = 0; with_elements && fits && i < tn_count(x); i++) {
    int64_t offset = 0, bits = 0;
    for (int64_t dim = x->rank - 1, rest = i; dim >= 0; rest /= x->shape[dim--])
      offset += rest % x->shape[dim] * x->strides[dim];
    memcpy(&bits, (const char *)x->data + offset * (int64_t)size, size);
    fits = TN_APPEND(region, k, bits);
  }
  return fits;
}

static bool make_key(tn_region *region, const tn_plan_input *input, key *k) {
  const tn_graph *graph = input->graph;
  bool fits = TN_APPEND(region, k, input->is_start ? -1 : input->first);
  for (int i = 0; fits && i < (input->is_start ? graph->inputs.count : graph->values.count); i++) {
    const int id = input->is_start ? graph->inputs.items[i].value->id : i;
    const tn_held *held = id < 0 ? NULL : input->held[id];
    if (!held || graph->values.items[id]->last_use < input->first) continue;
    fits = TN_APPEND(region, k, id) && add_tensor(region, k, &held->on_device, false) &&
           add_tensor(region, k, &held->on_host, held->on_host.storage);
  }
  return fits;
}

static uint64_t hash_of(const key *k) {
  uint64_t hash = 0;
  for (int i = 0; i < k->count; i++)
    hash = (hash ^ (uint64_t)k->items[i]) * UINT64_C(0x100000001B3);
  return hash;
}

static bool suits(const tn_cached_plan *cached, const key *k, uint64_t hash) {
  return cached->hash == hash && cached->key.count == k->count &&
         memcmp(cached->key.items, k->items, (size_t)k->count * sizeof *k->items) == 0;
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

// Makes the plan for this key the latest, and adds `made` if there is none. Returns it with a
// reference, or NULL.
static tn_cached_plan *promote(tn_plan_cache *cache, const key *k, tn_cached_plan *made) {
  const uint64_t hash = hash_of(k);
  pthread_mutex_lock(&cache->lock);
  tn_cached_plan **link = &cache->latest, *evicted = NULL;
  while (*link && !suits(*link, k, hash)) link = &(*link)->older;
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

static tenon_status make(const tn_plan_input *input, const key *k, tn_cached_plan *cached) {
  cached->hash = hash_of(k);
  cached->key.count = k->count;
  TN_TRY_MEMORY(cached->key.items = tn_region_copy(&cached->plan.region, k->items,
                                                   (size_t)k->count * sizeof *k->items));
  return tn_make_plan(input, &cached->plan);
}

// Planning holds no lock, so a new shape delays nobody else.
tenon_status tn_borrow_plan(tn_plan_cache *cache, const tn_plan_input *input, tn_region *scratch,
                            const tn_plan **out) {
  key k = {0};
  TN_TRY_MEMORY(make_key(scratch, input, &k));
  tn_cached_plan *found = promote(cache, &k, NULL);
  if (!found) {
    tn_cached_plan *made = tenon_host_alloc(1, sizeof *made);
    TN_TRY_MEMORY(made);
    made->references = 1;
    const tenon_status status = make(input, &k, made);
    if (status == TENON_OK) found = promote(cache, &k, made);
    tn_return_plan(&made->plan);
    TENON_TRY(status);
  }
  *out = &found->plan;
  return TENON_OK;
}

#include "model/run/execute.h"
#include "tenon/graph.h"
#include "tenon/host.h"

// A larger run keeps the GPU busy for longer than its launches take, and would pin much memory.
enum { MOST_BYTES = 128 << 20, LEAST_POOL_BYTES = 8 << 20 };
// A graph makes way for another only after lying idle for this many of its worker's runs. So
// traffic with more shapes than there are graphs does not capture again and again.
enum { MOST_GRAPHS = 128, IDLE_RUNS = 32 * MOST_GRAPHS };

typedef struct recording {
  const tn_plan *plan;
  tenon_graph *graph;  // NULL if the capture failed.
  uint64_t last_run;
} recording;

typedef struct tn_worker {
  // The workers' lock guards these.
  const tenon_runtime *runtime;
  const void *stream;
  uint64_t last_hired;
  bool is_busy;

  tenon_graph_pool *pool;
  int64_t pool_bytes;
  uint64_t runs;
  int count;
  recording recordings[MOST_GRAPHS];
} tn_worker;

static void forget(recording *r) {
  tenon_graph_destroy(r->graph);
  tn_return_plan(r->plan);
}

static void clear(tn_worker *w) {
  while (w->count) forget(&w->recordings[--w->count]);
  tenon_graph_pool_destroy(w->pool);
  w->pool = NULL;
  w->pool_bytes = 0;
}

void tn_dismiss_workers(tn_workers *workers) {
  for (int i = 0; i < TN_MOST_WORKERS && workers->all[i]; i++) {
    clear(workers->all[i]);
    tenon_host_free(workers->all[i]);
  }
}

// The stream's own worker, or else a new one, or else the one that has been idle longest.
static tn_worker *hire(tn_workers *workers, const tenon_request *request) {
  const tenon_runtime *runtime = tenon_request_runtime(request);
  const void *stream = tenon_request_stream(request);
  tn_worker *chosen = NULL;
  pthread_mutex_lock(&workers->lock);
  for (tn_worker **w = workers->all; w < workers->all + TN_MOST_WORKERS; w++) {
    if (!*w && (*w = tenon_host_alloc(1, sizeof **w)))
      **w = (tn_worker){.runtime = runtime, .stream = stream};
    if (!*w) break;
    if ((*w)->is_busy || (*w)->runtime != runtime) continue;
    if (!chosen || (*w)->stream == stream || (*w)->last_hired < chosen->last_hired) chosen = *w;
    if (chosen->stream == stream) break;
  }
  if (chosen) {
    chosen->stream = stream;
    chosen->last_hired = ++workers->clock;
    chosen->is_busy = true;
  }
  pthread_mutex_unlock(&workers->lock);
  return chosen;
}

static void release(tn_workers *workers, tn_worker *w) {
  pthread_mutex_lock(&workers->lock);
  w->is_busy = false;
  pthread_mutex_unlock(&workers->lock);
}

// A graph's inputs are the plan's held buffers, and its outputs are the plan's results.
typedef struct replay {
  tn_run *run;
  const tn_plan *plan;
  int64_t bytes;
  TN_LIST(int) input_ids;
  tenon_tensor *inputs, *outputs;
} replay;

static tenon_status carry_out_inside(tn_run *inner, const replay *r, const tenon_tensor *inputs,
                                     tenon_tensor *outputs) {
  TN_TRY_MEMORY(inner->held = TN_NEW(&inner->region, tn_held *, inner->graph->values.count));
  for (int i = 0; i < r->input_ids.count; i++) {
    tn_held *held;
    TENON_TRY(tn_hold(inner, inner->graph->values.items[r->input_ids.items[i]], &held));
    held->on_device = tenon_tensor_retain(&inputs[i]);
  }
  TENON_TRY(tn_carry_out(inner, r->plan));
  for (int i = 0; i < r->plan->results.count; i++)
    outputs[i] = tenon_tensor_retain(tn_held_tensor(inner, r->plan->results.items[i].value));
  return TENON_OK;
}

static tenon_status record(void *context, tenon_request *request, const tenon_tensor *inputs,
                           tenon_tensor *outputs) {
  const replay *r = context;
  tn_run inner = {.graph = r->run->graph, .request = request, .placement = r->run->placement};
  const tenon_status status = carry_out_inside(&inner, r, inputs, outputs);
  tn_end_run(&inner);
  return status;
}

// A pool that is too small is replaced whole, or its pieces would add up as shapes grow.
static recording *make_room(tn_worker *w, const replay *r) {
  if (w->pool_bytes < r->bytes) {
    clear(w);
    int64_t bytes = LEAST_POOL_BYTES;
    while (bytes < r->bytes) bytes *= 2;
    if (tenon_graph_pool_create(r->run->request, (size_t)bytes, &w->pool) != TENON_OK) return NULL;
    w->pool_bytes = bytes;
  }
  if (w->count < MOST_GRAPHS) return &w->recordings[w->count++];
  recording *oldest = w->recordings;
  for (recording *other = oldest; other < w->recordings + w->count; other++) {
    if (other->last_run < oldest->last_run) oldest = other;
  }
  if (w->runs - oldest->last_run < IDLE_RUNS) return NULL;
  forget(oldest);
  return oldest;
}

// When a capture fails, the run goes on launch by launch, which reports any fault that is real.
static tenon_status play(tn_worker *w, replay *r, bool *is_done) {
  tenon_request *request = r->run->request;
  const int inputs = r->input_ids.count, outputs = r->plan->results.count;
  w->runs++;
  for (recording *known = w->recordings; known < w->recordings + w->count; known++) {
    if (known->plan != r->plan) continue;
    if (!known->graph) return TENON_OK;
    known->last_run = w->runs;
    *is_done = true;
    return tenon_graph_replay(request, known->graph, r->inputs, inputs, r->outputs, outputs);
  }
  recording *added = make_room(w, r);
  if (!added) return TENON_OK;
  *added = (recording){tn_keep_plan(r->plan), NULL, w->runs};
  const tenon_status status = tenon_graph_pool_capture(request, w->pool, record, r, r->inputs,
                                                       inputs, r->outputs, outputs, &added->graph);
  *is_done = status == TENON_OK;
  if (status != TENON_CANCELLED && status != TENON_TIMED_OUT) return TENON_OK;
  // That says nothing of the plan, so the next run may try again.
  forget(added);
  *added = w->recordings[--w->count];
  return status;
}

static tenon_status gather_arguments(replay *r) {
  tn_run *run = r->run;
  const tn_plan *plan = r->plan;
  r->bytes = plan->arena_bytes;
  for (int i = 0; i < plan->buffers.count; i++) {
    const tn_buffer *buffer = &plan->buffers.items[i];
    if (buffer->kind == TN_OUTLIVES_PLAN) r->bytes += buffer->bytes;
    if (buffer->kind == TN_HELD)
      TN_TRY_MEMORY(TN_APPEND(&run->region, &r->input_ids, buffer->source));
  }
  TN_TRY_MEMORY((r->inputs = TN_NEW(&run->region, tenon_tensor, r->input_ids.count)) &&
                (r->outputs = TN_NEW(&run->region, tenon_tensor, plan->results.count)));
  for (int i = 0; i < r->input_ids.count; i++) {
    r->inputs[i] = run->held[r->input_ids.items[i]]->on_device;
    r->bytes += tn_bytes(&r->inputs[i]);
  }
  for (int i = 0; i < plan->results.count; i++)
    r->outputs[i] = tenon_tensor_retain(tn_target_of(run, &plan->results.items[i]));
  return TENON_OK;
}

static tenon_status hold_results(const replay *r) {
  for (int i = 0; i < r->plan->results.count; i++) {
    tn_held *held;
    TENON_TRY(tn_hold(r->run, r->plan->results.items[i].value, &held));
    *held = (tn_held){.on_device = tenon_tensor_retain(&r->outputs[i]),
                      .on_host = tenon_tensor_retain(&r->plan->results.items[i].on_host),
                      .is_whole = true};
  }
  return TENON_OK;
}

tenon_status tn_try_replay(tn_run *run, const tn_plan *plan, bool *is_done) {
  *is_done = false;
  if (!plan->is_replayable || !tenon_request_suits_replay(run->request, 0) || !tn_plan_recurs(plan))
    return TENON_OK;
  replay r = {.run = run, .plan = plan};
  TENON_TRY(gather_arguments(&r));
  tn_workers *workers = &run->placement->workers;
  tn_worker *w = r.bytes <= MOST_BYTES && tenon_request_suits_replay(run->request, (size_t)r.bytes)
                     ? hire(workers, run->request)
                     : NULL;
  tenon_status status = w ? play(w, &r, is_done) : TENON_OK;
  if (w) release(workers, w);
  if (*is_done && status == TENON_OK) status = hold_results(&r);
  for (int i = 0; i < plan->results.count; i++) tenon_tensor_release(&r.outputs[i]);
  return status;
}

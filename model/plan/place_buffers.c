// Places the arena's buffers by lifetime: the largest first, each in the smallest gap that it fits
// among those that are live with it.
#include <stdlib.h>

#include "model/plan/plan.h"

enum { ALIGNMENT = 256 };
// The steps are cut into periods, each of which lists the buffers that are live in it. That keeps a
// long graph from comparing every pair.
enum { PERIODS = 1024 };
// A buffer that meets more than this goes on the end, unsearched.
enum { MOST_NEIGHBOURS = 2048 };

#define LARGEST_ARENA (INT64_C(1) << 60)

typedef TN_LIST(tn_buffer *) buffer_list;

typedef struct placing {
  tn_region scratch;
  buffer_list *periods, neighbours;
  int period_steps;
} placing;

static int64_t padded(const tn_buffer *buffer) {
  return (buffer->bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}
static int compare(int64_t a, int64_t b) { return (a > b) - (a < b); }

static int by_size(const void *first, const void *second) {
  const tn_buffer *a = *(tn_buffer *const *)first, *b = *(tn_buffer *const *)second;
  return a->bytes != b->bytes ? compare(b->bytes, a->bytes) : compare(a - b, 0);
}

static int by_offset(const void *first, const void *second) {
  return compare((*(tn_buffer *const *)first)->offset, (*(tn_buffer *const *)second)->offset);
}

static int64_t best_gap(buffer_list *neighbours, int64_t bytes) {
  if (neighbours->count)
    qsort((void *)neighbours->items, (size_t)neighbours->count, sizeof(tn_buffer *), by_offset);
  int64_t end = 0, best = -1, best_room = INT64_MAX;
  for (int i = 0; i < neighbours->count; i++) {
    const tn_buffer *other = neighbours->items[i];
    const int64_t room = other->offset - end;
    if (room >= bytes && room < best_room) best = end, best_room = room;
    if (other->offset + padded(other) > end) end = other->offset + padded(other);
  }
  return best < 0 ? end : best;
}

static tenon_status place(placing *p, tn_plan *plan, tn_buffer *buffer) {
  const int first = buffer->first_step / p->period_steps,
            last = buffer->last_step / p->period_steps;
  bool is_crowded = false;
  p->neighbours.count = 0;
  for (int period = first; period <= last; period++) {
    buffer_list *live = &p->periods[period];
    is_crowded |= live->count >= MOST_NEIGHBOURS || p->neighbours.count >= MOST_NEIGHBOURS;
    for (int i = 0; !is_crowded && i < live->count; i++) {
      tn_buffer *other = live->items[i];
      const bool is_new = period == first || other->first_step / p->period_steps == period;
      if (is_new && other->first_step <= buffer->last_step &&
          buffer->first_step <= other->last_step)
        TN_TRY_MEMORY(TN_APPEND(&p->scratch, &p->neighbours, other));
    }
    if (live->count < MOST_NEIGHBOURS) TN_TRY_MEMORY(TN_APPEND(&p->scratch, live, buffer));
  }
  buffer->offset = is_crowded ? plan->arena_bytes : best_gap(&p->neighbours, padded(buffer));
  if (buffer->offset + padded(buffer) > plan->arena_bytes)
    plan->arena_bytes = buffer->offset + padded(buffer);
  if (plan->arena_bytes <= LARGEST_ARENA) return TENON_OK;
  return TENON_FAIL(TENON_OUT_OF_MEMORY, "the model's tensors would take more than 2^60 bytes");
}

static tenon_status place_all(placing *p, tn_plan *plan) {
  buffer_list order = {0};
  int64_t *changes = TN_NEW(&p->scratch, int64_t, plan->steps.count + 1);  // Of the live bytes.
  TN_TRY_MEMORY(changes && (p->periods = TN_NEW(&p->scratch, buffer_list,
                                                plan->steps.count / p->period_steps + 1)));
  for (int i = 0; i < plan->buffers.count; i++) {
    tn_buffer *buffer = &plan->buffers.items[i];
    if (buffer->kind == TN_IN_ARENA) TN_TRY_MEMORY(TN_APPEND(&p->scratch, &order, buffer));
  }
  if (order.count) qsort((void *)order.items, (size_t)order.count, sizeof(tn_buffer *), by_size);
  for (int i = 0; i < order.count; i++) {
    TENON_TRY(place(p, plan, order.items[i]));
    changes[order.items[i]->first_step] += order.items[i]->bytes;
    changes[order.items[i]->last_step + 1] -= order.items[i]->bytes;
  }
  for (int64_t step = 0, live = 0; step < plan->steps.count; step++) {
    live += changes[step];
    if (live > plan->most_live_bytes) plan->most_live_bytes = live;
  }
  return TENON_OK;
}

tenon_status tn_place_buffers(tn_plan *plan) {
  placing p = {.period_steps = plan->steps.count / PERIODS + 16};
  const tenon_status status = place_all(&p, plan);
  tn_region_free(&p.scratch);
  return status;
}

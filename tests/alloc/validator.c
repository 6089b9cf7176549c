#include "alloc/heap.h"
#include "runtime/request/runtime.h"
#include "tests/alloc/shims.h"

typedef struct audit {
  const char *broken;
  const tn_block *previous;  // In the pool's address order.
  size_t pool_bytes;
} audit;

#define INSIST(condition)                                    \
  do {                                                       \
    if (!(condition) && !*a->broken) a->broken = #condition; \
  } while (0)

static void check_block(audit *a, const tn_block *block) {
  INSIST(block->size > 0 && block->size % TN_GRANULE == 0);
  INSIST((uintptr_t)tn_block_start(block) % TN_GRANULE == 0);
  INSIST(block->state == TN_BLOCK_FREE);
}

// Returns the largest size in the tree.
static size_t check_pool(audit *a, const tn_block *node) {
  if (!node) return 0;
  size_t largest = check_pool(a, node->left);
  check_block(a, node);
  if (a->previous) {
    const uintptr_t end = (uintptr_t)tn_block_end(a->previous),
                    start = (uintptr_t)tn_block_start(node);
    INSIST(end < start || (end == start && a->previous->segment != node->segment));
  }
  a->previous = node;
  a->pool_bytes += node->size;
  const size_t right = check_pool(a, node->right);
  if (right > largest) largest = right;
  if (node->size > largest) largest = node->size;
  INSIST(node->largest == largest);
  return largest;
}

static void check_cached_block(audit *a, const tn_heap *heap, const tn_block *block) {
  check_block(a, block);
  const tn_block *left = block->left, *right = block->right;
  INSIST(!left || (left->right == block && tn_block_end(left) == tn_block_start(block)));
  INSIST(!right || (right->left == block && tn_block_start(right) == tn_block_end(block)));
  INSIST((!left || left->state != TN_BLOCK_FREE) && (!right || right->state != TN_BLOCK_FREE));
  const tn_block *pooled = tn_pool_last_below(&heap->pool, (uintptr_t)tn_block_end(block));
  INSIST(!pooled || (uintptr_t)tn_block_end(pooled) <= (uintptr_t)tn_block_start(block));
}

static void check_bins(audit *a, const tn_heap *heap, const tn_bins *bins) {
  size_t bytes = bins->recent ? bins->recent->size : 0, smaller_bins_largest = 0;
  for (int bin = 0; bin < TN_BIN_COUNT; bin++) {
    INSIST((bins->occupied[bin / 64] >> bin % 64 & 1) == (bins->lists[bin] != NULL));
    const size_t floor = smaller_bins_largest;
    for (const tn_block *block = bins->lists[bin]; block; block = block->next) {
      check_cached_block(a, heap, block);
      INSIST(block->size > floor);
      INSIST(!block->next || block->next->previous == block);
      if (block->size > smaller_bins_largest) smaller_bins_largest = block->size;
      bytes += block->size;
    }
  }
  INSIST(bytes == bins->bytes);
}

static void check_heap(audit *a, const tn_heap *heap) {
  if (!heap) return;
  a->previous = NULL;
  a->pool_bytes = 0;
  check_pool(a, heap->pool.root);
  INSIST(a->pool_bytes == heap->pool.bytes);
  size_t accounted = heap->pool.bytes, granted[TN_MEASURES] = {0};
  for (const tn_arena *arena = heap->arenas; arena; arena = arena->next) {
    check_bins(a, heap, &arena->bins);
    accounted += arena->bins.bytes + arena->usage[TN_LIVE] + arena->retiring_bytes;
    INSIST(arena->request.live <= arena->usage[TN_LIVE]);
    for (int m = 0; m < TN_MEASURES; m++) {
      INSIST(arena->usage[m] <= arena->allowance[m]);
      granted[m] += arena->allowance[m];
    }
  }
  INSIST(accounted == atomic_load(&heap->reserved));
  INSIST(accounted <= heap->config.limit);
  INSIST(granted[TN_REQUESTED] == heap->granted[TN_REQUESTED] &&
         granted[TN_LIVE] == heap->granted[TN_LIVE]);
}

const char *validate_heaps(tenon_runtime *runtime) {
  audit a = {.broken = ""};
  for (int i = 0; i < runtime->device_count; i++) {
    check_heap(&a, runtime->devices[i].heap);
    check_heap(&a, runtime->devices[i].pinned_heap);
  }
  return a.broken;
}

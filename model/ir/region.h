// Host memory that is freed all at once, and lists that grow in it. A zeroed one of each is empty.
#ifndef TENON_MODEL_IR_REGION_H_
#define TENON_MODEL_IR_REGION_H_

#include <stdbool.h>
#include <stddef.h>

typedef struct tn_region {
  struct tn_region_block *latest;
  char *next;
  size_t room, total_bytes;
} tn_region;

// Zeroed. Each of these returns NULL and sets the error message when there is no memory.
void *tn_region_alloc(tn_region *region, size_t count, size_t size);
// With a zero byte after it.
void *tn_region_copy(tn_region *region, const void *bytes, size_t size);
const char *tn_region_print(tn_region *region, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void tn_region_free(tn_region *region);

#define TN_NEW(region, type, count) ((type *)tn_region_alloc(region, (size_t)(count), sizeof(type)))

#define TN_LIST(type)    \
  struct {               \
    type *items;         \
    int count, capacity; \
  }

// Appends an item, and may move the others. Yields whether there was memory.
#define TN_APPEND(region, list, ...)                                                    \
  (tn_region_reserve(region, (void **)&(list)->items, (list)->count, &(list)->capacity, \
                     sizeof(__typeof__(*(list)->items))) &&                             \
   ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count += 1))

bool tn_region_reserve(tn_region *region, void **items, int count, int *capacity, size_t size);

// Returns from the enclosing function unless an allocation worked.
#define TN_TRY_MEMORY(allocation)                  \
  do {                                             \
    if (!(allocation)) return TENON_OUT_OF_MEMORY; \
  } while (0)

#endif  // TENON_MODEL_IR_REGION_H_

// An array that grows. A zeroed one is empty.
#ifndef TENON_RUNTIME_BASE_ARRAY_H_
#define TENON_RUNTIME_BASE_ARRAY_H_

#include <stddef.h>

typedef struct tn_array {
  void *items;  // Free this with tn_free.
  size_t count, capacity;
} tn_array;

// Appends a zeroed item, and may move the others. Returns NULL when there is no memory.
void *tn_array_push(tn_array *array, size_t item_size);

#define TN_ARRAY_PUSH(array, type) ((type *)tn_array_push(array, sizeof(type)))

// Runs the statement that follows with `item` pointing at each in turn.
#define TN_FOR_EACH(type, item, array)                                                             \
  for (__typeof__(type) *item = (array)->items, *item##_end = item ? item + (array)->count : NULL; \
       item != item##_end; item++)

#endif  // TENON_RUNTIME_BASE_ARRAY_H_

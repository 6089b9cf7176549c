#include "runtime/base/array.h"

#include <string.h>

#include "runtime/base/host_memory.h"

void *tn_array_push(tn_array *array, size_t item_size) {
  if (array->count == array->capacity) {
    const size_t capacity = 2 * array->capacity + 16;
    void *items = tn_malloc(capacity * item_size);
    if (!items) return NULL;
    if (array->count) memcpy(items, array->items, array->count * item_size);
    tn_free(array->items);
    array->items = items;
    array->capacity = capacity;
  }
  return memset((char *)array->items + array->count++ * item_size, 0, item_size);
}

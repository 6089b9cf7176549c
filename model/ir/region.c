#include "model/ir/region.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "tenon/host.h"

enum { ALIGNMENT = 16, FIRST_BLOCK = 8 << 10, LARGEST_BLOCK = 1 << 20 };

struct tn_region_block {
  struct tn_region_block *earlier;
  _Alignas(ALIGNMENT) char bytes[];
};

void *tn_region_alloc(tn_region *region, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) bytes = SIZE_MAX / 2;
  bytes = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (bytes > region->room || !region->latest) {
    const size_t usual =
        region->total_bytes < LARGEST_BLOCK ? region->total_bytes / 2 + FIRST_BLOCK : LARGEST_BLOCK;
    const size_t room = bytes > usual ? bytes : usual;
    struct tn_region_block *block = tenon_host_alloc(1, sizeof *block + room);
    if (!block) return NULL;
    block->earlier = region->latest;
    *region = (tn_region){block, block->bytes, room, region->total_bytes + room};
  }
  region->room -= bytes;
  region->next += bytes;
  return region->next - bytes;
}

void *tn_region_copy(tn_region *region, const void *bytes, size_t size) {
  void *copy = tn_region_alloc(region, size + 1, 1);
  return copy && size ? memcpy(copy, bytes, size) : copy;
}

const char *tn_region_print(tn_region *region, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  if (vsnprintf(text, sizeof text, format, arguments) < 0) text[0] = 0;
  va_end(arguments);
  return tn_region_copy(region, text, strlen(text));
}

bool tn_region_reserve(tn_region *region, void **items, int count, int *capacity, size_t size) {
  if (count < *capacity) return true;
  const int larger = count ? 2 * count : 16;
  void *moved = tn_region_alloc(region, (size_t)larger, size);
  if (!moved) return false;
  *items = count ? memcpy(moved, *items, (size_t)count * size) : moved;
  *capacity = larger;
  return true;
}

void tn_region_free(tn_region *region) {
  for (struct tn_region_block *block = region->latest, *earlier; block; block = earlier) {
    earlier = block->earlier;
    tenon_host_free(block);
  }
  *region = (tn_region){0};
}

// The items as the CPU's kernels see them. Threads take them in chunks.
#ifndef TENON_OPS_UNIQUE_UNIQUE_CPU_H_
#define TENON_OPS_UNIQUE_UNIQUE_CPU_H_

#include "ops/unique/unique.h"

enum { TN_MOST_CHUNKS = 32 };

typedef struct tn_keyed {
  uint64_t *keys;  // Or NULL where the items are compared directly.
  int64_t *order;  // The item at each position, or NULL if that is not needed or has not changed.
} tn_keyed;

typedef struct tn_sequence {
  tn_key_format format;
  const char *items;
  int64_t count, width;
  int64_t chunks, chunk_length;
  tn_keyed sorted;
} tn_sequence;

#define TN_FOR_EACH_IN_CHUNK(i, s, chunk)                          \
  for (int64_t i = (chunk) * (s)->chunk_length,                    \
               tn_end = tn_min(i + (s)->chunk_length, (s)->count); \
       i < tn_end; i++)

// Calls `function` with the size as a constant in front of the other arguments.
#define TN_SPECIALIZE_KEY(size, function, ...) \
  ((size) == 8   ? function(8, __VA_ARGS__)    \
   : (size) == 4 ? function(4, __VA_ARGS__)    \
   : (size) == 2 ? function(2, __VA_ARGS__)    \
                 : function(1, __VA_ARGS__))

TN_INLINE uint64_t tn_key_at(const tn_sequence *s, size_t size, int64_t element) {
  switch (size) {
    case 1: return tn_key_of(&s->format, ((const uint8_t *)s->items)[element]);
    case 2: return tn_key_of(&s->format, ((const uint16_t *)s->items)[element]);
    case 4: return tn_key_of(&s->format, ((const uint32_t *)s->items)[element]);
    default: return tn_key_of(&s->format, ((const uint64_t *)s->items)[element]);
  }
}

// Sets `sorted`, for items of one element.
tenon_status tn_radix_sort_cpu(tenon_call *call, tn_sequence *s, bool with_order);

#endif  // TENON_OPS_UNIQUE_UNIQUE_CPU_H_

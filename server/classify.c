// Triton's classification extension.
#include <math.h>

#include "server/protocol.h"

typedef struct scored {
  double score;
  int64_t index;
} scored;

static double score_at(const tenon_tensor *scores, int64_t index) {
  const size_t size = tenon_dtype_size(scores->dtype);
  uint64_t bits = 0;
  memcpy(&bits, (const char *)scores->data + (size_t)index * size, size);
  const union {
    uint64_t bits;
    _Float16 half;
    float single;
    double wide;
  } as = {scores->dtype == TENON_BFLOAT16 ? bits << 16 : bits};
  if (scores->dtype == TENON_FLOAT64) return as.wide;
  if (scores->dtype >= TENON_FLOAT16)
    return scores->dtype == TENON_FLOAT16 ? (double)as.half : as.single;
  const int spare = 64 - 8 * (int)size;
  return scores->dtype >= TENON_INT8 ? (double)((int64_t)(bits << spare) >> spare) : (double)bits;
}

// The highest first, and NaN last. Equal scores keep their order.
static int compare(const void *first, const void *second) {
  const scored *a = first, *b = second;
  if (isnan(a->score) != isnan(b->score)) return isnan(a->score) ? 1 : -1;
  return a->score > b->score   ? -1
         : a->score < b->score ? 1
                               : (a->index > b->index) - (a->index < b->index);
}

static void write_class(scored best, bool is_real, yyjson_val *labels, FILE *strings) {
  char numbers[400];
  yyjson_val *label = yyjson_arr_get(labels, (size_t)best.index);
  const int used = snprintf(numbers, sizeof numbers, "%.*f:%" PRId64 "%s", is_real ? 6 : 0,
                            best.score, best.index, label ? ":" : "");
  fwrite(&(uint32_t){(uint32_t)(used + yyjson_get_len(label))}, sizeof(uint32_t), 1, strings);
  fputs(numbers, strings);
  if (label) fwrite(yyjson_get_str(label), 1, yyjson_get_len(label), strings);
}

tenon_status classify(const tenon_tensor *scores, int64_t classes, yyjson_val *labels,
                      FILE *strings, tenon_tensor *like) {
  const int64_t rows = scores->rank > 1 ? scores->shape[0] : 1,
                width = rows ? tenon_tensor_count(scores) / rows : 0;
  TENON_REQUIRE(width <= MOST_JSON_VALUES, "a row has more than %d scores to choose from",
                MOST_JSON_VALUES);
  if (classes > width) classes = width;
  like->rank = scores->rank > 1 ? 2 : 1;
  like->shape[0] = rows;
  like->shape[like->rank - 1] = classes;
  scored *row = malloc((size_t)(width + 1) * sizeof *row);
  if (!row) return OUT_OF_MEMORY();
  for (int64_t first = 0; first < rows * width; first += width) {
    for (int64_t i = 0; i < width; i++) row[i] = (scored){score_at(scores, first + i), i};
    qsort(row, (size_t)width, sizeof *row, compare);
    for (int64_t i = 0; i < classes; i++)
      write_class(row[i], scores->dtype >= TENON_FLOAT16, labels, strings);
  }
  free(row);
  return TENON_OK;
}

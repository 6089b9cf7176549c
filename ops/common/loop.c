#include "ops/common/loop.h"

#include <stdlib.h>

static int64_t byte_stride(const tenon_tensor *tensor, int from_end) {
  if (!tensor || tn_size_from_end(tensor, from_end) == 1) return 0;
  return tensor->strides[tensor->rank - 1 - from_end] * (int64_t)tenon_dtype_size(tensor->dtype);
}

tn_loop tn_plan_loop(const tenon_tensor *first, const tenon_tensor *second,
                     const tenon_tensor *third, const tenon_tensor *fourth) {
  int order[TENON_MAX_RANK], count = 0;  // Counted from the end.
  for (int dim = 0; dim < first->rank; dim++) {
    if (tn_size_from_end(first, dim) == 1) continue;
    int place = count++;
    for (;
         place > 0 && llabs(byte_stride(first, order[place - 1])) > llabs(byte_stride(first, dim));
         place--) {
      order[place] = order[place - 1];
    }
    order[place] = dim;
  }
  const tenon_tensor *tensors[] = {first, second, third, fourth};
  tn_loop loop = {.rank = 1, .shape = {1}};
  for (int t = 0; t < TN_LOOP_OPERANDS && tensors[t]; t++) {
    loop.strides[t][0] = (int64_t)tenon_dtype_size(tensors[t]->dtype);
  }
  for (int i = 0; i < count; i++) {
    int last = loop.rank - 1;
    bool merges = i > 0;
    for (int t = 0; t < TN_LOOP_OPERANDS; t++) {
      merges &= byte_stride(tensors[t], order[i]) == loop.strides[t][last] * loop.shape[last];
    }
    if (!merges) {
      if (i > 0) last = loop.rank++;
      loop.shape[last] = 1;
      for (int t = 0; t < TN_LOOP_OPERANDS; t++)
        loop.strides[t][last] = byte_stride(tensors[t], order[i]);
    }
    loop.shape[last] *= tn_size_from_end(first, order[i]);
  }
  return loop;
}

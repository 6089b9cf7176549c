#include "ops/copy/copy.h"

typedef struct run {
  const char *from;
  char *to;
  int64_t count, from_stride, to_stride;
} run;

TN_INLINE void move_run(size_t size, run r) {
  if (r.from_stride == (int64_t)size && r.to_stride == (int64_t)size) {
    memcpy(r.to, r.from, (size_t)r.count * size);
    return;
  }
  for (int64_t i = 0; i < r.count; i++) {
    memcpy(r.to + i * r.to_stride, r.from + i * r.from_stride, size);
  }
}

TN_INLINE void convert_run(tenon_dtype from_type, tenon_dtype to_type, run r) {
  for (int64_t i = 0; i < r.count; i++) {
    tn_convert(from_type, r.from + i * r.from_stride, to_type, r.to + i * r.to_stride);
  }
}

static void copy_run(tenon_dtype from_type, tenon_dtype to_type, run r) {
  if (from_type == TENON_UINT8 && to_type == TENON_FLOAT32) {  // Pixels: the commonest cast.
    convert_run(TENON_UINT8, TENON_FLOAT32, r);
  } else if (from_type != to_type) {
    convert_run(from_type, to_type, r);
  } else {
    switch (tenon_dtype_size(to_type)) {
      case 1: move_run(1, r); break;
      case 2: move_run(2, r); break;
      case 4: move_run(4, r); break;
      default: move_run(8, r); break;
    }
  }
}

void tn_copy_on_host(const tenon_tensor *from, const tenon_tensor *to) {
  if (tenon_tensor_count(to) == 0) return;
  const tn_loop loop = tn_plan_loop(to, from, NULL, NULL);
  run r = {from->data, to->data, loop.shape[0], loop.strides[TN_FROM][0], loop.strides[TN_TO][0]};
  int64_t index[TENON_MAX_RANK] = {0};
  for (int dim = 0; dim < loop.rank;) {
    copy_run(from->dtype, to->dtype, r);
    for (dim = 1; dim < loop.rank; dim++) {
      const int64_t step = index[dim] + 1 < loop.shape[dim] ? 1 : -index[dim];
      index[dim] += step;
      r.from += step * loop.strides[TN_FROM][dim];
      r.to += step * loop.strides[TN_TO][dim];
      if (step == 1) break;
    }
  }
}

tenon_status tn_copy_cpu(tenon_call *call) {
  // The runtime lets the two overlap only if they are the same elements.
  if (call->inputs[0]->data != call->outputs[0]->data) {
    tn_copy_on_host(call->inputs[0], call->outputs[0]);
  }
  return TENON_OK;
}

#include "ops/common/simd.h"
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
  } else if (from_type == TENON_FLOAT32 && tn_is_half(to_type) && r.from_stride == sizeof(float)) {
    tn_narrow(to_type, r.to, 0, r.to_stride / 2, r.count, (const float *)r.from);
  } else if (tn_is_half(from_type) && to_type == TENON_FLOAT32 && r.to_stride == sizeof(float)) {
    tn_widen(from_type, r.from, 0, r.from_stride / 2, r.count, (float *)r.to);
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

typedef struct job {
  tn_loop loop;
  const tenon_tensor *from, *to;
} job;

static void copy_range(void *context, int64_t begin, int64_t end) {
  const job *j = context;
  const tn_loop *loop = &j->loop;
  run r = {(const char *)j->from->data + tn_loop_offset(loop, TN_FROM, begin),
           (char *)j->to->data + tn_loop_offset(loop, TN_TO, begin), 0, loop->strides[TN_FROM][0],
           loop->strides[TN_TO][0]};
  int64_t index[TENON_MAX_RANK] = {0};
  for (int64_t dim = 0, rest = begin; dim < loop->rank; rest /= loop->shape[dim++])
    index[dim] = rest % loop->shape[dim];
  for (; begin < end; begin += r.count) {
    r.count = tn_min(loop->shape[0] - index[0], end - begin);
    copy_run(j->from->dtype, j->to->dtype, r);
    for (int dim = 0; dim < loop->rank; dim++) {
      const int64_t step = dim > 0 && index[dim] + 1 < loop->shape[dim] ? 1 : -index[dim];
      index[dim] += step;
      r.from += step * loop->strides[TN_FROM][dim];
      r.to += step * loop->strides[TN_TO][dim];
      if (step == 1) break;
    }
  }
}

void tn_copy_on_host(const tenon_call *call, const tenon_tensor *from, const tenon_tensor *to) {
  job j = {tn_plan_loop(to, from, NULL, NULL), from, to};
  tenon_call_parallel_for(call, tenon_tensor_count(to), TN_ELEMENTS_FOR_A_THREAD, copy_range, &j);
}

tenon_status tn_copy_cpu(tenon_call *call) {
  // The runtime lets the two overlap only if they are the same elements.
  if (call->inputs[0]->data != call->outputs[0]->data) {
    tn_copy_on_host(call, call->inputs[0], call->outputs[0]);
  }
  return TENON_OK;
}

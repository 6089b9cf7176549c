// A thread takes 16 bytes of a row of the output. It moves each operand's share in one access where
// that is contiguous and aligned, and otherwise singly. So one kernel for each op and type serves
// every broadcast and layout. Memory bounds it.
#include "ops/binary/binary.h"
#include "ops/common/loop.cuh"

namespace {

constexpr int THREADS = 256;

struct job {
  tn_device_loop<TN_LOOP_OPERANDS> loop;  // Over vectors.
  char *data[TN_LOOP_OPERANDS];
  int64_t steps[TN_LOOP_OPERANDS];  // Along a row, in elements.
  int64_t vectors, row_length;
};

template <typename Formula, typename T>
__global__ void __launch_bounds__(THREADS) binary(const job j) {
  constexpr int WIDTH = tn_vector_width<T>;
  using vector = tn_vector<T, WIDTH>;
  using S = tn_sum_t<T>;
  for (int64_t item = tn_thread_index(); item < j.vectors; item += tn_thread_count()) {
    const auto place = j.loop.locate(item);
    const int count = static_cast<int>(tn_min(j.row_length - place.column * WIDTH, WIDTH));
    const auto start = [&](int operand) {
      return reinterpret_cast<T *>(j.data[operand] + place.offsets[operand]);
    };
    const auto is_whole = [&](int operand) {
      return count == WIDTH && j.steps[operand] == 1 && tn_is_vector_aligned(start(operand));
    };
    const auto load = [&](int operand) {
      if (is_whole(operand)) return *reinterpret_cast<const vector *>(start(operand));
      vector values;
#pragma unroll
      for (int i = 0; i < WIDTH; i++)
        values.at[i] = start(operand)[min(i, count - 1) * j.steps[operand]];
      return values;
    };
    const vector a = load(TN_A), b = load(TN_B);
    vector out;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      out.at[i] = static_cast<T>(Formula::of(static_cast<S>(a.at[i]), static_cast<S>(b.at[i])));
    }
    if (is_whole(TN_OUT)) {
      *reinterpret_cast<vector *>(start(TN_OUT)) = out;
      continue;
    }
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
      if (i < count) start(TN_OUT)[i] = out.at[i];
    }
  }
}

tenon_status launch(tenon_call *call, void (*kernel)(job)) {
  const tenon_tensor *out = call->outputs[0], *a = call->inputs[0], *b = call->inputs[1];
  const int64_t count = tenon_tensor_count(out), size = tenon_dtype_size(out->dtype),
                width = 16 / size;
  if (count == 0) return TENON_OK;
  const tn_loop elements = tn_plan_loop(out, a, b);
  tn_loop vectors = elements;
  vectors.shape[0] = tn_ceil_div(elements.shape[0], width);
  for (auto &strides : vectors.strides) strides[0] *= width;
  const job j = {
      tn_device_loop<TN_LOOP_OPERANDS>(vectors),
      {static_cast<char *>(out->data), static_cast<char *>(a->data), static_cast<char *>(b->data)},
      {1, elements.strides[TN_A][0] / size, elements.strides[TN_B][0] / size},
      count / elements.shape[0] * vectors.shape[0],
      elements.shape[0]};
  return tenon_launch(call, kernel, {tenon_grid_size(j.vectors, THREADS), THREADS}, j);
}

template <typename Formula>
struct launcher {
  template <typename T>
  static tenon_status run(tenon_call *call) {
    return launch(call, binary<Formula, T>);
  }
};

}  // namespace

#define DEFINE_KERNEL(op, summary, formula)                                         \
  struct tn_##op {                                                                  \
    template <typename S>                                                           \
    __device__ static S of(S a, S b) {                                              \
      return formula;                                                               \
    }                                                                               \
  };                                                                                \
  tenon_status tn_##op##_cuda(tenon_call *call) {                                   \
    return TN_DISPATCH_FLOAT(call->inputs[0]->dtype, launcher<tn_##op>::run, call); \
  }

TENON_BINARY_OPS(DEFINE_KERNEL)

// A thread takes 16 bytes of a row of the output. It moves each operand's share in one access where
// that is contiguous and aligned, and otherwise singly. So one kernel for each op and type serves
// every broadcast and layout. Memory bounds it. Integers and comparisons, which are mostly shapes
// and masks, have one kernel for all types, with a thread an element.
#include "ops/binary/binary.h"
#include "ops/common/loop.cuh"

namespace {

constexpr int THREADS = 256;

struct job {
  tn_device_loop<TN_BINARY_OPERANDS> loop;  // Over vectors.
  char *data[TN_BINARY_OPERANDS];
  int64_t steps[TN_BINARY_OPERANDS];  // Along a row, in elements.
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
  const tn_loop elements = tn_plan_loop(out, a, b, nullptr);
  tn_loop vectors = elements;
  vectors.shape[0] = tn_ceil_div(elements.shape[0], width);
  for (auto &strides : vectors.strides) strides[0] *= width;
  const job j = {
      tn_device_loop<TN_BINARY_OPERANDS>(vectors),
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

struct single_job {
  tn_device_loop<TN_BINARY_OPERANDS> loop;
  char *out;
  const char *a, *b;
  int64_t count;
  tenon_dtype dtype;
  tenon_fault_reporter reporter;
};

template <typename Formula>
__global__ void __launch_bounds__(THREADS) binary_singly(const single_job j) {
  for (int64_t i = tn_thread_index(); i < j.count; i += tn_thread_count()) {
    const auto at = j.loop.locate(i);
    if (!Formula::element(j.dtype, j.a + at.offsets[TN_A], j.b + at.offsets[TN_B],
                          j.out + at.offsets[TN_OUT]))
      tenon_report_fault(j.reporter);
  }
}

tenon_status launch_singly(tenon_call *call, void (*kernel)(single_job)) {
  const tenon_tensor *out = call->outputs[0], *a = call->inputs[0], *b = call->inputs[1];
  if (tenon_tensor_count(out) == 0) return TENON_OK;
  const single_job j = {tn_device_loop<TN_BINARY_OPERANDS>(tn_plan_loop(out, a, b, nullptr)),
                        static_cast<char *>(out->data),
                        static_cast<const char *>(a->data),
                        static_cast<const char *>(b->data),
                        tenon_tensor_count(out),
                        a->dtype,
                        tenon_call_fault_reporter(call, TN_DIVISION_BY_ZERO)};
  return tenon_launch(call, kernel, {tenon_grid_size(j.count, THREADS), THREADS}, j);
}

}  // namespace

#define ELEMENT_OF(op)                                                                         \
  __device__ static bool element(tenon_dtype dtype, const void *a, const void *b, void *out) { \
    return tn_##op##_element(dtype, a, b, out);                                                \
  }

#define DEFINE_ARITHMETIC(op, summary, formula, of_integers)                           \
  struct tn_##op {                                                                     \
    template <typename S>                                                              \
    __device__ static S of(S a, S b) {                                                 \
      return formula;                                                                  \
    }                                                                                  \
    ELEMENT_OF(op)                                                                     \
  };                                                                                   \
  tenon_status tn_##op##_cuda(tenon_call *call) {                                      \
    const tenon_dtype dtype = call->inputs[0]->dtype;                                  \
    return tn_is_float(dtype) ? TN_DISPATCH_FLOAT(dtype, launcher<tn_##op>::run, call) \
                              : launch_singly(call, binary_singly<tn_##op>);           \
  }

#define DEFINE_SINGLY(op, ...)                          \
  struct tn_##op {                                      \
    ELEMENT_OF(op)                                      \
  };                                                    \
  tenon_status tn_##op##_cuda(tenon_call *call) {       \
    return launch_singly(call, binary_singly<tn_##op>); \
  }

TENON_BINARY_OPS(DEFINE_ARITHMETIC)
TENON_BITWISE_OPS(DEFINE_SINGLY)
TENON_COMPARISON_OPS(DEFINE_SINGLY)

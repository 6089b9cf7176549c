// One pass of 16-byte accesses, with the few elements left over done singly. Memory bounds it.
// Each op has one kernel for each type.
#include "ops/common/kernel_support.cuh"
#include "ops/unary/unary.h"

namespace {

constexpr int THREADS = 256;

template <typename Formula, typename T>
__global__ void __launch_bounds__(THREADS) unary(const T *x, T *y, int64_t vectors, int64_t count) {
  using vector = tn_vector<T, tn_vector_width<T>>;
  const auto apply = [](T value) {
    return static_cast<T>(Formula::of(static_cast<tn_sum_t<T>>(value)));
  };
  for (int64_t i = tn_thread_index(); i < vectors; i += tn_thread_count()) {
    vector values = reinterpret_cast<const vector *>(x)[i];
    for (T &value : values.at) value = apply(value);
    reinterpret_cast<vector *>(y)[i] = values;
  }
  for (int64_t i = vectors * tn_vector_width<T> + tn_thread_index(); i < count;
       i += tn_thread_count()) {
    y[i] = apply(x[i]);
  }
}

template <typename Formula>
struct launcher {
  template <typename T>
  static tenon_status run(tenon_call *call) {
    constexpr int WIDTH = tn_vector_width<T>;
    const auto *x = static_cast<const T *>(call->inputs[0]->data);
    auto *y = static_cast<T *>(call->outputs[0]->data);
    const int64_t count = tenon_tensor_count(call->inputs[0]);
    if (count == 0) return TENON_OK;
    const int64_t vectors = tn_is_vector_aligned(x) && tn_is_vector_aligned(y) ? count / WIDTH : 0;
    return tenon_launch(call, unary<Formula, T>, {tenon_grid_size(count, THREADS * WIDTH), THREADS},
                        x, y, vectors, count);
  }
};

}  // namespace

#define DEFINE_KERNEL(op, summary, formula)                                         \
  struct tn_##op {                                                                  \
    template <typename S>                                                           \
    __device__ static S of(S x) {                                                   \
      return formula;                                                               \
    }                                                                               \
  };                                                                                \
  tenon_status tn_##op##_cuda(tenon_call *call) {                                   \
    return TN_DISPATCH_FLOAT(call->inputs[0]->dtype, launcher<tn_##op>::run, call); \
  }

TENON_UNARY_OPS(DEFINE_KERNEL)

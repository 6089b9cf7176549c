// Straight code for activation(a * b + c) and activation(a + b + c), as far as there are inputs.
// Those are the casts, the epilogues and the scale and shift of norms. Memory bounds it.
#include "ops/common/activations.cuh"
#include "ops/common/dependent_launch.cuh"
#include "ops/pointwise/pointwise.h"

namespace {

constexpr int THREADS = 256, RANK = 3;

struct operand {
  char *data;  // NULL if it is absent.
  int strides[RANK];
  tenon_dtype dtype;

  __device__ char *at(const int (&place)[RANK]) const {
    return data + int64_t{place[0]} * strides[0] + int64_t{place[1]} * strides[1] +
           int64_t{place[2]} * strides[2];
  }
};

struct job {
  operand out, a, b, c;
  tn_divisor sizes[RANK - 1];
  int count;
  bool multiplies;
  tenon_activation activation;
  tn_range_check check_range;
};

// T is the output's type.
template <typename T, int WIDTH>
__global__ void __launch_bounds__(THREADS) affine(const __grid_constant__ job j) {
  int index = blockIdx.x * THREADS + threadIdx.x;
  const bool exists = index < j.count;
  const int place[] = {tn_peel(index, j.sizes[0]), tn_peel(index, j.sizes[1]), index};
  tn_await_primary();
  if (!exists) return;
  float y[WIDTH], largest = 0;
  const auto join = [&](const operand &x, auto function) {
    float values[WIDTH];
    if (x.strides[0] == 0) {
      TN_DISPATCH_NARROW_FLOAT(x.dtype, tn_load_floats, x.at(place),
                               reinterpret_cast<float (&)[1]>(values));
#pragma unroll
      for (float &value : values) value = values[0];
    } else {
      TN_DISPATCH_NARROW_FLOAT(x.dtype, tn_load_floats, x.at(place), values);
    }
    if (x.dtype == TENON_FLOAT16) largest = tn_largest_magnitude(values, largest);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) y[i] = function(y[i], values[i]);
  };
  // Or its trip to memory would begin only once a had arrived.
  if (j.c.data) asm volatile("prefetch.global.L1 [%0];" : : "l"(j.c.at(place)));
  join(j.a, [](float, float a) { return a; });
  if (j.b.data) join(j.b, [&](float a, float b) { return j.multiplies ? a * b : a + b; });
  if (j.c.data) join(j.c, [](float a, float c) { return a + c; });
  if (j.activation) tn_with_activation<T, WIDTH>(j.activation, [&](auto activate) { activate(y); });
  if (std::is_same_v<T, __half>) largest = tn_largest_magnitude(y, largest);
  tn_store_floats<T>(j.out.at(place), y);
  j.check_range(largest);
}

bool read_program(const tn_program &program, job *j) {
  const uint8_t *word = program.words, *end = word + program.length;
  const auto take = [&](int expected) { return word < end && *word == expected && ++word; };
  if (!take(0)) return false;
  if (j->b.data && !take(1)) return false;
  j->multiplies = j->b.data && take(TN_WORD_mul);
  if (j->b.data && !j->multiplies && !take(TN_WORD_add)) return false;
  if (j->c.data && !(take(2) && take(TN_WORD_add))) return false;
  j->activation = take(TN_WORD_relu)        ? TENON_ACTIVATION_RELU
                  : take(TN_WORD_relu6)     ? TENON_ACTIVATION_RELU6
                  : take(TN_WORD_gelu)      ? TENON_ACTIVATION_GELU
                  : take(TN_WORD_gelu_tanh) ? TENON_ACTIVATION_GELU_TANH
                                            : TENON_ACTIVATION_NONE;
  return word == end;
}

template <typename T>
tenon_status launch(const tenon_call *call, const job &j, int width) {
  return tn_launch_dependent(call, width == 1 ? affine<T, 1> : affine<T, TN_POINTWISE_WIDE>,
                             {static_cast<unsigned>(tn_ceil_div(j.count, THREADS)), THREADS}, j);
}

}  // namespace

tenon_status tn_try_affine(const tenon_call *call, const tn_loop *loop, int width, bool *is_done) {
  const auto &program = *static_cast<const tn_program *>(call->plan);
  const int64_t count = tenon_tensor_count(call->outputs[0]) / width;
  job j = {};
  operand *operands[] = {&j.out, &j.a, &j.b, &j.c};
  bool fits = loop->rank <= RANK && count < INT32_MAX - THREADS;
  for (int i = 0; i < TN_LOOP_OPERANDS && fits; i++) {
    const tenon_tensor *x = i ? call->inputs[i - 1] : call->outputs[0];
    if (!x) break;
    *operands[i] = {static_cast<char *>(x->data), {}, x->dtype};
    for (int dim = 0; dim < loop->rank; dim++)
      fits &= (operands[i]->strides[dim] = static_cast<int>(loop->strides[i][dim])) ==
              loop->strides[i][dim];
  }
  if (!(*is_done = fits && read_program(program, &j))) return TENON_OK;
  for (int dim = 0; dim < RANK - 1; dim++)
    j.sizes[dim] = tn_make_divisor(dim < loop->rank ? loop->shape[dim] : 1);
  j.count = static_cast<int>(count);
  j.check_range = {call, program.checks_range};
  return TN_DISPATCH_NARROW_FLOAT(j.out.dtype, launch, call, j, width);
}

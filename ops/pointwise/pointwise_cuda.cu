// An interpreter whose stack is in registers. A thread takes eight adjacent elements where the
// strides allow, which spreads the cost of each word. Its instructions bound it.
#include "ops/common/dependent_launch.cuh"
#include "ops/common/float_vectors.cuh"
#include "ops/common/loop.cuh"
#include "ops/pointwise/pointwise.h"

namespace {

constexpr int THREADS = 128, WIDE = TN_POINTWISE_WIDE;

struct operand {
  char *data;  // NULL if it is absent.
  tenon_dtype dtype;
  bool repeats;  // It has one value for all of a thread's elements.
};

struct job {
  tn_device_loop<TN_LOOP_OPERANDS> loop;
  operand operands[TN_LOOP_OPERANDS];  // The output is first.
  int64_t count;
  tn_program program;
  tn_range_check check_range;
};

template <int N>
struct values {
  float at[N];
};

template <int N>
__device__ values<N> repeat(float value) {
  values<N> all;
#pragma unroll
  for (float &one : all.at) one = value;
  return all;
}

template <int N>
__device__ values<N> load(const operand &from, int64_t offset) {
  if (N > 1 && from.repeats) return repeat<N>(load<1>(from, offset).at[0]);
  values<N> loaded;
  TN_DISPATCH_NARROW_FLOAT(from.dtype, tn_load_floats, from.data + offset, loaded.at);
  return loaded;
}

#define UNARY(op, summary, formula) \
  case TN_WORD_##op: _Pragma("unroll") for (float &x : top.at) x = formula; continue;
#define BINARY(op, summary, formula, integer_formula) \
  case TN_WORD_##op:                                  \
    _Pragma("unroll") for (int i = 0; i < N; i++) {   \
      const float a = second.at[i], b = top.at[i];    \
      top.at[i] = formula;                            \
    }                                                 \
    second = third;                                   \
    continue;

template <int N>
__device__ values<N> interpret(const tn_program &program, const values<N> *inputs) {
  static_assert(TENON_DEEPEST_STACK == 3);
  values<N> top = {}, second = {}, third = {};
  for (int place = 0; place < program.length; place++) {
    const int word = program.words[place];
    switch (word) {
      TENON_FUSIBLE_UNARY_OPS(UNARY)
      TENON_BINARY_OPS(BINARY)
    }
    third = second;
    second = top;
    if (word == TN_WORD_CONSTANT) top = repeat<N>(program.constants[place]);
#pragma unroll
    for (int i = 0; i < TN_POINTWISE_INPUTS; i++) {
      if (word == i) top = inputs[i];
    }
  }
  return top;
}

template <int N>
__global__ void __launch_bounds__(THREADS) pointwise(const __grid_constant__ job j) {
  tn_await_primary_in_turn();
  float largest = 0;
  for (int64_t index = tn_thread_index(); index < j.count; index += tn_thread_count()) {
    const auto place = j.loop.locate(index);
    values<N> inputs[TN_POINTWISE_INPUTS] = {};
#pragma unroll
    for (int i = 0; i < TN_POINTWISE_INPUTS; i++) {
      const operand &input = j.operands[1 + i];
      if (input.data) inputs[i] = load<N>(input, place.offsets[1 + i]);
    }
#pragma unroll
    for (int i = 0; i < TN_POINTWISE_INPUTS; i++) {
      if (j.operands[1 + i].dtype == TENON_FLOAT16)
        largest = tn_largest_magnitude(inputs[i].at, largest);
    }
    const values<N> result = interpret(j.program, inputs);
    const operand &out = j.operands[0];
    if (out.dtype == TENON_FLOAT16) largest = tn_largest_magnitude(result.at, largest);
    TN_DISPATCH_NARROW_FLOAT(out.dtype, tn_store_floats, out.data + place.offsets[0], result.at);
  }
  j.check_range(largest);
}

bool has_vectors(const tn_loop &loop, int index, const tenon_tensor *x) {
  if (!x || loop.strides[index][0] == 0) return true;
  bool lines_up = loop.strides[index][0] == static_cast<int64_t>(tenon_dtype_size(x->dtype)) &&
                  tn_is_vector_aligned(x->data);
  for (int dim = 1; dim < loop.rank; dim++)
    lines_up &= loop.strides[index][dim] % TN_VECTOR_BYTES == 0;
  return lines_up;
}

}  // namespace

tenon_status tn_pointwise_cuda(tenon_call *call) {
  const tenon_tensor *tensors[] = {call->outputs[0], call->inputs[0], call->inputs[1],
                                   call->inputs[2]};
  if (tenon_tensor_count(tensors[0]) == 0) return TENON_OK;
  tn_loop loop = tn_pointwise_loop(call);
  bool is_wide = loop.shape[0] % WIDE == 0;
  for (int i = 0; i < TN_LOOP_OPERANDS; i++) is_wide &= has_vectors(loop, i, tensors[i]);
  const int width = is_wide ? WIDE : 1;
  loop.shape[0] /= width;
  for (auto &strides : loop.strides) strides[0] *= width;
  bool is_done = false;
  TENON_TRY(tn_try_affine(call, &loop, width, &is_done));
  if (is_done) return TENON_OK;
  const auto &program = *static_cast<const tn_program *>(call->plan);
  job j = {tn_device_loop<TN_LOOP_OPERANDS>(loop),
           {},
           tenon_tensor_count(tensors[0]) / width,
           program,
           tn_range_check(call, program.checks_range)};
  for (int i = 0; i < TN_LOOP_OPERANDS && tensors[i]; i++)
    j.operands[i] = {static_cast<char *>(tensors[i]->data), tensors[i]->dtype,
                     loop.strides[i][0] == 0};
  return tn_launch_dependent(call, is_wide ? pointwise<WIDE> : pointwise<1>,
                             {tenon_grid_size(j.count, THREADS), THREADS}, j);
}

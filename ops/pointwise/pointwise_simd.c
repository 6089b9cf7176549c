// Each word is a vectorised loop over a block of elements, which stays in the first cache.
#include <stdatomic.h>
#include <tgmath.h>

#include "ops/common/activations.h"
#include "ops/common/simd.h"
#include "ops/pointwise/pointwise.h"

enum { BLOCK = 512 };

typedef struct job {
  const tn_program *program;
  const tenon_tensor *operands[TN_LOOP_OPERANDS];  // The output is first.
  tn_loop loop;
  atomic_bool is_out_of_range;
} job;

// Stores operand 0, and loads any other.
static void move(job *j, int operand, int64_t first, int count, float *values) {
  const tenon_dtype dtype = j->operands[operand]->dtype;
  char *data = (char *)j->operands[operand]->data + tn_loop_offset(&j->loop, operand, first);
  const int64_t step = j->loop.strides[operand][0] / (int64_t)tenon_dtype_size(dtype);
  operand ? tn_widen(dtype, data, 0, step, count, values)
          : tn_narrow(dtype, data, 0, step, count, values);
  if (j->program->checks_range && dtype == TENON_FLOAT16 && tn_overflows_float16(values, count))
    j->is_out_of_range = true;
}

#define UNARY(op, summary, formula)   \
  case TN_WORD_##op:                  \
    for (int i = 0; i < count; i++) { \
      const float x = stack[top][i];  \
      stack[top][i] = formula;        \
    }                                 \
    break;
#define BINARY(op, summary, formula, integer_formula)       \
  case TN_WORD_##op:                                        \
    top--;                                                  \
    for (int i = 0; i < count; i++) {                       \
      const float a = stack[top][i], b = stack[top + 1][i]; \
      stack[top][i] = formula;                              \
    }                                                       \
    break;

static void run_block(job *j, int64_t first, int count) {
  _Alignas(64) float stack[TENON_DEEPEST_STACK][BLOCK] TN_FILLED_LATER;
  for (int place = 0, top = -1; place < j->program->length; place++) {
    const int word = j->program->words[place];
    // NOLINTBEGIN(clang-analyzer-*): compiling has shown that each word finds its operands.
    if (word == TN_WORD_gelu || word == TN_WORD_gelu_tanh) {
      tn_apply_gelu(word == TN_WORD_gelu ? TENON_ACTIVATION_GELU : TENON_ACTIVATION_GELU_TANH,
                    stack[top], count);
      continue;
    }
    if (word == TN_WORD_sigmoid) {
      for (int i = 0; i < count; i++) stack[top][i] = tn_sigmoid(stack[top][i]);
      continue;
    }
    switch (word) {
      TENON_FUSIBLE_UNARY_OPS(UNARY)
      TENON_BINARY_OPS(BINARY)
      case TN_WORD_CONSTANT:
        tn_widen(TENON_FLOAT32, j->program->constants, place, 0, count, stack[++top]);
        break;
      default: move(j, 1 + word, first, count, stack[++top]);
    }
    // NOLINTEND(clang-analyzer-*)
  }
  move(j, 0, first, count, stack[0]);
}

static void run_range(void *context, int64_t begin, int64_t end) {
  job *j = context;
  for (int64_t count, row = j->loop.shape[0]; begin < end; begin += count) {
    count = tn_min(tn_min(BLOCK, end - begin), row - begin % row);
    run_block(j, begin, (int)count);
  }
}

TN_SIMD_FUNCTION(tn_pointwise_cpu, (tenon_call * call), (call)) {
  const int64_t count = tenon_tensor_count(call->outputs[0]);
  if (count == 0) return TENON_OK;
  job j = {call->plan,
           {call->outputs[0], call->inputs[0], call->inputs[1], call->inputs[2]},
           tn_pointwise_loop(call),
           false};
  tenon_call_parallel_for(call, count, TN_ELEMENTS_FOR_A_THREAD, run_range, &j);
  TENON_REQUIRE(!j.is_out_of_range, TN_OUT_OF_RANGE);
  return TENON_OK;
}

// A program is compiled to one byte a word, for a machine with a short stack.
#ifndef TENON_OPS_POINTWISE_POINTWISE_H_
#define TENON_OPS_POINTWISE_POINTWISE_H_

#include "ops/common/floats.h"
#include "ops/common/loop.h"
#include "tenon/nn_ops.h"

TN_DECLARE_KERNELS(pointwise);

enum { TN_POINTWISE_INPUTS = TN_LOOP_OPERANDS - 1, TN_POINTWISE_WIDE = 8 };

#define TN_WORD_OF_ROW(op, ...) TN_WORD_##op,

// The first three push that input.
typedef enum tn_word {
  TN_WORD_CONSTANT = TN_POINTWISE_INPUTS,
  TENON_FUSIBLE_UNARY_OPS(TN_WORD_OF_ROW) TENON_BINARY_OPS(TN_WORD_OF_ROW) TN_WORD_COUNT
} tn_word;

typedef struct tn_program {
  int length;
  uint8_t words[TENON_LONGEST_PROGRAM];
  float constants[TENON_LONGEST_PROGRAM];  // Each at the place of its word.
  bool checks_range;
} tn_program;

TN_FITS_IN_PLAN(tn_program);

static inline tn_loop tn_pointwise_loop(const tenon_call *call) {
  return tn_plan_loop(call->outputs[0], call->inputs[0], call->inputs[1], call->inputs[2]);
}

// For a loop on a GPU whose elements are `width` values: one, or an aligned vector of
// TN_POINTWISE_WIDE. Sets `*is_done` if the program and the loop suit straight code.
TN_C_LINKAGE tenon_status tn_try_affine(const tenon_call *call, const tn_loop *loop, int width,
                                        bool *is_done);

#endif  // TENON_OPS_POINTWISE_POINTWISE_H_

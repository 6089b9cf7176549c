#ifndef TENON_OPS_WHERE_WHERE_H_
#define TENON_OPS_WHERE_WHERE_H_

#include "ops/common/integers.h"
#include "ops/common/loop.h"

TN_DECLARE_KERNELS(where);

// The operands of its loop: the output, and then the inputs.
enum { TN_WHERE_OUT, TN_WHERE_CONDITION, TN_WHERE_A, TN_WHERE_B };

typedef struct tn_where {
  char *data[TN_LOOP_OPERANDS];
  int64_t count;
  size_t size;
} tn_where;

static inline tn_where tn_where_of_call(const tenon_call *call, tn_loop *loop) {
  const tenon_tensor *out = call->outputs[0], *const *in = call->inputs;
  const tn_where job = {
      {(char *)out->data, (char *)in[0]->data, (char *)in[1]->data, (char *)in[2]->data},
      tenon_tensor_count(out),
      tenon_dtype_size(out->dtype)};
  *loop = tn_plan_loop(out, in[0], in[1], in[2]);
  return job;
}

TN_INLINE void tn_choose(const tn_where *j, const int64_t offsets[TN_LOOP_OPERANDS]) {
  const char *chosen = j->data[TN_WHERE_CONDITION][offsets[TN_WHERE_CONDITION]]
                           ? j->data[TN_WHERE_A] + offsets[TN_WHERE_A]
                           : j->data[TN_WHERE_B] + offsets[TN_WHERE_B];
  tn_move_element(j->size, chosen, j->data[TN_WHERE_OUT] + offsets[TN_WHERE_OUT]);
}

#endif  // TENON_OPS_WHERE_WHERE_H_

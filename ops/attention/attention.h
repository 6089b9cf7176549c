// Attention is one kernel that never writes its scores. Float64, and the shapes that it lacks, take
// two matmuls and a softmax.
#ifndef TENON_OPS_ATTENTION_ATTENTION_H_
#define TENON_OPS_ATTENTION_ATTENTION_H_

#include "ops/common/op_support.h"
#include "tenon/nn_ops.h"

enum { TN_Q, TN_K, TN_V, TN_MASK, TN_OUT, TN_ATTENTION_OPERANDS };

// Every operand has the whole batch, but for k's and v's heads, of which each serves `group` of
// the others'. The mask may be unset, and is no half.
typedef struct tn_attention {
  tenon_tensor x[TN_ATTENTION_OPERANDS];
  int64_t group;
  tenon_attention_options options;  // With the scale worked out.
} tn_attention;

TN_C_LINKAGE tenon_status tn_attend_in_pieces(const tenon_call *call, const tn_attention *job);

enum { TN_DEEPEST_CPU_HEAD = 256, TN_DEEPEST_FLASH_HEAD = 128, TN_DEEPEST_WGMMA_HEAD = 64 };

// For operands [batch, heads, rows, depth].
TN_C_LINKAGE tenon_status tn_flash_attention_cpu(tenon_call *call, const tn_attention *job);

// The same, whose rows are aligned vectors. The mask's stride for
// keys is 0 or 1.
TN_C_LINKAGE tenon_status tn_flash_attention_mma(const tenon_call *call, const tn_attention *job);
TN_C_LINKAGE tenon_status tn_flash_attention_wgmma(const tenon_call *call, const tn_attention *job);

#endif  // TENON_OPS_ATTENTION_ATTENTION_H_

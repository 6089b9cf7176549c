#include "ops/builtin.h"

#include "tenon/op_families.h"

#define BUILTIN_OPS(X)    \
  X(sgemm)                \
  X(ctc_loss)             \
  X(ctc_loss_backward)    \
  X(unique)               \
  X(batch_norm)           \
  X(batch_norm_backward)  \
  X(unfold)               \
  X(fold)                 \
  X(copy)                 \
  X(log_softmax)          \
  X(argmax)               \
  X(conv2d)               \
  X(max_pool2d)           \
  X(avg_pool2d)           \
  TENON_UNARY_OPS(X)      \
  TENON_BINARY_OPS(X)     \
  TENON_BITWISE_OPS(X)    \
  TENON_COMPARISON_OPS(X) \
  TENON_REDUCTION_OPS(X)  \
  X(pointwise)            \
  X(matmul)               \
  X(conv)                 \
  X(max_pool)             \
  X(col2im)               \
  X(softmax)              \
  X(layer_norm)           \
  X(attention)            \
  X(where)                \
  X(concat)               \
  X(gather)               \
  X(gather_nd)            \
  X(pad)                  \
  X(tile)                 \
  X(arange)               \
  X(first_occurrence)     \
  X(scatter_nd)           \
  X(topk)                 \
  X(cumsum)               \
  X(cumprod)              \
  X(avg_pool)             \
  X(resize)               \
  X(nms)                  \
  X(rand_like)

#define DECLARE(name, ...) extern const tenon_op tn_##name##_op;
#define LIST(name, ...) &tn_##name##_op,

BUILTIN_OPS(DECLARE)

const tenon_op *const tn_builtin_ops[] = {BUILTIN_OPS(LIST) NULL};

// Working out shape ops, whose meaning is ONNX's.
#ifndef TENON_MODEL_IR_SHAPE_OPS_H_
#define TENON_MODEL_IR_SHAPE_OPS_H_

#include "model/ir/graph.h"

typedef struct tn_shape_result {
  tenon_tensor layout;             // A description.
  int64_t offset;                  // Of a view, in elements from the first input's data.
  bool needs_copy;                 // The view is of a contiguous copy of that input.
  int64_t values[TENON_MAX_RANK];  // Of a result that is no view.
} tn_shape_result;

static inline bool tn_is_view(const tn_node *node) {
  return node->shape_op && node->shape_op < TN_SHAPE;
}

// The inputs that the node reads on the host have their elements. A description will do for others.
tenon_status tn_apply_shape_op(const tn_node *node, const tenon_tensor *const *inputs,
                               tn_shape_result *out);

// Fails unless a host tensor is a list of integers, which may be absent or a scalar.
tenon_status tn_check_list(const char *name, const tenon_tensor *list, int64_t most);

static inline int64_t tn_length(const tenon_tensor *list) { return list ? tn_count(list) : 0; }

static inline int64_t tn_item(const tenon_tensor *list, int64_t index) {
  if (!list) return 0;
  const int64_t at = index ? index * list->strides[0] : 0;
  return list->dtype == TENON_INT32 ? ((const int32_t *)list->data)[at]
                                    : ((const int64_t *)list->data)[at];
}

#endif  // TENON_MODEL_IR_SHAPE_OPS_H_

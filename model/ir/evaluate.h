// One node on given inputs, which loading and planning both need.
#ifndef TENON_MODEL_IR_EVALUATE_H_
#define TENON_MODEL_IR_EVALUATE_H_

#include "model/ir/shape_ops.h"

// The node's options, with the bound attributes taken from `inputs`. They may lie in the region.
tenon_status tn_bind_options(tn_region *region, const tn_node *node,
                             const tenon_tensor *const *inputs, const void **out);

// Makes each of `outputs` a description, or zeroes it if the op does not produce it.
tenon_status tn_infer_outputs(tenon_request *request, const tn_node *node, const void *options,
                              const tenon_tensor *const *inputs, tenon_tensor *outputs);

// Whether a description has a size that only running tells.
bool tn_depends_on_data(const tenon_tensor *described);

// Runs a node that is not opaque on host tensors, and overwrites `outputs`.
tenon_status tn_evaluate(tenon_request *host, const tn_node *node, const void *options,
                         const tenon_tensor *const *inputs, tenon_tensor *outputs);

#endif  // TENON_MODEL_IR_EVALUATE_H_

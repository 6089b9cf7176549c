// What can be known of a node's outputs before any run.
//
// A value's type and rank are usually known, and its sizes only if none of them varies. Fusions
// need no more, because each fused op is right for every shape that the nodes it replaces take.
#ifndef TENON_MODEL_IR_INFER_H_
#define TENON_MODEL_IR_INFER_H_

#include "model/ir/graph.h"

// Whether to compute a node whose inputs are all constant, given descriptions of its outputs.
typedef bool (*tn_fold_policy)(void *context, const tn_node *node, const tenon_tensor *outputs);

// Fills in the outputs, and their constants where `policy` allows. It fails if the node never
// works.
tenon_status tn_infer_node(tn_graph *graph, tn_node *node, tn_fold_policy policy, void *context);

// Takes over the reference, even on failure.
tenon_status tn_make_constant(tn_graph *graph, tn_value *value, tenon_tensor *tensor);

#endif  // TENON_MODEL_IR_INFER_H_

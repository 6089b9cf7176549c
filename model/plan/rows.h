// Proves that a run with N rows gives what N runs with one row each would, so that requests can be
// joined along the first axis.
//
// The proof walks the graph with both sets of shapes, and shows of each value that it is the same
// in both, or that the large one is a stack of the small ones.
#ifndef TENON_MODEL_PLAN_ROWS_H_
#define TENON_MODEL_PLAN_ROWS_H_

#include "model/plan/plan.h"

// Every input that `input` holds has `rows` rows, which is at least 2. Sets `mixer` to NULL if the
// proof holds, and otherwise to the name of the node or output at which it fails.
tenon_status tn_prove_rows_apart(const tn_plan_input *input, int64_t rows, const char **mixer);

// The axis of a node's first output along which each element comes only from the same position
// along `axis` of one input, or -1 if there is none. `inputs` are as for tn_infer_outputs.
int tn_follow_axis(const tn_node *node, const void *options, const tenon_tensor *const *inputs,
                   int input, int axis, int output_rank);

#endif  // TENON_MODEL_PLAN_ROWS_H_

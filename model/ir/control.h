// Branches and loops. A body is a graph of its own, which the outer one owns. Its last inputs are
// the outer values that it captures, and the control node has those as its own last inputs.
//
// These fail as the builder does, and a body's failure becomes the outer graph's.
#ifndef TENON_MODEL_IR_CONTROL_H_
#define TENON_MODEL_IR_CONTROL_H_

#include "model/ir/build.h"

// A loop's inputs, and its body's. The states follow, and then the sequences that it scans, of
// which the body gets one slice. A loop may lack these two.
enum { TN_TRIPS, TN_ITERATION = TN_TRIPS, TN_CONDITION, TN_FIRST_STATE };

// Returns NULL on failure.
tn_graph *tn_add_body(tn_graph *outer);

// All of these come before any capture. The rank may be -1.
tn_value *tn_add_body_input(tn_graph *body, tenon_dtype dtype, int rank);
void tn_add_body_output(tn_graph *body, tn_value *value, const tenon_model_port *declared);

// The body's own value for one of the outer graph. It passes NULL through.
tn_value *tn_capture(tn_graph *body, tn_value *value);

// Each returns the outputs, or NULL on failure. A branch has no inputs but its captures.
tn_value **tn_add_if(tn_graph *graph, tn_value *condition, tn_graph *then, tn_graph *otherwise);

// The body returns the next condition, the next states, and the slices to stack along a new first
// axis. The loop returns the last states and those stacks. `inputs` ends before the captures.
tn_value **tn_add_loop(tn_graph *graph, tn_graph *body, tn_values inputs, int states);

#endif  // TENON_MODEL_IR_CONTROL_H_

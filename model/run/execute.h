// One run of a model, from its inputs on the device to its outputs there.
#ifndef TENON_MODEL_RUN_EXECUTE_H_
#define TENON_MODEL_RUN_EXECUTE_H_

#include "model/run/model.h"

typedef struct tn_run {
  const tn_graph *graph;
  tenon_request *request;
  tn_placement *placement;
  tn_region region;
  tn_held **held;  // By value id.
  // By value id, or NULL: a tensor of the caller's that the kernel may write that value straight
  // to.
  const tenon_tensor **targets;
  struct tn_loop_counts {
    int64_t iterations, scanned;
  } counts;
} tn_run;

// Finds or adds the value's entry.
tenon_status tn_hold(tn_run *run, const tn_value *value, tn_held **out);

// The tensor on the device for an input, a constant or what has been computed.
const tenon_tensor *tn_held_tensor(const tn_run *run, const tn_value *value);

// The caller's tensor that a result may be written straight to, or NULL.
const tenon_tensor *tn_target_of(const tn_run *run, const tn_plan_result *result);

// Releases what the run holds, and its region.
void tn_end_run(tn_run *run);

// These two are for a run that holds its inputs, or descriptions of them.
tn_plan_input tn_start_of(const tn_run *run);
tenon_status tn_borrow_first_plan(tn_run *run, const tn_plan **out);

// Replays or carries out the first plan, and then does the rest, if there is more.
tenon_status tn_execute(tn_run *run, const tn_plan *first);

// One plan, launch by launch.
tenon_status tn_carry_out(tn_run *run, const tn_plan *plan);

// The branch or loop that is this node.
tenon_status tn_run_control(tn_run *run, int index);

#endif  // TENON_MODEL_RUN_EXECUTE_H_

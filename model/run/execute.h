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
} tn_run;

// Finds or adds the value's entry.
tenon_status tn_hold(tn_run *run, const tn_value *value, tn_held **out);

// The tensor on the device for an input, a constant or what has been computed.
const tenon_tensor *tn_held_tensor(const tn_run *run, const tn_value *value);

// The caller's tensor that a result may be written straight to, or NULL.
const tenon_tensor *tn_target_of(const tn_run *run, const tn_plan_result *result);

// Releases what the run holds, and its region.
void tn_end_run(tn_run *run);

// Carries out the first plan, and plans and carries out the rest, if there is more.
tenon_status tn_execute(tn_run *run, const tn_plan *first);

#endif  // TENON_MODEL_RUN_EXECUTE_H_

// A loaded model's insides.
#ifndef TENON_MODEL_RUN_MODEL_H_
#define TENON_MODEL_RUN_MODEL_H_

#include "model/run/replay.h"

// What a model, or one of its bodies, has on one device.
typedef struct tn_placement {
  tenon_device device;
  tenon_tensor *weights;
  tenon_prepared_op **prepared;  // By node, and NULL unless its op has a prepare step.
  struct tn_placement **bodies;  // As the graph lists them, and NULL for those that are not used.
  tn_plan_cache plans;
  tn_workers workers;
} tn_placement;

struct tenon_model {
  tn_graph graph;
  tenon_model_summary summary;
  const tn_placement *home;  // The first, from which other devices get the weights.
  pthread_mutex_t placing;
  int device_count;
  _Atomic(tn_placement *) placements[];  // The CPU, then the GPUs.
};

// Moves the graph's weights to their first device.
tenon_status tn_place_model(tenon_model *model, tenon_runtime *runtime,
                            const tenon_model_options *options);

// Makes the placement for the request's device if there is none yet.
tenon_status tn_find_placement(const tenon_model *model, tenon_request *request,
                               tn_placement **out);

void tn_free_placement(const tn_graph *graph, tn_placement *placement);

#endif  // TENON_MODEL_RUN_MODEL_H_

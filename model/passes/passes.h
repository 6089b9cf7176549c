// The passes, which run once as a model loads. None changes what it computes.
#ifndef TENON_MODEL_PASSES_PASSES_H_
#define TENON_MODEL_PASSES_PASSES_H_

#include "model/ir/graph.h"

// Fails if the list names a pass that does not exist.
tenon_status tn_check_pass_names(const char *names);

// Tallies the changes of each pass that the options leave on.
tenon_status tn_run_passes(tn_graph *graph, const tenon_model_options *options,
                           tn_tallies *changes);

#endif  // TENON_MODEL_PASSES_PASSES_H_

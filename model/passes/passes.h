// The passes, which run once as a model loads. None changes what it computes, but for rounding.
#ifndef TENON_MODEL_PASSES_PASSES_H_
#define TENON_MODEL_PASSES_PASSES_H_

#include "model/ir/graph.h"

// Fails if they name a pass or a precision that does not exist.
tenon_status tn_check_pass_options(const tenon_model_options *options);

// Tallies the changes of each pass that the options leave on.
tenon_status tn_run_passes(tn_graph *graph, const tenon_model_options *options,
                           tn_tallies *changes);

#endif  // TENON_MODEL_PASSES_PASSES_H_

// Capturing a request's calls once, and replaying them on new inputs with one launch.
//
// A graph owns its memory and its cuBLAS workspace, and keeps alive the tensors that it reads, such
// as weights, and its runtime. On the CPU it repeats the recorded calls, under the same rules.
#ifndef TENON_GRAPH_H_
#define TENON_GRAPH_H_

#include "tenon/request.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tenon_graph tenon_graph;

// Makes its calls on `request`, which is the graph's own and is valid until it returns. `inputs`
// are contiguous and on the device. It sets each of `outputs`, and the graph takes those over,
// also after a failure. Meanwhile the request that captures the graph refuses every call.
//
// Nothing can be read back inside it. A call that would wait (tenon_unique, tenon_request_wait),
// allocate with the cache off or give a GPU ordinary host memory fails with TENON_INVALID_STATE,
// and the capture can go on. What the host wrote, or gave tenon_tensor_from_values, is a constant.
typedef tenon_status (*tenon_graph_function)(void *context, tenon_request *request,
                                             const tenon_tensor *inputs, tenon_tensor *outputs);

// Calls `function` once to make a graph, and computes `outputs` from `inputs` as a replay does.
// The graph's memory is held to a budget as large as the request's.
TENON_MUST_USE tenon_status tenon_graph_capture(tenon_request *request,
                                                tenon_graph_function function, void *context,
                                                const tenon_tensor *inputs, int input_count,
                                                tenon_tensor *outputs, int output_count,
                                                tenon_graph **out);

// Copies `inputs` in, runs the graph and copies `outputs` out, all in the request's order. Both are
// arrays of tensors with the captured types and shapes, in any strides, on the host or the device.
// An unset output is allocated.
//
// Any request on the graph's device may replay it, from any thread. Its replays take turns, so
// capture several graphs to run several at once.
TENON_MUST_USE tenon_status tenon_graph_replay(tenon_request *request, tenon_graph *graph,
                                               const tenon_tensor *inputs, int input_count,
                                               tenon_tensor *outputs, int output_count);

// Waits for the replays that are queued. Does nothing for NULL.
void tenon_graph_destroy(tenon_graph *graph);

#ifdef __cplusplus
}
#endif

#endif  // TENON_GRAPH_H_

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

// ---- Graphs that share their memory ----

// The graphs of a pool use the same memory and workspace, so many cost no more than the largest.
// Their replays all take turns.
typedef struct tenon_graph_pool tenon_graph_pool;

// The pool takes `bytes` of the request's device at once, and more if a graph needs it. No budget
// holds it.
TENON_MUST_USE tenon_status tenon_graph_pool_create(tenon_request *request, size_t bytes,
                                                    tenon_graph_pool **out);

// tenon_graph_capture in a pool, one at a time. The function must keep no tensor that it allocates.
TENON_MUST_USE tenon_status tenon_graph_pool_capture(tenon_request *request, tenon_graph_pool *pool,
                                                     tenon_graph_function function, void *context,
                                                     const tenon_tensor *inputs, int input_count,
                                                     tenon_tensor *outputs, int output_count,
                                                     tenon_graph **out);

// The memory goes with the last of its graphs. Does nothing for NULL.
void tenon_graph_pool_destroy(tenon_graph_pool *pool);

// Whether a replay could stand in, unnoticed, for calls that hold `bytes`. The request must be on a
// GPU, use the cache without poison, have that much of its budget left, and be neither profiled nor
// a graph's own.
bool tenon_request_suits_replay(const tenon_request *request, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif  // TENON_GRAPH_H_

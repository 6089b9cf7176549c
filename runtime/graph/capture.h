// Recording a function's calls, and owning all that they touch.
#ifndef TENON_RUNTIME_GRAPH_CAPTURE_H_
#define TENON_RUNTIME_GRAPH_CAPTURE_H_

#include "runtime/base/array.h"
#include "runtime/dispatch/call.h"
#include "runtime/graph/executable.h"
#include "runtime/graph/pool.h"
#include "runtime/request/step.h"

// One of the function's own steps on a GPU, and the nodes that it added.
typedef struct tn_outline_step {
  const char *name;
  tn_step_shapes shapes;
  size_t first_node, end_node;
} tn_outline_step;

typedef struct tn_kept_storage {
  tenon_storage *storage;
  bool is_written;
} tn_kept_storage;

struct tn_capture {
  tenon_request *context;  // The pool's.
  tenon_status status;     // Of the bookkeeping, which cannot fail the step that it follows.
  tn_saved_message message;

  tn_array calls;  // On the CPU.

  // On a GPU.
  void *graph;
  size_t work_nodes;
  tn_array outline;  // Empty unless every node is work.
  tn_array kept;     // References to storage from outside the context.
  bool may_fault;
};

// `capture` starts zeroed but for its context, and needs tn_capture_destroy whether or not this
// fails.
tenon_status tn_capture_record(tn_capture *capture, tenon_request *request,
                               tenon_graph_function function, void *context,
                               const tenon_tensor *inputs, tenon_tensor *outputs);
// No replay may be in flight.
void tn_capture_destroy(tn_capture *capture);

// Makes the calls that were recorded on the CPU again.
tenon_status tn_capture_repeat(const tn_capture *capture, tenon_request *request);

#endif  // TENON_RUNTIME_GRAPH_CAPTURE_H_

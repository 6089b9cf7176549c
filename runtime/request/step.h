// A step is one thing that a request does: an op call, a transfer, a capture or a replay. A request
// that is profiled or captured has its steps watched. Any other pays for one branch.
#ifndef TENON_RUNTIME_REQUEST_STEP_H_
#define TENON_RUNTIME_REQUEST_STEP_H_

#include "runtime/request/request.h"

struct tn_step {
  const char *name;
  const tenon_op *op;                 // NULL for the runtime's own steps.
  const tenon_prepared_op *prepared;  // Or NULL.
  const void *options;
  const tenon_tensor *const *inputs;
  tenon_tensor *const *outputs;
  int input_count, output_count;
  bool queues_nothing;  // Whatever it launches is only captured.

  // For the capture and the profiler, from the step's beginning to its end.
  size_t first_node;
  size_t depth;
  tn_recorder *outer;
};

static inline bool tn_is_watched(const tenon_request *request) {
  return __builtin_expect(((uintptr_t)request->recorder | (uintptr_t)request->capture) != 0, 0);
}

void tn_step_begin(tenon_request *request, tn_step *step);
// Returns `status`.
tenon_status tn_step_end(tenon_request *request, tn_step *step, tenon_status status);

// Yields the status of `work`, done as `step`. The step is evaluated only if it is watched.
#define TN_AS_STEP(request, step, work)                     \
  __extension__({                                           \
    tenon_status tn_outcome;                                \
    if (tn_is_watched(request)) {                           \
      tn_step tn_watched = step;                            \
      tn_step_begin(request, &tn_watched);                  \
      tn_outcome = tn_step_end(request, &tn_watched, work); \
    } else {                                                \
      tn_outcome = work;                                    \
    }                                                       \
    tn_outcome;                                             \
  })

typedef struct tn_step_shapes {
  char text[256];
} tn_step_shapes;

// Such as "float32[2, 3], float32[3, 4] -> float32[2, 4]".
tn_step_shapes tn_describe_step(const tn_step *step);

#endif  // TENON_RUNTIME_REQUEST_STEP_H_

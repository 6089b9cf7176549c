// A plan is what some of a graph's nodes come to for given shapes: the calls that are left once the
// shape arithmetic and the views have been worked out, and where in memory each tensor lies.
//
// It ends early at a branch, a loop or a node that needs a value from the device, or after one
// whose size depends on the data. The run then finds another from there.
#ifndef TENON_MODEL_PLAN_PLAN_H_
#define TENON_MODEL_PLAN_PLAN_H_

#include "model/ir/graph.h"

typedef enum tn_buffer_kind {
  TN_IN_ARENA,
  TN_OUTLIVES_PLAN,  // It holds a result, and is allocated by itself.
  TN_HELD,           // A tensor that the run had already: `source` is its value's id.
  TN_IN_WEIGHTS,     // `source` is its place among the graph's.
  TN_UPLOADED,       // It lies at `offset` in the plan's host bytes.
} tn_buffer_kind;

typedef struct tn_buffer {
  tn_buffer_kind kind;
  int source;
  int64_t bytes, offset;
  int first_step, last_step;
  int last_read;  // The last node that reads it, through any view.
} tn_buffer;

typedef struct tn_operand {
  int buffer;      // -1 if it is absent.
  int64_t offset;  // In bytes.
  tenon_tensor layout;
} tn_operand;

typedef struct tn_plan_step {
  int node;
  const tenon_op *op;  // The node's, or else a copy that one of its views needs.
  const void *options;
  tn_operand *operands;  // The inputs, then the outputs.
  int input_count, output_count;
  bool allocates_outputs;  // Their size depends on the data.
} tn_plan_step;

// A value that is needed after the plan, on the device, on the host or on both.
typedef struct tn_plan_result {
  const tn_value *value;
  tn_operand operand;
  tenon_tensor on_host;
  bool is_whole;  // It is all of a buffer that the plan allocates, and is contiguous.
} tn_plan_result;

typedef struct tn_plan {
  tn_region region;
  int end;  // The first node that it does not cover.
  TN_LIST(tn_plan_step) steps;
  TN_LIST(tn_buffer) buffers;
  TN_LIST(tn_plan_result) results;
  TN_LIST(int64_t) uploads;
  int most_operands;
  bool is_replayable;  // It is a whole run of built-in ops, whose sizes are all known.
  int64_t arena_bytes, most_live_bytes;
} tn_plan;

// A value that a run has between plans. Either tensor may be unset.
typedef struct tn_held {
  tenon_tensor on_device, on_host;
  bool is_whole;
} tn_held;

typedef struct tn_plan_input {
  const tn_graph *graph;
  tenon_request *request;
  const tenon_tensor *weights;  // On its device.
  tn_held *const *held;         // By value id, or NULL. A description serves as `on_device`.
  int first;                    // The node to start from.
  bool is_start;                // Nothing has run or been read back yet, so only inputs are held.
} tn_plan_input;

// `plan` starts zeroed, and needs tn_free_plan whether or not this fails.
tenon_status tn_make_plan(const tn_plan_input *input, tn_plan *plan);
void tn_free_plan(tn_plan *plan);

// Gives each buffer of the arena its offset.
tenon_status tn_place_buffers(tn_plan *plan);

#endif  // TENON_MODEL_PLAN_PLAN_H_

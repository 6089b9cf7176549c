// One op call's state. It lives on the caller's stack.
#ifndef TENON_RUNTIME_DISPATCH_FRAME_H_
#define TENON_RUNTIME_DISPATCH_FRAME_H_

#include "runtime/dispatch/call.h"

// One input or output.
typedef struct tn_slot {
  const tenon_argument *schema;
  const tenon_tensor *given;  // The caller's. NULL for an absent input, or an output to allocate.
  int index;
  int variadic_index;  // Or -1.
  tenon_layout layout;
  bool is_used;       // An input is present, or an output declared.
  bool is_written;    // For an input.
  bool is_allocated;  // `own` is new memory: an input's copy, or a result.
  tenon_tensor own;
} tn_slot;

enum { TN_FEW_SLOTS = TENON_MAX_INPUTS + TENON_MAX_OUTPUTS };

typedef struct tn_frame {
  tenon_call call;  // First, so that a tenon_call * is a tn_frame *.
  tn_slot *inputs, *outputs;
  const tenon_tensor **kernel_inputs, **kernel_outputs;  // The call's lists, to write.
  tenon_tensor *const *given_outputs;
  int given_output_count;
  tenon_storage *scratch, *workspace;
  size_t workspace_bytes;
  bool length_unknown;
  bool forbids_capture;
  tenon_prepared_op *being_prepared;

  // The room for all but long variadic calls.
  const tenon_tensor *few_tensors[TN_FEW_SLOTS];
  tn_slot few_slots[TN_FEW_SLOTS];
  tenon_any_options merged_options;
  _Alignas(max_align_t) unsigned char plan[TENON_PLAN_SIZE];
} tn_frame;

// Sets up a slot for each argument, and completes the options. It needs tn_close_frame whether or
// not it fails.
tenon_status tn_open_frame(tn_frame *frame, tenon_request *request, const tenon_op *op,
                           const void *options, int input_count, int output_count);
void tn_close_frame(tn_frame *frame);
void tn_release_scratch(tn_frame *frame);

static inline tn_frame *tn_frame_of(tenon_call *call) { return (tn_frame *)call; }

// These run the statement that follows with `slot` at each present input, or each declared output.
#define TN_FOR_EACH_INPUT(slot, frame) \
  TN_FOR_EACH_USED(slot, (frame)->inputs, (frame)->call.input_count)
#define TN_FOR_EACH_OUTPUT(slot, frame) \
  TN_FOR_EACH_USED(slot, (frame)->outputs, (frame)->call.output_count)
#define TN_FOR_EACH_USED(slot, slots, count)                                             \
  for (tn_slot *slot = (slots), *slot##_end = slot + (count); slot < slot##_end; slot++) \
    if (slot->is_used)

typedef struct tn_slot_name {
  char text[96];
} tn_slot_name;

// Such as "bias", or "x[57]" for a variadic one.
tn_slot_name tn_name_of(const tn_slot *slot);

// Of a declared output, or -1 if all its sizes are known.
static inline int tn_data_dependent_dim(const tenon_tensor *declared) {
  for (int i = 0; i < declared->rank; i++) {
    if (declared->shape[i] == TENON_DATA_DEPENDENT) return i;
  }
  return -1;
}

// Refuses what the caller of a public function must not pass for its lists.
static inline tenon_status tn_check_lists(const tenon_op *op, const void *inputs, int input_count,
                                          const void *outputs, int output_count) {
  TENON_REQUIRE(input_count >= 0 && output_count >= 0 && (inputs || input_count == 0) &&
                    (outputs || output_count == 0),
                "%s: inputs or outputs is NULL, or has a negative count", op->name);
  return TENON_OK;
}

// The steps by which the caller's tensors become the kernel's, in order.

// `tensor` may be NULL.
tenon_status tn_accept_input(tn_frame *frame, tn_slot *input, const tenon_tensor *tensor);
// Comes before the shape function, which may read what is on the host.
tenon_status tn_follow_input_writers(const tn_frame *frame);
// Holds what the caller supplied against what the shape function declared.
tenon_status tn_check_outputs(const tn_frame *frame);
tenon_status tn_check_capturable(const tn_frame *frame);
tenon_status tn_stage_inputs(tn_frame *frame);
tenon_status tn_stage_outputs(tn_frame *frame);
// After the kernel: copies back what went through temporaries, and hands over what was allocated.
tenon_status tn_deliver_results(tn_frame *frame);

// Along `flexible_dim`, a supplied output may be longer than the result.
tenon_status tn_check_fit(const tn_slot *output, int flexible_dim);

#endif  // TENON_RUNTIME_DISPATCH_FRAME_H_

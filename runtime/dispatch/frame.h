// One op call's state. It lives on the caller's stack; arrays are read only where a mask says so.
#ifndef TENON_RUNTIME_DISPATCH_FRAME_H_
#define TENON_RUNTIME_DISPATCH_FRAME_H_

#include "runtime/dispatch/call.h"

typedef struct tn_frame {
  tenon_call call;  // First, so that a tenon_call * is a tn_frame *.
  const tenon_tensor *given_inputs[TENON_MAX_INPUTS];
  tenon_tensor *const *given_outputs;
  int given_output_count;
  tenon_storage *scratch;

  // Each has a bit for each input or output.
  uint32_t present_inputs;
  uint32_t written_inputs;
  uint32_t channels_last_inputs;
  uint32_t copied_inputs;  // The kernel gets input_copies[i] instead.
  uint32_t declared_outputs;
  uint32_t channels_last_outputs;
  uint32_t allocated_outputs;  // outputs[i] is new memory, to hand over or to copy from.
  bool length_unknown;
  bool forbids_capture;

  tenon_tensor input_copies[TENON_MAX_INPUTS];
  tenon_tensor outputs[TENON_MAX_OUTPUTS];
  _Alignas(max_align_t) unsigned char plan[TENON_PLAN_SIZE];
} tn_frame;

static inline tn_frame *tn_frame_of(tenon_call *call) { return (tn_frame *)call; }

// The caller's tensor for an output, or NULL if it wants one allocated.
static inline const tenon_tensor *tn_supplied_output(const tn_frame *frame, uint32_t index) {
  const tenon_tensor *given = frame->given_outputs[index];
  return given->storage ? given : NULL;
}

// Of a declared output, or -1 if all its sizes are known.
static inline int tn_data_dependent_dim(const tenon_tensor *declared) {
  for (int i = 0; i < declared->rank; i++) {
    if (declared->shape[i] == TENON_DATA_DEPENDENT) return i;
  }
  return -1;
}

// Runs the statement that follows with `index` at each set bit of `mask`.
#define TN_FOR_EACH_BIT(index, mask)                                          \
  for (uint32_t index##_bits = (mask), index = 0;                             \
       index##_bits && (index = (uint32_t)__builtin_ctz(index##_bits), true); \
       index##_bits &= index##_bits - 1)

// The steps by which the caller's tensors become the kernel's, in order.

tenon_status tn_accept_inputs(tn_frame *frame, const tenon_tensor *const *inputs, int count);
// Comes before the shape function, which may read what is on the host.
tenon_status tn_follow_input_writers(const tn_frame *frame);
// Holds what the caller supplied against what the shape function declared.
tenon_status tn_check_outputs(const tn_frame *frame);
tenon_status tn_check_capturable(const tn_frame *frame);
tenon_status tn_prepare_inputs(tn_frame *frame);
tenon_status tn_prepare_outputs(tn_frame *frame);
// After the kernel: copies back what went through temporaries, and hands over what was allocated.
tenon_status tn_deliver_results(tn_frame *frame);
void tn_release_scratch(tn_frame *frame);
void tn_release_temporaries(tn_frame *frame);

// Along `flexible_dim`, a supplied output may be longer than the result.
tenon_status tn_check_fit(const char *name, const tenon_tensor *supplied,
                          const tenon_tensor *result, int flexible_dim);

#endif  // TENON_RUNTIME_DISPATCH_FRAME_H_

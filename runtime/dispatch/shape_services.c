// What a shape function may ask of the runtime.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

tenon_status tenon_call_declare_output(tenon_call *call, int index, tenon_dtype dtype, int rank,
                                       const int64_t *shape) {
  TENON_REQUIRE(index >= 0 && index < call->output_count, "the call has no output %d", index);
  tn_frame *frame = tn_frame_of(call);
  tn_slot *slot = &frame->outputs[index];
  TENON_REQUIRE(rank >= 0 && rank <= TENON_MAX_RANK && (shape || rank == 0),
                "output %s has rank %d, but must have 0 to %d and a shape", tn_name_of(slot).text,
                rank, TENON_MAX_RANK);
  tenon_tensor *output = &slot->own;
  *output = (tenon_tensor){.dtype = dtype, .rank = rank};
  int unknown = -1;
  for (int i = 0; i < rank; i++) {
    if (shape[i] == TENON_DATA_DEPENDENT && unknown < 0) unknown = i;
    output->shape[i] = i == unknown ? 0 : shape[i];
  }
  size_t bytes;
  const tenon_status status = tn_dense_bytes(dtype, rank, output->shape, &bytes);
  if (status != TENON_OK) return tn_in_context(tn_name_of(slot).text, status);
  if (unknown >= 0) {
    output->shape[unknown] = TENON_DATA_DEPENDENT;
    frame->length_unknown = true;
  }
  slot->is_used = true;
  return TENON_OK;
}

tenon_status tenon_call_declare_workspace(tenon_call *call, int64_t count, size_t size) {
  const int64_t shape[] = {count, (int64_t)size};
  return tn_in_context("workspace",
                       tn_dense_bytes(TENON_UINT8, 2, shape, &tn_frame_of(call)->workspace_bytes));
}

// Or NULL, if it is absent.
static tn_slot *input_at(const tenon_call *call, int index) {
  const bool is_present = index >= 0 && index < call->input_count && call->inputs[index];
  return is_present ? &((const tn_frame *)call)->inputs[index] : NULL;
}

void tenon_call_set_input_layout(tenon_call *call, int index, tenon_layout layout) {
  tn_slot *input = input_at(call, index);
  if (input) input->layout = layout;
}

void tenon_call_set_output_layout(tenon_call *call, int index, tenon_layout layout) {
  if (index >= 0 && index < call->output_count) tn_frame_of(call)->outputs[index].layout = layout;
}

void tenon_call_will_write(tenon_call *call, int index) {
  tn_slot *input = input_at(call, index);
  if (input) input->is_written = true;
}

void tenon_call_forbid_capture(tenon_call *call) { tn_frame_of(call)->forbids_capture = true; }

tenon_status tenon_call_require_dtype(const tenon_call *call, int index, tenon_dtype dtype) {
  const tn_slot *input = input_at(call, index);
  TENON_REQUIRE(!input || input->given->dtype == dtype, "%s has dtype %s, but must be %s",
                tn_name_of(input).text, tenon_dtype_name(input->given->dtype),
                tenon_dtype_name(dtype));
  return TENON_OK;
}

tenon_status tenon_call_require_shape(const tenon_call *call, int index, int rank,
                                      const int64_t *shape) {
  const tn_slot *slot = input_at(call, index);
  if (!slot) return TENON_OK;
  const tenon_tensor *input = slot->given;
  bool same = input->rank == rank;
  for (int i = 0; same && i < rank; i++) same = input->shape[i] == shape[i];
  TENON_REQUIRE(same, "%s has shape %s, but must have %s", tn_name_of(slot).text,
                tenon_format_shape(input->rank, input->shape).text,
                tenon_format_shape(rank, shape).text);
  return TENON_OK;
}

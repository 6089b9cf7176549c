// What a shape function may ask of the runtime.
#include "runtime/dispatch/frame.h"
#include "runtime/tensor/geometry.h"

tenon_status tenon_call_declare_output(tenon_call *call, int index, tenon_dtype dtype, int rank,
                                       const int64_t *shape) {
  TENON_REQUIRE(index >= 0 && index < TENON_MAX_OUTPUTS && call->op->outputs[index].name,
                "the schema has no output %d", index);
  const char *name = call->op->outputs[index].name;
  TENON_REQUIRE(rank >= 0 && rank <= TENON_MAX_RANK && (shape || rank == 0),
                "output %s has rank %d, but must have 0 to %d and a shape", name, rank,
                TENON_MAX_RANK);
  tn_frame *frame = tn_frame_of(call);
  tenon_tensor *output = &frame->outputs[index];
  *output = (tenon_tensor){.dtype = dtype, .rank = rank};
  int unknown = -1;
  for (int i = 0; i < rank; i++) {
    if (shape[i] == TENON_DATA_DEPENDENT && unknown < 0) unknown = i;
    output->shape[i] = i == unknown ? 0 : shape[i];
  }
  size_t bytes;
  TENON_TRY(tn_in_context(name, tn_dense_bytes(dtype, rank, output->shape, &bytes)));
  if (unknown >= 0) {
    output->shape[unknown] = TENON_DATA_DEPENDENT;
    frame->length_unknown = true;
  }
  frame->declared_outputs |= 1U << index;
  return TENON_OK;
}

static void set_bit(uint32_t *mask, int index, bool value) {
  if (index < 0 || index >= 32) return;
  *mask = (*mask & ~(1U << index)) | (uint32_t)value << index;
}

void tenon_call_set_input_layout(tenon_call *call, int index, tenon_layout layout) {
  set_bit(&tn_frame_of(call)->channels_last_inputs, index, layout == TENON_LAYOUT_CHANNELS_LAST);
}

void tenon_call_set_output_layout(tenon_call *call, int index, tenon_layout layout) {
  set_bit(&tn_frame_of(call)->channels_last_outputs, index, layout == TENON_LAYOUT_CHANNELS_LAST);
}

static const tenon_tensor *input_at(const tenon_call *call, int index) {
  return index >= 0 && index < TENON_MAX_INPUTS ? call->inputs[index] : NULL;
}

void tenon_call_will_write(tenon_call *call, int index) {
  set_bit(&tn_frame_of(call)->written_inputs, index, input_at(call, index) != NULL);
}

void tenon_call_forbid_capture(tenon_call *call) { tn_frame_of(call)->forbids_capture = true; }

tenon_status tenon_call_require_dtype(const tenon_call *call, int index, tenon_dtype dtype) {
  const tenon_tensor *input = input_at(call, index);
  TENON_REQUIRE(!input || input->dtype == dtype, "%s has dtype %s, but must be %s",
                call->op->inputs[index].name, tenon_dtype_name(input->dtype),
                tenon_dtype_name(dtype));
  return TENON_OK;
}

tenon_status tenon_call_require_shape(const tenon_call *call, int index, int rank,
                                      const int64_t *shape) {
  const tenon_tensor *input = input_at(call, index);
  if (!input) return TENON_OK;
  bool same = input->rank == rank;
  for (int i = 0; same && i < rank; i++) same = input->shape[i] == shape[i];
  TENON_REQUIRE(same, "%s has shape %s, but must have %s", call->op->inputs[index].name,
                tenon_format_shape(input->rank, input->shape).text,
                tenon_format_shape(rank, shape).text);
  return TENON_OK;
}

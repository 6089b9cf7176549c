#include "runtime/request/step.h"

#include <stdio.h>

// A transfer inside an op is all that op does, and would only repeat it in a trace.
static bool is_profiled(const tenon_request *request, const tn_step *step) {
  return request->recorder && (request->step_depth == 0 || step->op || !step->outputs);
}

void tn_step_begin(tenon_request *request, tn_step *step) {
  if (is_profiled(request, step)) request->runtime->wiring.profiler->enter(request->recorder, step);
  if (request->capture && request->step_depth == 0)
    request->capture_hooks->begin_step(request->capture, step);
  request->step_depth++;
}

tenon_status tn_step_end(tenon_request *request, tn_step *step, tenon_status status) {
  tn_saved_message message;
  if (status != TENON_OK) tn_save_message(&message);
  request->step_depth--;
  if (is_profiled(request, step)) {
    request->runtime->wiring.profiler->leave(request->recorder, step, status);
  }
  if (request->capture && request->step_depth == 0 && status == TENON_OK) {
    request->capture_hooks->end_step(request->capture, step);
  }
  if (status != TENON_OK) tn_restore_message(&message);
  return status;
}

static void append_tensors(tn_step_shapes *shapes, const char *lead,
                           const tenon_tensor *const *tensors, int count) {
  for (int i = 0; i < count; i++) {
    const tenon_tensor *tensor = tensors[i];
    // A refused call is described too.
    if (!tensor || !tensor->storage || (unsigned)tensor->rank > TENON_MAX_RANK) continue;
    const size_t used = strlen(shapes->text);
    snprintf(shapes->text + used, sizeof shapes->text - used, "%s%s%s", used ? lead : "",
             tenon_dtype_name(tensor->dtype), tenon_format_shape(tensor->rank, tensor->shape).text);
    lead = ", ";
  }
}

tn_step_shapes tn_describe_step(const tn_step *step) {
  tn_step_shapes shapes = {""};
  append_tensors(&shapes, ", ", step->inputs, step->input_count);
  append_tensors(&shapes, " -> ", (const tenon_tensor *const *)step->outputs, step->output_count);
  return shapes;
}

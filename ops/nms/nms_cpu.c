#include "ops/nms/nms.h"

static void suppress(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  const tenon_nms_options *options = call->options;
  const int64_t count = tn_size_from_end(call->inputs[1], 0);
  const float *boxes = call->inputs[0]->data;
  const uint8_t *candidates = call->inputs[1]->data;
  bool *kept = call->outputs[0]->data;
  for (int64_t first = begin * count; first < end * count; first += count) {
    for (int64_t i = first; i < first + count; i++) kept[i] = candidates[i];
    for (int64_t i = first, taken = 0; i < first + count; i++) {
      kept[i] = kept[i] && taken++ < options->limit && !tenon_call_should_stop(call);
      for (int64_t j = i + 1; kept[i] && j < first + count; j++)
        kept[j] =
            kept[j] && !tn_overlap(&boxes[4 * i], &boxes[4 * j], (float)options->iou_threshold);
    }
  }
}

tenon_status tn_nms_cpu(tenon_call *call) {
  const int64_t total = tenon_tensor_count(call->inputs[1]),
                count = tn_size_from_end(call->inputs[1], 0);
  if (total) tenon_call_parallel_for(call, total / count, 1024 / count + 1, suppress, call);
  return TENON_OK;
}

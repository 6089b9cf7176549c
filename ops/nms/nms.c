#include "ops/nms/nms.h"

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *boxes = call->inputs[0];
  TENON_TRY(tenon_call_require_dtype(call, 0, TENON_FLOAT32));
  TENON_TRY(tenon_call_require_dtype(call, 1, TENON_BOOL));
  TENON_REQUIRE(boxes->rank >= 2 && tn_size_from_end(boxes, 0) == 4,
                "boxes has shape %s, but must be [..., N, 4]", TN_SHAPE_OF(boxes));
  TENON_TRY(tenon_call_require_shape(call, 1, boxes->rank - 1, boxes->shape));
  return tenon_call_declare_output(call, 0, TENON_BOOL, boxes->rank - 1, boxes->shape);
}

const tenon_op tn_nms_op = {
    .struct_size = sizeof(tenon_op),
    .name = "nms",
    .summary = "Keeps the boxes that overlap no better one.",
    .inputs = {{"boxes", 0}, {"candidates", 0}},
    .outputs = {{"kept", 0}},
    .attributes = {TENON_ATTRIBUTE(tenon_nms_options, iou_threshold, TENON_ATTR_FLOAT),
                   TENON_ATTRIBUTE(tenon_nms_options, limit, TENON_ATTR_INT)},
    .default_options = &(const tenon_nms_options)TENON_NMS_DEFAULTS,
    .shape = shape,
    .cpu = tn_nms_cpu,
    .cuda = TN_CUDA_KERNEL(tn_nms_cuda),
};

tenon_status tenon_nms(tenon_request *request, const tenon_tensor *boxes,
                       const tenon_tensor *candidates, const tenon_nms_options *options,
                       tenon_tensor *kept) {
  return tenon_op_call(request, &tn_nms_op, (const tenon_tensor *[]){boxes, candidates}, 2, options,
                       &kept, 1);
}

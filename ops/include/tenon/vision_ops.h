// Resizing pictures and choosing among boxes, with ONNX's meaning. The rules of tenon/ops.h hold,
// and docs/model-ops.md gives each op's contract.
#ifndef TENON_VISION_OPS_H_
#define TENON_VISION_OPS_H_

#include "tenon/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tenon_resize_mode {
  TENON_RESIZE_NEAREST = 0,
  TENON_RESIZE_LINEAR = 1,
  TENON_RESIZE_CUBIC = 2,
} tenon_resize_mode;

// How a position in the result maps to one in the input.
typedef enum tenon_coordinates {
  TENON_HALF_PIXEL = 0,
  TENON_HALF_PIXEL_SYMMETRIC = 1,
  TENON_PYTORCH_HALF_PIXEL = 2,
  TENON_ALIGN_CORNERS = 3,
  TENON_ASYMMETRIC = 4,
  TENON_CROP_AND_RESIZE = 5,
} tenon_coordinates;

typedef enum tenon_rounding {
  TENON_ROUND_PREFER_FLOOR = 0,
  TENON_ROUND_PREFER_CEIL = 1,
  TENON_ROUND_FLOOR = 2,
  TENON_ROUND_CEIL = 3,
} tenon_rounding;

// The last two scale every dimension alike, to fit within the sizes or to cover them.
typedef enum tenon_aspect {
  TENON_ASPECT_STRETCH = 0,
  TENON_ASPECT_NOT_LARGER = 1,
  TENON_ASPECT_NOT_SMALLER = 2,
} tenon_aspect;

typedef struct tenon_resize_options {
  size_t struct_size;
  double cubic_a;
  tenon_int_list sizes;  // Either this or `scales` has an item for each of `dims`.
  tenon_float_list scales;
  tenon_int_list dims;   // Empty means all.
  tenon_float_list roi;  // For TENON_CROP_AND_RESIZE: the starts and then the ends, from 0 to 1.
  double extrapolation;  // What that gives outside the input.
  tenon_resize_mode mode;
  tenon_coordinates coordinates;
  tenon_rounding rounding;  // For TENON_RESIZE_NEAREST.
  tenon_aspect aspect;
  bool exclude_outside;  // Taps beyond the edge weigh nothing, instead of repeating it.
  bool antialias;        // The filter widens as a dimension shrinks.
} tenon_resize_options;

#define TENON_RESIZE_DEFAULTS    \
  {sizeof(tenon_resize_options), \
   -0.75,                        \
   {NULL, 0},                    \
   {NULL, 0},                    \
   {NULL, 0},                    \
   {NULL, 0},                    \
   0,                            \
   TENON_RESIZE_NEAREST,         \
   TENON_HALF_PIXEL,             \
   TENON_ROUND_PREFER_FLOOR,     \
   TENON_ASPECT_STRETCH,         \
   false,                        \
   false}

TENON_MUST_USE tenon_status tenon_resize(tenon_request *request, const tenon_tensor *x,
                                         const tenon_resize_options *options, tenon_tensor *y);

typedef struct tenon_nms_options {
  size_t struct_size;
  double iou_threshold;
  int64_t limit;  // The most boxes to keep of each list.
} tenon_nms_options;

#define TENON_NMS_DEFAULTS {sizeof(tenon_nms_options), 0.5, INT64_MAX}

// Non-maximum suppression. The float32 `boxes` [..., N, 4] hold two opposite corners each, and the
// best box of each list is first. `kept` [..., N] says which of the bool `candidates` [..., N]
// overlap no earlier kept box by more than the threshold.
TENON_MUST_USE tenon_status tenon_nms(tenon_request *request, const tenon_tensor *boxes,
                                      const tenon_tensor *candidates,
                                      const tenon_nms_options *options, tenon_tensor *kept);

#ifdef __cplusplus
}
#endif

#endif  // TENON_VISION_OPS_H_

// The built-in ops as typed functions. docs/ops.md gives each one's contract.
//
// Each is tenon_op_call on the op of that name, and its rules hold: an optional input may be NULL,
// NULL options mean the defaults, and an unset output is allocated while a set one is written.
// Start an options struct from its TENON_..._DEFAULTS.
#ifndef TENON_OPS_H_
#define TENON_OPS_H_

#include "tenon/op_families.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- sgemm ----

typedef enum tenon_precision {
  TENON_PRECISION_FP32 = 0,  // SGEMM's accuracy, by the fastest method.
  TENON_PRECISION_IEEE = 1,  // Plain SGEMM.
  TENON_PRECISION_TF32 = 2,  // The GPU may round the inputs to 11 bits.
} tenon_precision;

typedef struct tenon_sgemm_options {
  size_t struct_size;
  double alpha, beta;
  bool trans_a, trans_b;
  tenon_precision precision;
} tenon_sgemm_options;

#define TENON_SGEMM_DEFAULTS {sizeof(tenon_sgemm_options), 1, 1, false, false, TENON_PRECISION_FP32}

// out = alpha * a * b + beta * c, in float32. Batch dimensions and the optional c broadcast.
TENON_MUST_USE tenon_status tenon_sgemm(tenon_request *request, const tenon_tensor *a,
                                        const tenon_tensor *b, const tenon_tensor *c,
                                        const tenon_sgemm_options *options, tenon_tensor *out);

// ---- ctc_loss ----

typedef enum tenon_reduction {
  TENON_REDUCTION_MEAN = 0,
  TENON_REDUCTION_SUM = 1,
  TENON_REDUCTION_NONE = 2,
} tenon_reduction;

typedef struct tenon_ctc_loss_options {
  size_t struct_size;
  int64_t blank;
  tenon_reduction reduction;
  bool zero_infinity;
} tenon_ctc_loss_options;

#define TENON_CTC_LOSS_DEFAULTS {sizeof(tenon_ctc_loss_options), 0, TENON_REDUCTION_MEAN, false}

// log_probs is [T, N, C]. The targets and lengths may be on the host.
TENON_MUST_USE tenon_status tenon_ctc_loss(tenon_request *request, const tenon_tensor *log_probs,
                                           const tenon_tensor *targets,
                                           const tenon_tensor *input_lengths,
                                           const tenon_tensor *target_lengths,
                                           const tenon_ctc_loss_options *options,
                                           tenon_tensor *loss);

// As in PyTorch, `grad` is the gradient for the logits under log_softmax. grad_loss is optional.
TENON_MUST_USE tenon_status tenon_ctc_loss_backward(
    tenon_request *request, const tenon_tensor *log_probs, const tenon_tensor *targets,
    const tenon_tensor *input_lengths, const tenon_tensor *target_lengths,
    const tenon_tensor *grad_loss, const tenon_ctc_loss_options *options, tenon_tensor *loss,
    tenon_tensor *grad);

// ---- unique ----

#define TENON_FLATTEN INT64_MIN

typedef struct tenon_unique_options {
  size_t struct_size;
  int64_t dim;  // Or TENON_FLATTEN.
  bool consecutive;
  bool return_inverse, return_counts;
} tenon_unique_options;

#define TENON_UNIQUE_DEFAULTS {sizeof(tenon_unique_options), TENON_FLATTEN, false, false, false}

// Passing `inverse` or `counts` asks for it. This is the one op that waits for the stream.
TENON_MUST_USE tenon_status tenon_unique(tenon_request *request, const tenon_tensor *x,
                                         const tenon_unique_options *options, tenon_tensor *values,
                                         tenon_tensor *inverse, tenon_tensor *counts);

// ---- batch_norm ----

typedef struct tenon_batch_norm_options {
  size_t struct_size;
  double eps, momentum;
  bool training;
} tenon_batch_norm_options;

#define TENON_BATCH_NORM_DEFAULTS {sizeof(tenon_batch_norm_options), 1e-5, 0.1, false}

// weight and bias are optional. In training, so are the running statistics, which are updated in
// place, and `mean` and `invstd` receive the batch's unless they are NULL.
TENON_MUST_USE tenon_status tenon_batch_norm(tenon_request *request, const tenon_tensor *x,
                                             const tenon_tensor *weight, const tenon_tensor *bias,
                                             const tenon_tensor *running_mean,
                                             const tenon_tensor *running_var,
                                             const tenon_batch_norm_options *options,
                                             tenon_tensor *y, tenon_tensor *mean,
                                             tenon_tensor *invstd);

typedef struct tenon_batch_norm_backward_options {
  size_t struct_size;
  bool training;
} tenon_batch_norm_backward_options;

#define TENON_BATCH_NORM_BACKWARD_DEFAULTS {sizeof(tenon_batch_norm_backward_options), true}

// `mean` and `invstd` are those that the forward pass normalised with. weight is optional.
TENON_MUST_USE tenon_status tenon_batch_norm_backward(
    tenon_request *request, const tenon_tensor *grad_y, const tenon_tensor *x,
    const tenon_tensor *weight, const tenon_tensor *mean, const tenon_tensor *invstd,
    const tenon_batch_norm_backward_options *options, tenon_tensor *grad_x,
    tenon_tensor *grad_weight, tenon_tensor *grad_bias);

// ---- unfold and fold. Each pair is height, then width. ----

typedef struct tenon_unfold_options {
  size_t struct_size;
  int64_t kernel[2];  // Required.
  int64_t stride[2], padding[2], dilation[2];
} tenon_unfold_options;

#define TENON_UNFOLD_DEFAULTS {sizeof(tenon_unfold_options), {0, 0}, {1, 1}, {0, 0}, {1, 1}}

// [N, C, H, W] to [N, C * kernel area, windows]. N may be absent.
TENON_MUST_USE tenon_status tenon_unfold(tenon_request *request, const tenon_tensor *x,
                                         const tenon_unfold_options *options,
                                         tenon_tensor *columns);

typedef struct tenon_fold_options {
  size_t struct_size;
  int64_t output_size[2], kernel[2];  // Required.
  int64_t stride[2], padding[2], dilation[2];
} tenon_fold_options;

#define TENON_FOLD_DEFAULTS {sizeof(tenon_fold_options), {-1, -1}, {0, 0}, {1, 1}, {0, 0}, {1, 1}}

// The reverse of unfold, adding where windows overlap.
TENON_MUST_USE tenon_status tenon_fold(tenon_request *request, const tenon_tensor *columns,
                                       const tenon_fold_options *options, tenon_tensor *image);

// ---- Copies ----

// Copies between any strides, types and ends (the host, or the request's device), broadcasting
// `from` to the shape of `to`. An unset `to` becomes a contiguous copy on the request's device.
// tenon_tensor_transfer says when a copy to or from the host is finished.
TENON_MUST_USE tenon_status tenon_copy(tenon_request *request, const tenon_tensor *from,
                                       tenon_tensor *to);

// `x` as a contiguous tensor of `dtype` on the request's device.
TENON_MUST_USE tenon_status tenon_cast(tenon_request *request, const tenon_tensor *x,
                                       tenon_dtype dtype, tenon_tensor *out);

// These two overwrite `*out`, which may be `x` itself.

// Makes `*out` contiguous and on the request's device: a new reference if `x` is, else a copy.
TENON_MUST_USE tenon_status tenon_contiguous(tenon_request *request, const tenon_tensor *x,
                                             tenon_tensor *out);

// Makes `*out` a contiguous host copy, to be read after tenon_request_wait.
TENON_MUST_USE tenon_status tenon_to_host(tenon_request *request, const tenon_tensor *x,
                                          tenon_tensor *out);

// ---- Plain float32 ops. A negative dim counts from the end. ----

TENON_MUST_USE tenon_status tenon_log_softmax(tenon_request *request, const tenon_tensor *x,
                                              int64_t dim, tenon_tensor *y);

// The int64 index of the first maximum along `dim`, which is dropped. NaN counts as greatest.
TENON_MUST_USE tenon_status tenon_argmax(tenon_request *request, const tenon_tensor *x, int64_t dim,
                                         tenon_tensor *indices);

typedef struct tenon_conv2d_options {
  size_t struct_size;
  int64_t stride[2], padding[2], dilation[2];
  tenon_precision precision;
  bool relu;
} tenon_conv2d_options;

#define TENON_CONV2D_DEFAULTS \
  {sizeof(tenon_conv2d_options), {1, 1}, {0, 0}, {1, 1}, TENON_PRECISION_FP32, false}

// Convolves x [N, C, H, W] with weight [K, C, height, width], adds the optional bias [K] and
// residual, which has the result's shape, and then applies relu if asked.
TENON_MUST_USE tenon_status tenon_conv2d(tenon_request *request, const tenon_tensor *x,
                                         const tenon_tensor *weight, const tenon_tensor *bias,
                                         const tenon_tensor *residual,
                                         const tenon_conv2d_options *options, tenon_tensor *y);

typedef struct tenon_pool2d_options {
  size_t struct_size;
  int64_t kernel[2];  // Required.
  int64_t stride[2];  // 0 means the kernel's size.
  int64_t padding[2];
} tenon_pool2d_options;

#define TENON_POOL2D_DEFAULTS {sizeof(tenon_pool2d_options), {0, 0}, {0, 0}, {0, 0}}

// x is [N, C, H, W] or [C, H, W]. The average counts padding as zeros.
TENON_MUST_USE tenon_status tenon_max_pool2d(tenon_request *request, const tenon_tensor *x,
                                             const tenon_pool2d_options *options, tenon_tensor *y);
TENON_MUST_USE tenon_status tenon_avg_pool2d(tenon_request *request, const tenon_tensor *x,
                                             const tenon_pool2d_options *options, tenon_tensor *y);

#ifdef __cplusplus
}
#endif

#endif  // TENON_OPS_H_

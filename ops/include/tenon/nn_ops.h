// The layers of neural networks. The rules of tenon/ops.h hold, and docs/model-ops.md gives each
// op's contract.
#ifndef TENON_NN_OPS_H_
#define TENON_NN_OPS_H_

#include "tenon/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- matmul ----

typedef struct tenon_matmul_options {
  size_t struct_size;
  double alpha;
  tenon_precision precision;
} tenon_matmul_options;

#define TENON_MATMUL_DEFAULTS {sizeof(tenon_matmul_options), 1, TENON_PRECISION_FP32}

// out = alpha * a * b + bias, in any one type. Either operand may be a vector. Batch dimensions and
// the optional bias broadcast.
TENON_MUST_USE tenon_status tenon_matmul(tenon_request *request, const tenon_tensor *a,
                                         const tenon_tensor *b, const tenon_tensor *bias,
                                         const tenon_matmul_options *options, tenon_tensor *out);

// ---- conv, max_pool and col2im, in one to three spatial dimensions ----

typedef enum tenon_auto_pad {
  TENON_AUTO_PAD_NONE = 0,
  // These pad so that there is a window for each stride, with any odd pixel last or first.
  TENON_AUTO_PAD_SAME_UPPER = 1,
  TENON_AUTO_PAD_SAME_LOWER = 2,
} tenon_auto_pad;

// A list has an item for each spatial dimension. An empty one means 1, or for padding 0.
typedef struct tenon_window {
  tenon_int_list stride, dilation;
  tenon_int_list padding;  // Or twice as many: those before each dimension, then those after.
  tenon_auto_pad auto_pad;
} tenon_window;

#define TENON_WINDOW_DEFAULTS {{NULL, 0}, {NULL, 0}, {NULL, 0}, TENON_AUTO_PAD_NONE}

typedef struct tenon_conv_options {
  size_t struct_size;
  tenon_window window;
  int64_t groups;
  tenon_precision precision;
  bool relu;
} tenon_conv_options;

#define TENON_CONV_DEFAULTS \
  {sizeof(tenon_conv_options), TENON_WINDOW_DEFAULTS, 1, TENON_PRECISION_FP32, false}

// Convolves x [N, C, ...] with weight [K, C / groups, ...], adds the optional bias [K] and
// residual, which has the result's shape, and then applies relu if asked.
TENON_MUST_USE tenon_status tenon_conv(tenon_request *request, const tenon_tensor *x,
                                       const tenon_tensor *weight, const tenon_tensor *bias,
                                       const tenon_tensor *residual,
                                       const tenon_conv_options *options, tenon_tensor *y);

typedef struct tenon_max_pool_options {
  size_t struct_size;
  tenon_window window;
  tenon_int_list kernel;  // Required.
  bool ceil_mode;         // Keeps a last window that runs past the padding.
  bool return_indices;
  bool column_major;  // The indices count each plane's pixels with the first dimension fastest.
} tenon_max_pool_options;

#define TENON_MAX_POOL_DEFAULTS \
  {sizeof(tenon_max_pool_options), TENON_WINDOW_DEFAULTS, {NULL, 0}, false, false, false}

// `indices` says where in the flattened x [N, C, ...] each maximum is.
TENON_MUST_USE tenon_status tenon_max_pool(tenon_request *request, const tenon_tensor *x,
                                           const tenon_max_pool_options *options, tenon_tensor *y,
                                           tenon_tensor *indices);

typedef struct tenon_col2im_options {
  size_t struct_size;
  tenon_window window;
  tenon_int_list kernel, output_size;  // Required.
} tenon_col2im_options;

#define TENON_COL2IM_DEFAULTS \
  {sizeof(tenon_col2im_options), TENON_WINDOW_DEFAULTS, {NULL, 0}, {NULL, 0}}

// tenon_fold in any of these dimensions, and with uneven padding.
TENON_MUST_USE tenon_status tenon_col2im(tenon_request *request, const tenon_tensor *columns,
                                         const tenon_col2im_options *options, tenon_tensor *image);

// ---- softmax, layer_norm and attention ----

typedef struct tenon_softmax_options {
  size_t struct_size;
  int64_t dim;
  bool nan_to_zero;  // For rows that are all -inf, say.
} tenon_softmax_options;

#define TENON_SOFTMAX_DEFAULTS {sizeof(tenon_softmax_options), -1, false}

TENON_MUST_USE tenon_status tenon_softmax(tenon_request *request, const tenon_tensor *x,
                                          const tenon_softmax_options *options, tenon_tensor *y);

typedef struct tenon_layer_norm_options {
  size_t struct_size;
  int64_t dim;  // This one and all after it are normalised together.
  double eps;
  bool return_statistics;
} tenon_layer_norm_options;

#define TENON_LAYER_NORM_DEFAULTS {sizeof(tenon_layer_norm_options), -1, 1e-5, false}

// y = (x - mean) * invstd * weight + bias. The last two are optional, and broadcast with x.
TENON_MUST_USE tenon_status tenon_layer_norm(tenon_request *request, const tenon_tensor *x,
                                             const tenon_tensor *weight, const tenon_tensor *bias,
                                             const tenon_layer_norm_options *options,
                                             tenon_tensor *y, tenon_tensor *mean,
                                             tenon_tensor *invstd);

typedef struct tenon_attention_options {
  size_t struct_size;
  double scale;      // 0 means 1 / sqrt(D).
  bool nan_to_zero;  // As for softmax.
} tenon_attention_options;

#define TENON_ATTENTION_DEFAULTS {sizeof(tenon_attention_options), 0, false}

// out = softmax(scale * q * k' + mask) * v, for q [..., L, D], k [..., S, D] and v [..., S, E].
// Batch dimensions and the optional mask broadcast.
TENON_MUST_USE tenon_status tenon_attention(tenon_request *request, const tenon_tensor *q,
                                            const tenon_tensor *k, const tenon_tensor *v,
                                            const tenon_tensor *mask,
                                            const tenon_attention_options *options,
                                            tenon_tensor *out);

#ifdef __cplusplus
}
#endif

#endif  // TENON_NN_OPS_H_

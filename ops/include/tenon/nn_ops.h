// The layers of neural networks. The rules of tenon/ops.h hold, and docs/model-ops.md gives each
// op's contract.
#ifndef TENON_NN_OPS_H_
#define TENON_NN_OPS_H_

#include "tenon/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- pointwise ----

enum { TENON_LONGEST_PROGRAM = 24, TENON_DEEPEST_STACK = 3 };

typedef struct tenon_pointwise_options {
  size_t struct_size;
  // Words in postfix order. a, b and c push an input, and k the next constant. The others are
  // binary and fusible unary ops. So "a b mul k add gelu" is gelu(a * b + constants[0]).
  const char *program;
  tenon_float_list constants;
  tenon_dtype dtype;  // Of the result. By default, that of a.
  bool check_range;   // A float16 input or result that is infinite is an error.
} tenon_pointwise_options;

#define TENON_POINTWISE_DEFAULTS \
  {sizeof(tenon_pointwise_options), "a", {NULL, 0}, (tenon_dtype)0, false}

// Runs a program on each element, in float32. The inputs broadcast, and each is float16, bfloat16
// or float32. b and c are optional.
TENON_MUST_USE tenon_status tenon_pointwise(tenon_request *request, const tenon_tensor *a,
                                            const tenon_tensor *b, const tenon_tensor *c,
                                            const tenon_pointwise_options *options,
                                            tenon_tensor *out);

// ---- matmul ----

typedef enum tenon_activation {
  TENON_ACTIVATION_NONE = 0,
  TENON_ACTIVATION_RELU = 1,
  TENON_ACTIVATION_GELU = 2,
  TENON_ACTIVATION_GELU_TANH = 3,
  TENON_ACTIVATION_RELU6 = 4,
} tenon_activation;

// What matmul and conv do once they have added the bias and the residual.
typedef struct tenon_epilogue {
  tenon_activation activation;
  bool check_range;  // As for pointwise.
} tenon_epilogue;

#define TENON_EPILOGUE_DEFAULTS {TENON_ACTIVATION_NONE, false}

typedef struct tenon_matmul_options {
  size_t struct_size;
  double alpha;
  tenon_precision precision;
  bool trans_b;
  tenon_epilogue epilogue;
} tenon_matmul_options;

#define TENON_MATMUL_DEFAULTS \
  {sizeof(tenon_matmul_options), 1, TENON_PRECISION_FP32, false, TENON_EPILOGUE_DEFAULTS}

// out = activation(alpha * a * b + bias + residual), in any one type. Either operand may be a
// vector. Batch dimensions broadcast, as do the optional bias and residual. It is fastest when b
// and bias are constants of tenon_op_prepare.
TENON_MUST_USE tenon_status tenon_matmul(tenon_request *request, const tenon_tensor *a,
                                         const tenon_tensor *b, const tenon_tensor *bias,
                                         const tenon_tensor *residual,
                                         const tenon_matmul_options *options, tenon_tensor *out);

// ---- conv, pooling and col2im, in one to three spatial dimensions ----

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
  tenon_epilogue epilogue;
  bool free_layout;  // Allows a channels-last result, which the fastest methods need.
} tenon_conv_options;

#define TENON_CONV_DEFAULTS                                \
  {sizeof(tenon_conv_options), TENON_WINDOW_DEFAULTS,   1, \
   TENON_PRECISION_FP32,       TENON_EPILOGUE_DEFAULTS, false}

// Convolves x [N, C, ...] with weight [K, C / groups, ...], adds the optional bias [K] and
// residual, which broadcasts, and applies the activation. It is fastest with a free layout, and
// with weight and bias as constants of tenon_op_prepare.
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

typedef struct tenon_avg_pool_options {
  size_t struct_size;
  tenon_window window;
  tenon_int_list kernel;  // Required.
  bool ceil_mode;
  bool count_include_pad;    // Padding counts as zeros. What ceil_mode adds to it never does.
  int64_t divisor_override;  // Unless it is 0, it divides each window's sum.
} tenon_avg_pool_options;

#define TENON_AVG_POOL_DEFAULTS \
  {sizeof(tenon_avg_pool_options), TENON_WINDOW_DEFAULTS, {NULL, 0}, false, true, 0}

TENON_MUST_USE tenon_status tenon_avg_pool(tenon_request *request, const tenon_tensor *x,
                                           const tenon_avg_pool_options *options, tenon_tensor *y);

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
  tenon_dtype dtype;  // Of y. By default, that of x.
  bool check_range;   // As for pointwise.
} tenon_layer_norm_options;

#define TENON_LAYER_NORM_DEFAULTS \
  {sizeof(tenon_layer_norm_options), -1, 1e-5, false, (tenon_dtype)0, false}

// With s = x + residual, y = (s - mean) * invstd * weight + bias. All inputs but x are optional,
// and broadcast with it. Float16, bfloat16 and float32 may be mixed.
TENON_MUST_USE tenon_status tenon_layer_norm(tenon_request *request, const tenon_tensor *x,
                                             const tenon_tensor *weight, const tenon_tensor *bias,
                                             const tenon_tensor *residual,
                                             const tenon_layer_norm_options *options,
                                             tenon_tensor *y, tenon_tensor *mean,
                                             tenon_tensor *invstd);

typedef struct tenon_attention_options {
  size_t struct_size;
  double scale;      // 0 means 1 / sqrt(D).
  bool nan_to_zero;  // As for softmax.
  bool is_causal;    // Query i sees keys 0 to i alone.
} tenon_attention_options;

#define TENON_ATTENTION_DEFAULTS {sizeof(tenon_attention_options), 0, false, false}

// out = softmax(scale * q * k' + mask) * v, for q [..., L, D], k [..., S, D] and v [..., S, E].
// Batch dimensions and the optional mask broadcast. The last batch dimension holds the heads, and
// each of k's and v's may serve a group of q's. The mask may be float32 beside halves.
TENON_MUST_USE tenon_status tenon_attention(tenon_request *request, const tenon_tensor *q,
                                            const tenon_tensor *k, const tenon_tensor *v,
                                            const tenon_tensor *mask,
                                            const tenon_attention_options *options,
                                            tenon_tensor *out);

// ---- rand_like ----

#define TENON_NO_SEED INT64_MIN

// Uniform numbers from 0 up to 1, with the float type and shape of x. A seed gives the same ones on
// every call and device, and TENON_NO_SEED new ones. They are not fit for secrets.
TENON_MUST_USE tenon_status tenon_rand_like(tenon_request *request, const tenon_tensor *x,
                                            int64_t seed, tenon_tensor *y);

#ifdef __cplusplus
}
#endif

#endif  // TENON_NN_OPS_H_

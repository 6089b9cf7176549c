// A convolution in one or two dimensions as an implicit GEMM on channels-last data: Tenon's own on
// the CPU and on Hopper, or else cuDNN's for halves.
//
// A network's first layer has only a few channels. So each pixel is given the channels of all the
// rows under a window, which leaves a window of one row. The GEMM reads that row's pixels as the
// channels of one tap. A 7x7 window on 3 channels thus becomes one tap of 168.
#include <string.h>

#include "ops/conv/conv.h"

// For groups with more channels than this, im2col beats cuDNN, by ten times for wav2vec2's.
enum { DEPTH_ALIGNMENT = 8, MOST_CHANNELS_IN_CUDNN_GROUP = 32 };

// The weight's geometry once any rows are stacked. A 1-D convolution has one row.
typedef struct filter {
  int64_t count, groups, channels, height, width;
  int64_t stacked_rows;  // Or 0.
} filter;

static filter describe_filter(const tenon_call *call) {
  const tenon_conv_options *options = call->options;
  const tenon_tensor *weight = call->inputs[TN_GEMM_WEIGHT];
  const tenon_int_list dilation = options->window.dilation;
  filter f = {weight->shape[0],
              options->groups,
              weight->shape[1],
              weight->rank == 4 ? weight->shape[2] : 1,
              tn_size_from_end(weight, 0),
              0};
  const bool is_on_gpu = tn_is_on_gpu(call);
  const int64_t alignment = is_on_gpu ? DEPTH_ALIGNMENT : weight->dtype == TENON_BFLOAT16 ? 2 : 1;
  if ((is_on_gpu ? f.channels % DEPTH_ALIGNMENT == 0 : f.channels >= DEPTH_ALIGNMENT) ||
      f.groups > 1 || (dilation.count && dilation.items[dilation.count - 1] != 1))
    return f;
  f.stacked_rows = f.height;
  f.channels = tn_ceil_div(f.height * f.channels, alignment) * alignment;
  f.height = 1;
  return f;
}

typedef enum method { IN_PIECES, OWN, CUDNN } method;

static method choose_method(const tenon_call *call) {
  const tenon_conv_options *options = call->options;
  const tenon_tensor *weight = call->inputs[TN_GEMM_WEIGHT], *bias = call->inputs[TN_GEMM_BIAS];
  if (!options->free_layout || options->precision == TENON_PRECISION_IEEE || !weight ||
      weight->rank < 3 || weight->rank > 4 || options->groups < 1 ||
      weight->shape[0] % options->groups || tenon_tensor_count(weight) == 0 ||
      (bias && (bias->dtype != weight->dtype || tenon_tensor_count(bias) != weight->shape[0])))
    return IN_PIECES;
  const filter f = describe_filter(call);
  if (tn_can_pack(call, weight->dtype, f.groups, f.count / f.groups, f.height * f.width,
                  f.channels))
    return OWN;
  return tn_is_half(weight->dtype) &&
                 (f.groups == 1 || f.channels <= MOST_CHANNELS_IN_CUDNN_GROUP) &&
                 tenon_call_has_cudnn(call)
             ? CUDNN
             : IN_PIECES;
}

bool tn_conv_packs(const tenon_call *call) { return choose_method(call) != IN_PIECES; }

// Only the description changes.
static tenon_tensor as_images(const tenon_tensor *x) {
  tenon_tensor images = *x;
  if (x->rank == 4) return images;
  images.rank = 4;
  images.shape[3] = x->shape[2], images.strides[3] = x->strides[2];
  images.shape[2] = 1, images.strides[2] = 0;
  return images;
}

// Makes `*out` a channels-last [N, C, H, W] of x, for windows along `rows` and `columns`.
static tenon_status arrange(tenon_call *call, const tenon_tensor *x, const filter *f,
                            const tn_window_axis *rows, const tn_window_axis *columns,
                            tenon_tensor *out) {
  const tenon_tensor images = as_images(x);
  if (f->stacked_rows) {
    const int64_t width = (columns->windows - 1) * columns->stride + columns->taps;
    TENON_TRY(tn_empty_channels_last(
        call, x->dtype, TENON_DIMS(x->shape[0], f->channels, rows->windows, width), out));
    return TN_HAS_CUDA && tn_is_on_gpu(call)
               ? tn_stack_rows_cuda(call, &images, rows, columns->padding, out)
               : tn_stack_rows_cpu(call, &images, rows, columns->padding, out);
  }
  if (tenon_tensor_has_layout(x, TENON_LAYOUT_CHANNELS_LAST) &&
      (uintptr_t)x->data % TN_VECTOR_BYTES == 0) {
    *out = tenon_tensor_retain(&images);
    return TENON_OK;
  }
  TENON_TRY(tn_empty_channels_last(call, x->dtype, 4, images.shape, out));
  return tenon_copy(call->request, &images, out);
}

static bool are_ones(tenon_int_list list) {
  for (int64_t i = 0; i < list.count; i++) {
    if (list.items[i] != 1) return false;
  }
  return true;
}

tenon_status tn_prepare_conv(tenon_call *call) {
  const method how = choose_method(call);
  if (how == IN_PIECES) return TENON_OK;
  const filter f = describe_filter(call);
  const tn_window_axis rows = {.taps = f.stacked_rows, .dilation = 1, .windows = 1},
                       columns = {.taps = f.width, .windows = 1};
  TENON_SCOPED tenon_tensor weight = {0};
  const tenon_tensor as_given = as_images(call->inputs[TN_GEMM_WEIGHT]);
  if (how == OWN && !f.stacked_rows) {
    weight = tenon_tensor_retain(&as_given);
  } else {
    TENON_TRY(arrange(call, &as_given, &f, &rows, &columns, &weight));
  }
  if (how == CUDNN) return tn_keep_weights(call, &weight);
  const int64_t taps = f.stacked_rows ? 1 : f.height * f.width;
  TENON_TRY(tenon_tensor_permute(&weight, TENON_DIMS(0, 2, 3, 1), &weight));
  TENON_TRY(tenon_tensor_reshape(
      &weight, TENON_DIMS(f.count, taps, f.height * f.width / taps * f.channels), &weight));
  const tenon_window *window = &((const tenon_conv_options *)call->options)->window;
  return tn_pack_weights(
      call, &weight, f.groups,
      f.height == 3 && f.width == 3 && are_ones(window->stride) && are_ones(window->dilation));
}

static tenon_status try_own(tenon_call *call, const filter *f, const tenon_tensor *x,
                            const tn_window_axis *axes, bool *is_done) {
  const tn_conv_plan *plan = call->plan;
  const int64_t pixel = x->shape[1], row = x->shape[3] * pixel;
  tn_pixels pixels = {x->data, x->shape[0], axes[0], axes[1], x->shape[2] * row, row, pixel};
  if (f->stacked_rows) {
    pixels.x_stride *= axes[1].stride;
    pixels.x = (tn_window_axis){axes[1].windows, 1, 1, 0, 1, axes[1].windows};
  }
  const int rank = call->inputs[TN_GEMM_X]->rank;
  if (call->outputs[0]->rank == rank)
    TENON_TRY(tn_try_implicit_gemm(call, &pixels, plan->precision, plan->epilogue, is_done));
  if (*is_done || !tn_has_only_packed(call)) return TENON_OK;
  *is_done = true;
  TENON_SCOPED tenon_tensor product = {0};
  TENON_TRY(tn_empty_channels_last(
      call, x->dtype, rank,
      (int64_t[]){x->shape[0], f->count, axes[rank == 3].windows, axes[1].windows}, &product));
  TENON_TRY(tn_implicit_gemm_cpu(call, &pixels, NULL, (tenon_epilogue){0}, product.data));
  return tn_finish_conv(call, &product);
}

static tenon_status try_cudnn(tenon_call *call, const filter *f, const tenon_tensor *x,
                              const tn_window_axis *axes, bool *is_done) {
  const tenon_tensor *y = call->outputs[0];
  const int64_t sizes[] = {x->shape[0], f->count, axes[0].windows, axes[1].windows};
  TENON_SCOPED tenon_tensor product = {0};
  const tenon_tensor images = as_images(y);
  if (!tn_pads_evenly(&axes[0]) || !tn_pads_evenly(&axes[1]) ||
      memcmp(images.shape, sizes, sizeof sizes) != 0)
    return TENON_OK;
  if (tn_fits_output(call, y->rank, y->shape) && (uintptr_t)y->data % TN_VECTOR_BYTES == 0) {
    product = tenon_tensor_retain(y);
  } else {
    TENON_TRY(tn_empty_channels_last(call, y->dtype, y->rank, y->shape, &product));
  }
  const tenon_tensor result = as_images(&product);
  const tenon_status status = tenon_call_convolve(
      call, &(tenon_convolution){sizeof(tenon_convolution),
                                 x,
                                 &((const tn_packed_weights *)call->state)->source,
                                 &result,
                                 {axes[0].stride, axes[1].stride},
                                 {axes[0].padding, axes[1].padding},
                                 {axes[0].dilation, axes[1].dilation},
                                 f->groups});
  if (status == TENON_UNSUPPORTED) return TENON_OK;
  *is_done = true;
  return status == TENON_OK ? tn_finish_conv(call, &product) : status;
}

tenon_status tn_try_implicit_conv(tenon_call *call, bool *is_done) {
  const tenon_tensor *y = call->outputs[0];
  if (tn_is_on_gpu(call) && (y->rank != call->inputs[TN_GEMM_X]->rank ||
                             tenon_tensor_count(call->inputs[TN_GEMM_X]) == 0))
    return TENON_OK;
  const filter f = describe_filter(call);
  const tn_window_grid *grid = &((const tn_conv_plan *)call->plan)->grid;
  tn_window_axis axes[] = {grid->axes[1], grid->axes[2]};
  TENON_SCOPED tenon_tensor x = {0};
  TENON_TRY(arrange(call, call->inputs[TN_GEMM_X], &f, &axes[0], &axes[1], &x));
  if (f.stacked_rows) {
    axes[0] = (tn_window_axis){x.shape[2], 1, 1, 0, 1, x.shape[2]};
    axes[1].pixels = x.shape[3], axes[1].padding = 0;
  }
  return (((const tn_packed_weights *)call->state)->tiles ? try_own : try_cudnn)(call, &f, &x, axes,
                                                                                 is_done);
}

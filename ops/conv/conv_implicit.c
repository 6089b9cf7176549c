// A convolution in one or two dimensions as an implicit GEMM, whose steps are 64 channels of a tap.
//
// A network's first layer has only a few channels. So the rows that one stride passes over are
// stacked in each pixel, and then a window's adjacent pixels are read as the channels of one tap.
// A 7x7 window with a stride of 2 on 3 channels thus becomes four taps of 56.
#include "ops/conv/conv.h"

enum { DEPTH_ALIGNMENT = 8 };

// The weight's geometry. A 1-D convolution has one row.
typedef struct filter {
  int64_t channels, height, width, stride_y;
  bool stacks_rows;
  int64_t depth;  // Of a pixel with stacked rows.
} filter;

static int64_t item_from_end(tenon_int_list list, int from_end) {
  return from_end < list.count ? list.items[list.count - 1 - from_end] : 1;
}

static filter describe_filter(const tenon_call *call) {
  const tenon_conv_options *options = call->options;
  const tenon_tensor *weight = call->inputs[TN_GEMM_WEIGHT];
  filter f = {.channels = weight->shape[1],
              .height = weight->rank == 4 ? weight->shape[2] : 1,
              .width = tn_size_from_end(weight, 0),
              .stride_y = item_from_end(options->window.stride, 1)};
  f.stacks_rows = f.channels % DEPTH_ALIGNMENT && options->groups == 1 && f.stride_y > 0 &&
                  f.stride_y <= f.height && item_from_end(options->window.dilation, 0) == 1 &&
                  item_from_end(options->window.dilation, 1) == 1;
  if (f.stacks_rows)
    f.depth = tn_ceil_div(f.stride_y * f.channels, DEPTH_ALIGNMENT) * DEPTH_ALIGNMENT;
  return f;
}

bool tn_conv_packs(const tenon_call *call) {
  const tenon_conv_options *options = call->options;
  const tenon_tensor *weight = call->inputs[TN_GEMM_WEIGHT], *bias = call->inputs[TN_GEMM_BIAS];
  if (!options->free_layout || options->precision == TENON_PRECISION_IEEE || !weight ||
      weight->rank < 3 || weight->rank > 4 || options->groups < 1 ||
      weight->shape[0] % options->groups || tenon_tensor_count(weight) == 0 ||
      (bias && (bias->dtype != weight->dtype || tenon_tensor_count(bias) != weight->shape[0])))
    return false;
  const filter f = describe_filter(call);
  return tn_can_pack(call, weight->dtype, options->groups, weight->shape[0] / options->groups,
                     f.height * f.width, f.stacks_rows ? f.depth : f.channels);
}

// Only the description changes.
static tenon_tensor as_images(const tenon_tensor *x) {
  tenon_tensor images = *x;
  if (x->rank == 4) return images;
  images.rank = 4;
  images.shape[3] = x->shape[2], images.strides[3] = x->strides[2];
  images.shape[2] = 1, images.strides[2] = 0;
  return images;
}

static tenon_status stack_rows(tenon_call *call, const tenon_tensor *x, const filter *f,
                               tn_row_stacking how, int64_t rows, int64_t columns,
                               tenon_tensor *out) {
  const tenon_tensor images = as_images(x);
  TENON_TRY(tenon_tensor_empty(call->request, x->dtype,
                               TENON_DIMS(x->shape[0], rows, columns, f->depth), out));
  return TN_HAS_CUDA ? tn_stack_rows_cuda(call, &images, how, out) : TENON_UNSUPPORTED;
}

tenon_status tn_prepare_conv(tenon_call *call) {
  if (!tn_conv_packs(call)) return TENON_OK;
  const tenon_tensor *weight = call->inputs[TN_GEMM_WEIGHT];
  const filter f = describe_filter(call);
  const int64_t filters = weight->shape[0];
  TENON_SCOPED tenon_tensor source = {0};
  if (f.stacks_rows) {
    const int64_t taps = tn_ceil_div(f.height, f.stride_y);
    TENON_TRY(
        stack_rows(call, weight, &f, (tn_row_stacking){f.stride_y, 0, 0}, taps, f.width, &source));
    TENON_TRY(tenon_tensor_reshape(&source, TENON_DIMS(filters, taps, f.width * f.depth), &source));
  } else {
    TENON_TRY(
        tenon_tensor_reshape(weight, TENON_DIMS(filters, f.channels, f.height * f.width), &source));
    TENON_TRY(tenon_tensor_permute(&source, TENON_DIMS(0, 2, 1), &source));
  }
  return tn_pack_weights(call, &source, ((const tenon_conv_options *)call->options)->groups);
}

static tenon_status find_stacked_pixels(tenon_call *call, const filter *f, tenon_tensor *copy,
                                        tn_pixels *out) {
  const tn_window_axis *y = &((const tn_conv_plan *)call->plan)->grid.axes[1], *x = y + 1;
  const int64_t taps = tn_ceil_div(y->taps, y->stride), rows = y->windows + taps - 1;
  const int64_t columns = (x->windows - 1) * x->stride + x->taps;
  TENON_TRY(stack_rows(call, call->inputs[TN_GEMM_X], f,
                       (tn_row_stacking){y->stride, y->padding, x->padding}, rows, columns, copy));
  *out = (tn_pixels){copy->data,
                     copy->shape[0],
                     {rows, taps, 1, 0, 1, y->windows},
                     {x->windows, 1, 1, 0, 1, x->windows},
                     copy->strides[0],
                     copy->strides[1],
                     x->stride * f->depth};
  return TENON_OK;
}

static tenon_status find_pixels(tenon_call *call, tenon_tensor *copy, tn_pixels *out) {
  const tn_window_grid *grid = &((const tn_conv_plan *)call->plan)->grid;
  const tenon_tensor *x = call->inputs[TN_GEMM_X];
  if (!tn_has_aligned_rows(x, 1)) {
    TENON_TRY(tn_empty_channels_last(call, x->dtype, x->rank, x->shape, copy));
    TENON_TRY(tenon_copy(call->request, x, copy));
    x = copy;
  }
  tenon_tensor images = as_images(x);
  // A tensor map checks even a stride that is never stepped.
  const int inner[] = {2, -1, 3, 1};
  for (int dim = 3; dim >= 0; dim--) {
    if (dim != 1 && images.shape[dim] == 1)
      images.strides[dim] = images.shape[inner[dim]] * images.strides[inner[dim]];
  }
  *out = (tn_pixels){images.data,       images.shape[0],   grid->axes[1],    grid->axes[2],
                     images.strides[0], images.strides[2], images.strides[3]};
  return TENON_OK;
}

tenon_status tn_try_implicit_conv(tenon_call *call, bool *is_done) {
  const tn_conv_plan *plan = call->plan;
  const tenon_tensor *y = call->outputs[0];
  if (y->rank != call->inputs[TN_GEMM_X]->rank ||
      !tenon_tensor_has_layout(y, TENON_LAYOUT_CHANNELS_LAST))
    return TENON_OK;
  const filter f = describe_filter(call);
  TENON_SCOPED tenon_tensor copy = {0};
  tn_pixels pixels;
  TENON_TRY(f.stacks_rows ? find_stacked_pixels(call, &f, &copy, &pixels)
                          : find_pixels(call, &copy, &pixels));
  return tn_try_implicit_gemm(call, &pixels, plan->precision, plan->epilogue, is_done);
}

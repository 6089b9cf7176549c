// Windows are separable, so col2im is one fold for each dimension, from the last to the first.
#include "ops/common/window_grid.h"

TN_FITS_IN_PLAN(tn_window_grid);

static tenon_status shape(tenon_call *call) {
  const tenon_tensor *columns = call->inputs[0];
  const tenon_col2im_options *options = call->options;
  const tenon_int_list size = options->output_size;
  tn_window_grid *grid = call->plan;
  TENON_TRY(tn_require_float(call, 0));
  TENON_TRY(
      tn_plan_window_grid(size.count, size.items, options->kernel, &options->window, false, grid));
  TENON_REQUIRE(columns->rank == 3 && columns->shape[1] % grid->taps == 0 &&
                    columns->shape[2] == grid->windows,
                "columns has shape %s, but must be [N, C * %" PRId64 ", %" PRId64 "]",
                TN_SHAPE_OF(columns), grid->taps, grid->windows);
  int64_t sizes[TENON_MAX_RANK] = {columns->shape[0], columns->shape[1] / grid->taps};
  for (int i = 0; i < size.count; i++) sizes[2 + i] = size.items[i];
  return tenon_call_declare_output(call, 0, columns->dtype, 2 + (int)size.count, sizes);
}

// Takes [..., taps, `earlier` windows, this axis's windows, `done` pixels], and leaves the same
// without the taps, and with the axis's pixels for its windows.
static tenon_status fold_axis(tenon_request *request, const tn_window_axis *axis, int64_t earlier,
                              int64_t done, tenon_tensor *x) {
  const int64_t reach = tn_pixel_under(axis, axis->windows - 1, axis->taps - 1) + 1;
  const int64_t padded = axis->padding + tn_max(reach, axis->pixels);
  const tenon_fold_options options = {sizeof options,    {padded, done}, {axis->taps, 1},
                                      {axis->stride, 1}, {0, 0},         {axis->dilation, 1}};
  TENON_SCOPED tenon_tensor columns = *x;
  *x = (tenon_tensor){0};
  TENON_TRY(tenon_contiguous(request, &columns, &columns));
  TENON_TRY(tenon_tensor_reshape(
      &columns, TENON_DIMS(-1, axis->taps, earlier, axis->windows * done), &columns));
  TENON_TRY(tenon_tensor_permute(&columns, TENON_DIMS(0, 2, 1, 3), &columns));
  TENON_TRY(tenon_contiguous(request, &columns, &columns));
  TENON_TRY(
      tenon_tensor_reshape(&columns, TENON_DIMS(-1, axis->taps, axis->windows * done), &columns));
  TENON_TRY(tenon_fold(request, &columns, &options, x));
  return tenon_tensor_slice(x, 2, axis->padding, axis->padding + axis->pixels, 1, x);
}

static tenon_status run(tenon_call *call) {
  const tn_window_grid *grid = call->plan;
  tenon_tensor image = *call->outputs[0];
  if (tenon_tensor_count(&image) == 0) return TENON_OK;
  TENON_SCOPED tenon_tensor x = tenon_tensor_retain(call->inputs[0]);
  int64_t earlier = grid->windows, done = 1;
  for (int i = 1; i <= image.rank - 2; i++) {
    const tn_window_axis *axis = &grid->axes[TN_GRID_AXES - i];
    earlier /= axis->windows;
    TENON_TRY(fold_axis(call->request, axis, earlier, done, &x));
    done *= axis->pixels;
  }
  TENON_TRY(tenon_tensor_reshape(&x, image.rank, image.shape, &x));
  return tenon_copy(call->request, &x, &image);
}

const tenon_op tn_col2im_op = {
    .struct_size = sizeof(tenon_op),
    .name = "col2im",
    .summary = "fold in one to three dimensions, with uneven padding.",
    .inputs = {{"columns", TENON_ARG_ANY_STRIDES}},
    .outputs = {{"image", TENON_ARG_ANY_STRIDES}},
    .attributes = {TN_WINDOW_ATTRIBUTES(tenon_col2im_options),
                   TENON_ATTRIBUTE(tenon_col2im_options, kernel, TENON_ATTR_INTS),
                   TENON_ATTRIBUTE(tenon_col2im_options, output_size, TENON_ATTR_INTS)},
    .default_options = &(const tenon_col2im_options)TENON_COL2IM_DEFAULTS,
    .shape = shape,
    .cpu = run,
    .cuda = TN_CUDA_KERNEL(run),
};

tenon_status tenon_col2im(tenon_request *request, const tenon_tensor *columns,
                          const tenon_col2im_options *options, tenon_tensor *image) {
  return tenon_op_call(request, &tn_col2im_op, &columns, 1, options, &image, 1);
}

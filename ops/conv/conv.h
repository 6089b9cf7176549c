// With prepared weights and a free layout, a convolution is an implicit GEMM where the GPU has one.
// Otherwise it is im2col and matmul, a bounded piece at a time, and then a pass for the epilogue.
#ifndef TENON_OPS_CONV_CONV_H_
#define TENON_OPS_CONV_CONV_H_

#include "ops/common/floats.h"
#include "ops/common/integers.h"
#include "ops/common/window_grid.h"
#include "ops/gemm/gemm.h"

typedef struct tn_conv_plan {
  tn_window_grid grid;
  int64_t groups;
  tenon_precision precision;
  tenon_epilogue epilogue;
} tn_conv_plan;

TN_FITS_IN_PLAN(tn_conv_plan);

// Whether the padding after the pixels could be the same as that before them.
static inline bool tn_pads_evenly(const tn_window_axis *axis) {
  const int64_t room =
      axis->pixels + axis->padding - 1 - tn_pixel_under(axis, axis->windows - 1, axis->taps - 1);
  return room >= 0 && room < axis->stride;
}

// Writes the output, with the bias and the rest of the epilogue.
TN_C_LINKAGE tenon_status tn_finish_conv(const tenon_call *call, const tenon_tensor *product);

// ---- im2col and matmul ----

// Writes `columns` [planes, taps, windows], for some of the windows of contiguous planes.
typedef struct tn_im2col {
  tn_window_grid grid;
  const char *planes;
  char *columns;
  size_t size;  // Of an element.
  int64_t rows, first_window, windows;
} tn_im2col;

TN_C_LINKAGE tenon_status tn_im2col_cpu(const tenon_call *call, const tn_im2col *job);
TN_C_LINKAGE tenon_status tn_im2col_cuda(const tenon_call *call, const tn_im2col *job);

// Writes the products of contiguous x and weight to a contiguous y.
TN_C_LINKAGE tenon_status tn_convolve_in_pieces(tenon_call *call, const tenon_tensor *x,
                                                const tenon_tensor *weight, const tenon_tensor *y);

// ---- The implicit GEMM ----

// Whether preparing would pack this weight.
TN_C_LINKAGE bool tn_conv_packs(const tenon_call *call);
TN_C_LINKAGE tenon_status tn_prepare_conv(tenon_call *call);
// Sets `*is_done` unless the shapes or the layouts do not suit.
TN_C_LINKAGE tenon_status tn_try_implicit_conv(tenon_call *call, bool *is_done);

// Writes a channels-last `out`, in which a pixel holds the channels of all the rows of x that are
// under one window. Zeros fill the rest of a pixel, and the padding, of which there is `left` in a
// row.
TN_C_LINKAGE tenon_status tn_stack_rows_cpu(const tenon_call *call, const tenon_tensor *x,
                                            const tn_window_axis *rows, int64_t left,
                                            const tenon_tensor *out);
TN_C_LINKAGE tenon_status tn_stack_rows_cuda(const tenon_call *call, const tenon_tensor *x,
                                             const tn_window_axis *rows, int64_t left,
                                             const tenon_tensor *out);

#endif  // TENON_OPS_CONV_CONV_H_

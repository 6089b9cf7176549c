// A convolution is im2col and matmul, a bounded piece at a time, and then one pass that adds the
// bias and the residual and applies relu.
#ifndef TENON_OPS_CONV_CONV_H_
#define TENON_OPS_CONV_CONV_H_

#include "ops/common/floats.h"
#include "ops/common/integers.h"
#include "ops/common/window_grid.h"

enum { TN_CONV_X, TN_CONV_WEIGHT, TN_CONV_BIAS, TN_CONV_RESIDUAL };

TN_DECLARE_KERNELS(conv);

typedef struct tn_conv_plan {
  tn_window_grid grid;
  int64_t groups;
  tenon_precision precision;
  bool relu;
} tn_conv_plan;

TN_FITS_IN_PLAN(tn_conv_plan);

// Writes `columns` [planes, taps, windows], for some of the windows of contiguous planes.
typedef struct tn_im2col {
  tn_window_grid grid;
  const char *planes;
  char *columns;
  size_t size;  // Of an element.
  int64_t rows, first_window, windows;
} tn_im2col;

typedef tenon_status (*tn_im2col_method)(const tenon_call *call, const tn_im2col *job);

typedef struct tn_conv_finish {
  void *y;
  const void *bias, *residual;
  int64_t count, channels, area;
  bool relu;
} tn_conv_finish;

// Writes the products, and says what is left to do. That has a count of 0 if nothing is.
TN_C_LINKAGE tenon_status tn_conv_multiply(tenon_call *call, tn_im2col_method im2col,
                                           tn_conv_finish *finish);

#endif  // TENON_OPS_CONV_CONV_H_

// Windows that slide over one to three spatial dimensions, which conv, pooling and col2im share.
#ifndef TENON_OPS_COMMON_WINDOW_GRID_H_
#define TENON_OPS_COMMON_WINDOW_GRID_H_

#include "ops/common/windows.h"
#include "tenon/nn_ops.h"

enum { TN_GRID_AXES = 3 };

// With fewer dimensions, the first axes have one pixel. An axis's padding is that before it.
typedef struct tn_window_grid {
  tn_window_axis axes[TN_GRID_AXES];
  int64_t pixels, taps, windows;  // The products of all axes.
  int64_t after[TN_GRID_AXES];    // The padding after each axis.
} tn_window_grid;

// Checks the attributes against an image of `rank` spatial dimensions.
TN_C_LINKAGE tenon_status tn_plan_window_grid(int64_t rank, const int64_t *size,
                                              tenon_int_list kernel, const tenon_window *window,
                                              bool ceil_mode, tn_window_grid *grid);

TN_C_LINKAGE tn_window_grid tn_grid_of_windows(const tn_windows *windows);

// Sets the last `rank` sizes of an output.
static inline void tn_count_windows(const tn_window_grid *grid, int rank, int64_t *sizes) {
  for (int i = 0; i < rank; i++) sizes[i] = grid->axes[TN_GRID_AXES - rank + i].windows;
}

TN_INLINE int64_t tn_pixel_under(const tn_window_axis *axis, int64_t window, int64_t tap) {
  return window * axis->stride + tap * axis->dilation - axis->padding;
}

extern const char *const tn_auto_pad_names[];

// The attributes of the field `window` of an options struct.
#define TN_WINDOW_ATTRIBUTES(options)                                                    \
  {"stride", TENON_ATTR_INTS, offsetof(options, window.stride), NULL},                   \
      {"dilation", TENON_ATTR_INTS, offsetof(options, window.dilation), NULL},           \
      {"padding", TENON_ATTR_INTS, offsetof(options, window.padding), NULL}, {           \
    "auto_pad", TENON_ATTR_CHOICE, offsetof(options, window.auto_pad), tn_auto_pad_names \
  }

#endif  // TENON_OPS_COMMON_WINDOW_GRID_H_

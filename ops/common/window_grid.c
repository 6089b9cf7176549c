#include "ops/common/window_grid.h"

// Sums of a few coordinates stay far from overflow below this.
#define LARGEST_EXTENT (INT64_C(1) << 60)

const char *const tn_auto_pad_names[] = {"none", "same_upper", "same_lower", NULL};

static const tn_window_axis one_pixel = {1, 1, 1, 0, 1, 1};

static tenon_status check_list(const char *name, tenon_int_list list, bool has_right_length,
                               int64_t rank, int64_t least) {
  TENON_REQUIRE(has_right_length,
                "%s has %" PRId64 " items, but there are %" PRId64 " spatial dimensions", name,
                list.count, rank);
  for (int i = 0; i < list.count; i++) {
    TENON_REQUIRE(list.items[i] >= least && list.items[i] <= LARGEST_EXTENT,
                  "%s is %s, but must be from %" PRId64 " to 2^60", name,
                  tenon_format_shape((int)list.count, list.items).text, least);
  }
  return TENON_OK;
}

static int64_t item_or(tenon_int_list list, int64_t index, int64_t otherwise) {
  return list.count ? list.items[index % list.count] : otherwise;
}

static tenon_status count_windows(tn_window_axis *axis, int64_t *after, tenon_auto_pad auto_pad,
                                  bool ceil_mode) {
  const __int128 reach = (__int128)axis->dilation * (axis->taps - 1) + 1;
  if (auto_pad && reach <= LARGEST_EXTENT) {
    const int64_t last_start = (tn_ceil_div(axis->pixels, axis->stride) - 1) * axis->stride;
    const int64_t total = tn_max(last_start + (int64_t)reach - axis->pixels, 0);
    axis->padding = (total + (auto_pad == TENON_AUTO_PAD_SAME_LOWER)) / 2;
    *after = total - axis->padding;
  }
  const int64_t padded = axis->padding + axis->pixels + *after;
  const __int128 room = padded - reach + (ceil_mode && !auto_pad ? axis->stride - 1 : 0);
  TENON_REQUIRE(room >= 0,
                "kernel %" PRId64 " with dilation %" PRId64
                " does not fit the padded size of %" PRId64,
                axis->taps, axis->dilation, padded);
  axis->windows = (int64_t)(room / axis->stride) + 1;
  // No window that rounding adds may start in the padding.
  if (ceil_mode && tn_pixel_under(axis, axis->windows - 1, 0) >= axis->pixels) axis->windows--;
  return TENON_OK;
}

tenon_status tn_plan_window_grid(int64_t rank, const int64_t *size, tenon_int_list kernel,
                                 const tenon_window *window, bool ceil_mode, tn_window_grid *grid) {
  const tenon_int_list stride = window->stride, dilation = window->dilation,
                       padding = window->padding;
  TENON_REQUIRE(rank >= 1 && rank <= TN_GRID_AXES,
                "there are %" PRId64 " spatial dimensions, but must be 1 to 3", rank);
  TENON_TRY(check_list("the image's size", (tenon_int_list){size, rank}, true, rank, 0));
  TENON_TRY(check_list("kernel", kernel, kernel.count == rank, rank, 1));
  TENON_TRY(check_list("stride", stride, !stride.count || stride.count == rank, rank, 1));
  TENON_TRY(check_list("dilation", dilation, !dilation.count || dilation.count == rank, rank, 1));
  TENON_TRY(check_list("padding", padding, padding.count % rank == 0 && padding.count <= 2 * rank,
                       rank, 0));
  *grid = (tn_window_grid){{one_pixel, one_pixel, one_pixel}, 1, 1, 1, {0}};
  for (int i = 0; i < rank; i++) {
    tn_window_axis *axis = &grid->axes[TN_GRID_AXES - rank + i];
    *axis = (tn_window_axis){size[i],
                             kernel.items[i],
                             item_or(stride, i, 1),
                             item_or(padding, i, 0),
                             item_or(dilation, i, 1),
                             0};
    int64_t *after = &grid->after[axis - grid->axes];
    *after = item_or(padding, rank + i, 0);
    TENON_TRY(count_windows(axis, after, window->auto_pad, ceil_mode));
    TENON_REQUIRE(!__builtin_mul_overflow(grid->pixels, axis->pixels, &grid->pixels) &&
                      !__builtin_mul_overflow(grid->taps, axis->taps, &grid->taps) &&
                      !__builtin_mul_overflow(grid->windows, axis->windows, &grid->windows),
                  "the number of pixels, taps or windows overflows");
  }
  return TENON_OK;
}

tn_window_grid tn_grid_of_windows(const tn_windows *windows) {
  return (tn_window_grid){{one_pixel, windows->y, windows->x},
                          windows->y.pixels * windows->x.pixels,
                          windows->taps,
                          windows->windows,
                          {0, windows->y.padding, windows->x.padding}};
}

#include "ops/conv/conv.h"

// A row is one tap of one plane, and is written a line of windows at a time.
TN_INLINE void write_row(size_t size, const tn_im2col *j, int64_t row) {
  const tn_window_axis *z = &j->grid.axes[0], *y = z + 1, *x = z + 2;
  const int64_t tap = row % j->grid.taps, tap_x = tap % x->taps, tap_zy = tap / x->taps;
  const int64_t end = j->first_window + j->windows;
  char *out = j->columns + row * j->windows * (int64_t)size;
  for (int64_t window = j->first_window; window < end;) {
    const int64_t line = window / x->windows;
    const int64_t at_z = tn_pixel_under(z, line / y->windows, tap_zy / y->taps);
    const int64_t at_y = tn_pixel_under(y, line % y->windows, tap_zy % y->taps);
    const bool is_on_image = at_z >= 0 && at_z < z->pixels && at_y >= 0 && at_y < y->pixels;
    const int64_t width = is_on_image ? x->pixels : 0;
    const int64_t start =
        width ? row / j->grid.taps * j->grid.pixels + (at_z * y->pixels + at_y) * width : 0;
    int64_t at_x = tn_pixel_under(x, window % x->windows, tap_x);
    for (const int64_t stop = tn_min(end, (line + 1) * x->windows); window < stop;
         window++, at_x += x->stride, out += size) {
      tn_move_element(
          size, at_x >= 0 && at_x < width ? j->planes + (start + at_x) * (int64_t)size : NULL, out);
    }
  }
}

static void write_rows(void *job, int64_t begin, int64_t end) {
  const tn_im2col *j = job;
  for (int64_t row = begin; row < end; row++)
    j->size == 4 ? write_row(4, j, row) : write_row(j->size, j, row);
}

tenon_status tn_im2col_cpu(const tenon_call *call, const tn_im2col *job) {
  tenon_call_parallel_for(call, job->rows, tn_ceil_div(TN_ELEMENTS_FOR_A_THREAD, job->windows),
                          write_rows, (void *)job);
  return TENON_OK;
}

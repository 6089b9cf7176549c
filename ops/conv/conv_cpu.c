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

typedef struct stacking {
  const tenon_tensor *x, *out;
  const tn_window_axis *rows;
  int64_t left;
} stacking;

TN_INLINE void stack_line(size_t size, const stacking *j, int64_t line) {
  const tenon_tensor *x = j->x;
  const int64_t depth = j->out->shape[1], width = j->out->shape[3], image = line / j->out->shape[2];
  const int64_t count = tn_min(x->shape[3], width - j->left), step = x->strides[3];
  char *out = (char *)j->out->data + line * width * depth * (int64_t)size;
  memset(out, 0, (size_t)(width * depth) * size);
  for (int64_t level = 0; level < j->rows->taps && count > 0; level++) {
    const int64_t y = tn_pixel_under(j->rows, line % j->out->shape[2], level);
    for (int64_t channel = 0; y >= 0 && y < x->shape[2] && channel < x->shape[1]; channel++) {
      const char *from =
          (const char *)x->data +
          (image * x->strides[0] + channel * x->strides[1] + y * x->strides[2]) * (int64_t)size;
      char *to = out + (j->left * depth + level * x->shape[1] + channel) * (int64_t)size;
      for (int64_t i = 0; i < count; i++)
        memcpy(to + i * depth * (int64_t)size, from + i * step * (int64_t)size, size);
    }
  }
}

static void stack_lines(void *job, int64_t begin, int64_t end) {
  const stacking *j = job;
  for (int64_t line = begin; line < end; line++)
    j->x->dtype == TENON_FLOAT32 ? stack_line(4, j, line) : stack_line(2, j, line);
}

tenon_status tn_stack_rows_cpu(const tenon_call *call, const tenon_tensor *x,
                               const tn_window_axis *rows, int64_t left, const tenon_tensor *out) {
  tenon_call_parallel_for(call, out->shape[0] * out->shape[2],
                          TN_ELEMENTS_FOR_A_THREAD / (out->shape[1] * out->shape[3]) + 1,
                          stack_lines, &(stacking){x, out, rows, left});
  return TENON_OK;
}

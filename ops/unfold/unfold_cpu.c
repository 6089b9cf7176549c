// For one tap, a row of windows is padding, then a strided run of an image row, then padding.
#include <string.h>

#include "ops/unfold/unfold.h"

TN_INLINE void unfold_tap(size_t size, const tn_windows *plan, int64_t tap, const char *image,
                          char *out) {
  const tn_window_axis *y = &plan->y, *x = &plan->x;
  const int64_t tap_y = tap / x->taps, tap_x = tap % x->taps;
  const tn_window_range rows = tn_windows_on_image(y, tap_y);
  const tn_window_range columns = tn_windows_on_image(x, tap_x);
  const size_t run = (size_t)(columns.end - columns.first), step = (size_t)x->stride * size;
  char *written = out;
  for (int64_t row = rows.first; run > 0 && row < rows.end; row++) {
    const int64_t pixel = (row * y->stride + tap_y * y->dilation - y->padding) * x->pixels +
                          columns.first * x->stride + tap_x * x->dilation - x->padding;
    const char *from = image + (size_t)pixel * size;
    char *to = out + (size_t)(row * x->windows + columns.first) * size;
    if (to > written) memset(written, 0, (size_t)(to - written));
    if (step == size) {
      memcpy(to, from, run * size);
    } else {
      for (size_t i = 0; i < run; i++) memcpy(to + i * size, from + i * step, size);
    }
    written = to + run * size;
  }
  memset(written, 0, (size_t)(out + (size_t)plan->windows * size - written));
}

TN_INLINE void unfold(size_t size, const tn_windows *plan, const char *images, char *out) {
  const size_t image_bytes = (size_t)(plan->y.pixels * plan->x.pixels) * size;
  for (int64_t plane = 0; plane < plan->planes; plane++) {
    const char *image = image_bytes ? images + (size_t)plane * image_bytes : images;
    for (int64_t tap = 0; tap < plan->taps; tap++, out += (size_t)plan->windows * size) {
      unfold_tap(size, plan, tap, image, out);
    }
  }
}

tenon_status tn_unfold_cpu(tenon_call *call) {
  const tenon_tensor *x = call->inputs[0];
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  switch (tenon_dtype_size(x->dtype)) {
    case 2: unfold(2, call->plan, x->data, call->outputs[0]->data); break;
    case 4: unfold(4, call->plan, x->data, call->outputs[0]->data); break;
    default: unfold(8, call->plan, x->data, call->outputs[0]->data); break;
  }
  return TENON_OK;
}

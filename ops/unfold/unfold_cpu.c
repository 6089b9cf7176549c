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

// A row of the output is one tap of one plane.
TN_INLINE void unfold(size_t size, const tenon_call *call, int64_t begin, int64_t end) {
  const tn_windows *plan = call->plan;
  const char *images = call->inputs[0]->data;
  const size_t image_bytes = (size_t)(plan->y.pixels * plan->x.pixels) * size;
  for (int64_t row = begin; row < end; row++) {
    unfold_tap(size, plan, row % plan->taps,
               image_bytes ? images + (size_t)(row / plan->taps) * image_bytes : images,
               (char *)call->outputs[0]->data + (size_t)(row * plan->windows) * size);
  }
}

static void unfold_rows(void *context, int64_t begin, int64_t end) {
  const tenon_call *call = context;
  switch (tenon_dtype_size(call->inputs[0]->dtype)) {
    case 2: return unfold(2, call, begin, end);
    case 4: return unfold(4, call, begin, end);
    default: return unfold(8, call, begin, end);
  }
}

tenon_status tn_unfold_cpu(tenon_call *call) {
  const tn_windows *plan = call->plan;
  if (tenon_tensor_count(call->outputs[0]) == 0) return TENON_OK;
  tenon_call_parallel_for(call, plan->planes * plan->taps,
                          TN_ELEMENTS_FOR_A_THREAD / plan->windows + 1, unfold_rows, call);
  return TENON_OK;
}

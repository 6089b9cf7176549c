// Antialiased bicubic scaling. It goes across and then down, with 22-bit weights and bytes between
// the two, because Pillow does: the network then sees the very pixels that timm gives it.
#include "examples/resnet/prepare.h"

#include <math.h>
#include <stdlib.h>

enum { SHORTER_SIDE = 235, WEIGHT_BITS = 22 };

static const float MEANS[] = {0.485F, 0.456F, 0.406F}, SPREADS[] = {0.229F, 0.224F, 0.225F};

static double cubic(double distance) {
  const double x = fabs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// Pixels along one direction, and the lines that lie side by side. Steps are in bytes.
typedef struct strip {
  uint8_t *start;
  size_t pixel_step, line_step;
} strip;

// Scales `length` pixels to `scaled`, and writes the middle RESNET_SIDE of them.
static void scale(strip from, int length, int64_t scaled, int lines, int *weights, strip to) {
  const double ratio = (double)length / (double)scaled, blur = fmax(ratio, 1);
  const double margin = nearbyint((double)(scaled - RESNET_SIDE) / 2);
  for (int i = 0; i < RESNET_SIDE; i++) {
    const double center = (margin + i + 0.5) * ratio;
    const int first = (int)fmax(center - 2 * blur + 0.5, 0),
              end = (int)fmin(center + 2 * blur + 0.5, length);
    double total = 0;
    for (int j = first; j < end; j++) total += cubic((j + 0.5 - center) / blur);
    for (int j = first; j < end; j++)
      weights[j] = (int)lround(ldexp(cubic((j + 0.5 - center) / blur) / total, WEIGHT_BITS));
    for (int channel = 0; channel < 3 * lines; channel++) {
      const uint8_t *line = from.start + channel / 3 * from.line_step + channel % 3;
      int sum = 1 << (WEIGHT_BITS - 1);
      for (int j = first; j < end; j++) sum += weights[j] * line[j * from.pixel_step];
      to.start[i * to.pixel_step + channel / 3 * to.line_step + channel % 3] =
          (uint8_t)fmin(fmax(sum >> WEIGHT_BITS, 0), 255);
    }
  }
}

tenon_status prepare_picture(const picture *source, float *out) {
  enum { ROW = 3 * RESNET_SIDE, AREA = RESNET_SIDE * RESNET_SIDE };
  const int width = source->width, height = source->height,
            shorter = width < height ? width : height;
  int *weights = malloc(((size_t)width + height) * sizeof *weights);
  uint8_t *square = malloc(((size_t)RESNET_SIDE + height) * ROW);
  if (weights && square) {
    uint8_t *narrowed = square + 3 * AREA;
    scale((strip){source->rgba, 4, (size_t)width * 4}, width,
          (int64_t)SHORTER_SIDE * width / shorter, height, weights, (strip){narrowed, 3, ROW});
    scale((strip){narrowed, ROW, 3}, height, (int64_t)SHORTER_SIDE * height / shorter, RESNET_SIDE,
          weights, (strip){square, ROW, 3});
    for (int i = 0; i < 3 * AREA; i++)
      out[i % 3 * AREA + i / 3] = ((float)square[i] / 255 - MEANS[i % 3]) / SPREADS[i % 3];
  }
  const tenon_status status =
      weights && square ? TENON_OK : TENON_FAIL(TENON_OUT_OF_MEMORY, "out of memory");
  free(weights);
  free(square);
  return status;
}

#include "examples/digits/line_picture.h"

#include <math.h>
#include <stdlib.h>

#include "examples/common/picture.h"

enum { FAINTEST_INK = 32 };

// How far each pixel is from the paper, and the box round those that count as ink.
typedef struct page {
  uint8_t *ink;
  int width, height;
  int left, right, top, bottom;
  int darkest;
} page;

static int luma(const uint8_t *rgb) { return (299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2]) / 1000; }

// Transparent parts are paper, of whichever shade the opaque parts are not.
static void flatten(const uint8_t *rgba, size_t count, uint8_t *grey) {
  double brightness = 0, opacity = 0;
  for (size_t i = 0; i < count; i++) {
    brightness += luma(rgba + 4 * i) * rgba[4 * i + 3];
    opacity += rgba[4 * i + 3];
  }
  const bool mostly_clear = opacity < 128.0 * (double)count;
  const int paper = (brightness > 128 * opacity) == mostly_clear ? 0 : 255;
  for (size_t i = 0; i < count; i++) {
    const int alpha = rgba[4 * i + 3];
    grey[i] = (uint8_t)((luma(rgba + 4 * i) * alpha + paper * (255 - alpha)) / 255);
  }
}

// The commonest shade is taken for the paper.
static void find_ink(page *p) {
  const size_t count = (size_t)p->width * (size_t)p->height;
  size_t shades[256] = {0};
  int paper = 0;
  for (size_t i = 0; i < count; i++) {
    if (++shades[p->ink[i]] > shades[paper]) paper = p->ink[i];
  }
  for (size_t i = 0; i < count; i++) {
    p->ink[i] = (uint8_t)abs(p->ink[i] - paper);
    if (p->ink[i] > p->darkest) p->darkest = p->ink[i];
  }
  p->left = p->width;
  p->top = p->height;
  for (size_t i = 0; i < count; i++) {
    if (p->ink[i] <= p->darkest / 4) continue;
    const int x = (int)(i % (size_t)p->width), y = (int)(i / (size_t)p->width);
    if (x < p->left) p->left = x;
    if (x >= p->right) p->right = x + 1;
    if (y < p->top) p->top = y;
    p->bottom = y + 1;
  }
}

// The mean ink over a square that may cut through pixels.
static double mean_ink(const page *p, double left, double top, double side) {
  double sum = 0;
  for (int y = (int)top; y < top + side && y < p->bottom; y++) {
    const double height = fmin(y + 1, top + side) - fmax(y, top);
    for (int x = (int)left; x < left + side && x < p->right; x++) {
      sum += height * (fmin(x + 1, left + side) - fmax(x, left)) * p->ink[y * p->width + x];
    }
  }
  return sum / (side * side);
}

static tenon_status scale_line(const char *path, const page *p, uint8_t *pixels, digit_line *out) {
  TENON_REQUIRE(p->darkest >= FAINTEST_INK, "%s: the picture is blank", path);
  const double side = (double)(p->bottom - p->top) / LINE_HEIGHT;
  const int width = (int)ceil((p->right - p->left) / side);
  TENON_REQUIRE(width <= MOST_LINE_WIDTH, "%s: the line is over %d times as wide as it is high",
                path, MOST_LINE_WIDTH / LINE_HEIGHT);
  for (int y = 0; y < LINE_HEIGHT; y++) {
    for (int x = 0; x < width; x++) {
      const double ink = mean_ink(p, p->left + x * side, p->top + y * side, side);
      pixels[y * width + x] = (uint8_t)lround(ink * 255 / p->darkest);
    }
  }
  *out = (digit_line){pixels, width};
  return TENON_OK;
}

tenon_status load_line_picture(const char *path, uint8_t pixels[LINE_HEIGHT * MOST_LINE_WIDTH],
                               digit_line *out) {
  picture source;
  TENON_TRY(read_picture(path, &source));
  page p = {.ink = source.rgba, .width = source.width, .height = source.height};
  flatten(source.rgba, (size_t)p.width * (size_t)p.height, p.ink);
  find_ink(&p);
  const tenon_status status = scale_line(path, &p, pixels, out);
  free(source.rgba);
  return status;
}

// Sliding windows for references.
#ifndef TESTS_SUPPORT_GRID_H_
#define TESTS_SUPPORT_GRID_H_

#include "tests/support/coordinates.h"
#include "tests/support/harness.h"

// Windows in any number of dimensions. `padding` is before each, and then after.
struct Grid {
  Shape kernel, stride, dilation, padding;

  std::vector<Attribute> With(std::vector<Attribute> more) const {
    more.insert(more.end(), {{"stride", stride}, {"dilation", dilation}, {"padding", padding}});
    return more;
  }

  Shape Result(Shape shape) const {
    for (size_t i = 0, n = kernel.size(); i < n; i++)
      shape[2 + i] =
          (shape[2 + i] + padding[i] + padding[n + i] - dilation[i] * (kernel[i] - 1) - 1) /
              stride[i] +
          1;
    return shape;
  }

  int64_t Taps() const { return Array(TENON_FLOAT32, kernel).size(); }

  // Calls visit(tap, index) for each element of the image under the window at these coordinates.
  template <typename Visit>
  void Cover(const Shape &image, const Shape &window, Visit visit) const {
    for (int64_t tap = 0, taps = Taps(); tap < taps; tap++) {
      Shape at = window;
      const Shape within = CoordinatesOf(tap, kernel);
      for (size_t i = 0; i < kernel.size(); i++)
        at[2 + i] = window[2 + i] * stride[i] + within[i] * dilation[i] - padding[i];
      if (const int64_t index = IndexOf(at, image); index >= 0) visit(tap, index);
    }
  }
};

// One element of a convolution's result, whose coordinates are `at`.
inline double Convolve(const Array &x, const Array &weight, const Grid &grid, Shape at) {
  const int64_t filter = at[1], channels = weight.shape[1], taps = grid.Taps();
  const int64_t plane = x.size() / x.shape[0] / x.shape[1];
  at[1] = filter / (weight.shape[0] / (x.shape[1] / channels)) * channels;
  double sum = 0;
  grid.Cover(x.shape, at, [&](int64_t tap, int64_t index) {
    for (int64_t c = 0; c < channels; c++)
      sum += x[index + c * plane] * weight[(filter * channels + c) * taps + tap];
  });
  return sum;
}

#endif  // TESTS_SUPPORT_GRID_H_

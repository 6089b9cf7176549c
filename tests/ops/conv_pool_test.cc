#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

struct Window {
  int64_t side, stride, padding, dilation = 1;

  int64_t Count(int64_t pixels) const {
    return (pixels + 2 * padding - dilation * (side - 1) - 1) / stride + 1;
  }

  // Calls visit(tap, value) for each pixel under the window of output `index`, whose shape is
  // `out`.
  template <typename Visit>
  void Cover(const Array &x, int64_t plane, const Shape &out, int64_t index, Visit visit) const {
    for (int64_t tap = 0; tap < side * side; tap++) {
      const int64_t row = index / out[3] % out[2] * stride + tap / side * dilation - padding;
      const int64_t column = index % out[3] * stride + tap % side * dilation - padding;
      if (row < 0 || row >= x.shape[2] || column < 0 || column >= x.shape[3]) continue;
      visit(tap, x[(plane * x.shape[2] + row) * x.shape[3] + column]);
    }
  }
};

class ConvAndPool : public DeviceTest {
 protected:
  void CheckConv(const Shape &image, int64_t channels, const Window &w, bool fused) {
    const Shape shape = {image[0], channels, w.Count(image[2]), w.Count(image[3])};
    const Array x = Normal(F32, image), weight = Normal(F32, {channels, image[1], w.side, w.side});
    const Array bias = Normal(F32, {channels}), residual = Normal(F32, shape);
    Array y(F32, shape);
    for (int64_t i = 0; i < y.size(); i++) {
      const int64_t k = i / (shape[2] * shape[3]) % channels,
                    n = i / (shape[2] * shape[3] * channels);
      for (int64_t c = 0; c < image[1]; c++) {
        w.Cover(x, n * image[1] + c, shape, i, [&](int64_t tap, double value) {
          y[i] += value * weight[(k * image[1] + c) * w.side * w.side + tap];
        });
      }
      if (fused) y[i] = std::max(y[i] + bias[k] + residual[i], 0.0);
    }
    Call call = {
        "conv2d",
        {x, weight},
        {{"stride", w.stride}, {"padding", w.padding}, {"dilation", w.dilation}, {"relu", fused}}};
    if (fused) call.inputs.insert(call.inputs.end(), {bias, residual});
    Conforms(call, {y}, 16, 8);
  }

  void CheckPools(const Array &x, const Window &w) {
    const Shape shape = {x.shape[0], x.shape[1], w.Count(x.shape[2]), w.Count(x.shape[3])};
    Array greatest(F32, shape, -INFINITY), mean(F32, shape);
    for (int64_t i = 0; i < mean.size(); i++) {
      w.Cover(x, i / (shape[2] * shape[3]), shape, i, [&](int64_t, double value) {
        greatest[i] = std::isnan(value) ? value : std::max(greatest[i], value);
        mean[i] += value / static_cast<double>(w.side * w.side);
      });
    }
    std::vector<Attribute> attributes = {{"kernel", w.side}, {"padding", w.padding}};
    if (w.stride != w.side) attributes.emplace_back("stride", w.stride);
    Conforms({"max_pool2d", {x}, attributes}, {greatest});
    Conforms({"avg_pool2d", {x}, attributes}, {mean}, 1);
  }
};

TEST_P(ConvAndPool, Convolves) {
  for (const bool fused : {false, true}) {
    for (const Window &w : {Window{3, 1, 1}, {3, 2, 2, 2}, {1, 1, 0}, {1, 2, 0}, {1, 2, 4}})
      CheckConv({2, 3, 9, 8}, 5, w, fused);
    CheckConv({0, 3, 4, 4}, 2, {3, 1, 0}, fused);
    CheckConv({1, 0, 4, 4}, 2, {3, 1, 0}, fused);
  }
}

TEST_P(ConvAndPool, Pools) {
  Array x = Normal(F32, {2, 3, 7, 9}, -3);
  x[10] = NAN;
  for (const Window &w : {Window{3, 2, 1}, {2, 2, 0}, {7, 7, 0}, {1, 3, 0}}) CheckPools(x, w);
  CheckPools(Array(F32, {0, 3, 4, 4}), {2, 2, 0});
}

TEST_P(ConvAndPool, RefuseBadInput) {
  const Array x(F32, {1, 2, 4, 4}), weight(F32, {3, 2, 3, 3});
  Refuses({"conv2d", {x, Array(F32, {3, 1, 3, 3})}}, {"weight has shape [3, 1, 3, 3]", "[K, 2,"});
  Refuses({"conv2d", {x, weight, Array(F32, {2})}}, {"bias has shape [2]"});
  Refuses({"conv2d", {x, weight, std::nullopt, x}}, {"residual", "[1, 3, 2, 2]"});
  Refuses({"conv2d", {x, weight}, {{"dilation", 2}}}, {"does not fit"});
  Refuses({"max_pool2d", {x}}, {"kernel is [0, 0]"});
  Refuses({"avg_pool2d", {x}, {{"kernel", 2}, {"padding", 2}}}, {"padding", "half"});
}

ON_EVERY_DEVICE(ConvAndPool);

}  // namespace

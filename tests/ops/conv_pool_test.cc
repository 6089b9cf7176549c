#include "tests/support/grid.h"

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

const std::vector<std::pair<Shape, Grid>> kGrids = {
    {{2, 4, 11}, {{3}, {2}, {1}, {2, 0}}},
    {{2, 4, 6, 7}, {{3, 2}, {1, 2}, {1, 2}, {1, 1, 1, 1}}},
    {{1, 4, 6, 7}, {{2, 3}, {2, 1}, {2, 1}, {0, 2, 1, 0}}},
    {{2, 4, 3, 3}, {{1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}}},
    {{2, 4, 4, 5, 3}, {{2, 3, 2}, {1, 2, 1}, {2, 1, 1}, {1, 0, 1, 0, 2, 1}}}};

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

TEST_P(ConvAndPool, MaxPoolsManyChannelsInEveryLayout) {
  const Grid grid = {{3, 2}, {2, 1}, {1, 2}, {1, 0, 1, 1}};
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    Array x = Normal(dtype, {2, 16, 7, 6}, -3), y(dtype, grid.Result(x.shape), -INFINITY);
    x[10] = NAN;
    for (int64_t i = 0; i < y.size(); i++) {
      grid.Cover(x.shape, CoordinatesOf(i, y.shape), [&](int64_t, int64_t index) {
        y[i] = std::isnan(x[index]) ? NAN : std::max(y[i], x[index]);
      });
    }
    Conforms({"max_pool", {x}, grid.With({{"kernel", grid.kernel}})}, {y});
  }
}

TEST_P(ConvAndPool, ConvolvesInOneToThreeDimensionsWithGroups) {
  for (const auto &[image, grid] : kGrids) {
    for (const auto &[groups, dtype] :
         {std::pair{1, F32}, {2, F32}, {4, TENON_FLOAT64}, {2, TENON_FLOAT16}}) {
      Shape filters = {8, image[1] / groups}, shape = grid.Result(image);
      filters.insert(filters.end(), grid.kernel.begin(), grid.kernel.end());
      shape[1] = 8;
      const Array x = Integers(dtype, image, -3, 3), weight = Integers(dtype, filters, -3, 3),
                  bias = Integers(dtype, {8}, -3, 3);
      Array y(dtype, shape);
      for (int64_t i = 0; i < y.size(); i++) {
        const Shape at = CoordinatesOf(i, shape);
        y[i] = bias[at[1]] + Convolve(x, weight, grid, at);
      }
      Conforms({"conv", {x, weight, bias}, grid.With({{"groups", groups}})}, {y});
    }
  }
}

// Each has more columns than the scratch holds, and is cut by images, by groups or by windows.
TEST_P(ConvAndPool, ConvolvesInBoundedScratch) {
  const int64_t scale = on_gpu() ? 32 : 1, taps = 256, scratch = scale << 22;
  for (const Shape &image :
       {Shape{11, 2, 600 * scale}, {1, 7, 1800 * scale}, {2, 2, 13000 * scale}}) {
    const Array x = Integers(F32, image, -2, 2);
    Array weight(F32, {image[1], 1, taps});
    for (int64_t c = 0; c < image[1]; c++) weight[c * taps + c] = weight[c * taps + taps - 1] = 1;
    const Call call = {"conv", {x, weight}, {{"groups", image[1]}}};
    const Array y = Results(call).at(0);
    for (int64_t i = 0; i < y.size(); i++) {
      const int64_t plane = i / y.shape[2], start = plane * image[2] + i % y.shape[2];
      ASSERT_EQ(y[i], x[start + plane % image[1]] + x[start + taps - 1]) << i;
    }
  }
  EXPECT_LT(request_stats().peak_bytes, 1.25 * scratch);
}

TEST_P(ConvAndPool, MaxPoolAndCol2imInOneToThreeDimensions) {
  for (const auto &[image, grid] : kGrids) {
    for (const tenon_dtype dtype : kFloatTypes) {
      const Array x = Integers(dtype, image, -9, -1);
      Array y(dtype, grid.Result(image), -INFINITY), indices(TENON_INT64, y.shape),
          sums(dtype, image);
      const int64_t taps = grid.Taps(), windows = y.size() / image[0] / image[1];
      const Array columns = Integers(dtype, {image[0], image[1] * taps, windows}, -3, 3);
      for (int64_t i = 0; i < y.size(); i++) {
        grid.Cover(image, CoordinatesOf(i, y.shape), [&](int64_t tap, int64_t index) {
          if (x[index] > y[i]) y[i] = x[index], indices[i] = index;
          sums[index] += columns[(i / windows * taps + tap) * windows + i % windows];
        });
      }
      Conforms({"max_pool", {x}, grid.With({{"kernel", grid.kernel}})}, {y});
      Conforms({"max_pool", {x}, grid.With({{"kernel", grid.kernel}, {"return_indices", true}})},
               {y, indices});
      const Shape size(image.begin() + 2, image.end());
      Conforms({"col2im", {columns}, grid.With({{"kernel", grid.kernel}, {"output_size", size}})},
               {sums});
    }
  }
}

TEST_P(ConvAndPool, PadsByRuleAndRoundsUp) {
  const Array x(F32, {1, 1, 5}, {5, 1, 2, 3, 4});
  const auto pooled = [&](Attribute more) {
    return Results({"max_pool", {x}, {{"kernel", 2}, {"stride", 2}, more}}).at(0).values;
  };
  EXPECT_EQ(pooled({"auto_pad", "same_upper"}), (std::vector<double>{5, 3, 4}));
  EXPECT_EQ(pooled({"auto_pad", "same_lower"}), (std::vector<double>{5, 2, 4}));
  EXPECT_EQ(pooled({"ceil_mode", true}), (std::vector<double>{5, 3, 4}));
}

TEST_P(ConvAndPool, RefuseBadInput) {
  const Array x(F32, {1, 2, 4, 4}), weight(F32, {3, 2, 3, 3});
  Refuses({"conv2d", {x, Array(F32, {3, 1, 3, 3})}}, {"weight has shape [3, 1, 3, 3]", "[K, 2,"});
  Refuses({"conv2d", {x, weight, Array(F32, {2})}}, {"bias has shape [2]"});
  Refuses({"conv2d", {x, weight, std::nullopt, x}}, {"residual", "[1, 3, 2, 2]"});
  Refuses({"conv2d", {x, weight}, {{"dilation", 2}}}, {"does not fit"});
  Refuses({"conv", {x, weight}, {{"groups", 2}}},
          {"weight has shape [3, 2, 3, 3]", "multiple of 2"});
  Refuses({"conv", {x, weight}, {{"stride", 2}}}, {"stride has 1 items", "2 spatial"});
  Refuses({"conv", {x, weight}, {{"padding", -1, 1}}}, {"padding is [-1, 1]"});
  Refuses({"max_pool", {x}, {{"kernel", 5, 1}}}, {"does not fit"});
  Refuses({"col2im", {x}, {{"kernel", 2}, {"output_size", 4}}}, {"must be [N, C * 2, 3]"});
  Refuses({"max_pool2d", {x}}, {"kernel is [0, 0]"});
  Refuses({"avg_pool2d", {x}, {{"kernel", 2}, {"padding", 2}}}, {"padding", "half"});
}

ON_EVERY_DEVICE(ConvAndPool);

}  // namespace

// matmul and conv with prepared weights, which are packed for the fastest methods.
#include "tests/support/grid.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32, F16 = TENON_FLOAT16;

double Gelu(double x) { return x / 2 * (1 + std::erf(x * M_SQRT1_2)); }

class PreparedProducts : public DeviceTest {
 protected:
  // Holds every result to the other method's, where a sample could miss a race.
  Array ResultAsUnprepared(const Call &call, shim_layout layout) {
    Array y = PreparedResult(call, layout);
    // initcheck does not see the halves that cuBLAS stores, and takes them for unwritten.
    if (!getenv("TENON_UNDER_INITCHECK")) EXPECT_TRUE(Close(y, Results(call).at(0)));
    return y;
  }

  // `element` works out a sample of the results: all of a few, or the ends and some in between.
  template <typename Element>
  static void ExpectSample(const Array &y, Element element, double roundings = 0,
                           double scale = 1) {
    Array expected = y;
    for (int64_t i = 0; i < y.size();
         i += i < 500 || i > y.size() - 1500 ? 1 : 1 + y.size() / 3001 % 997)
      expected[i] = element(i);
    EXPECT_TRUE(Close(y, expected, roundings, scale))
        << tenon_dtype_name(y.dtype) << testing::PrintToString(y.shape);
  }

  static double Dot(const Array &a, const Array &b, int64_t index) {
    const int64_t k = b.shape[0], n = b.shape[1];
    double sum = 0;
    for (int64_t i = 0; i < k; i++) sum += a[index / n * k + i] * b[i * n + index % n];
    return sum;
  }

  // Small whole numbers, whose sums every type holds exactly.
  Array Small(tenon_dtype dtype, const Shape &shape) { return Integers(dtype, shape, -1, 1); }

  void CheckMatmul(tenon_dtype dtype, int64_t m, int64_t k, int64_t n,
                   shim_layout layout = SHIM_CONTIGUOUS) {
    const Array a = Small(dtype, {m, k}), b = Small(dtype, {k, n}), bias = Small(dtype, {n}),
                residual = Small(dtype, {m, n});
    ExpectSample(ResultAsUnprepared({"matmul", {a, b, bias, residual}}, layout),
                 [&](int64_t i) { return Dot(a, b, i) + bias[i % n] + residual[i]; });
  }

  void CheckConv(tenon_dtype dtype, const Shape &image, int64_t filters, int64_t groups,
                 const Grid &grid, shim_layout layout) {
    Shape weights = {filters, image[1] / groups}, shape = grid.Result(image);
    weights.insert(weights.end(), grid.kernel.begin(), grid.kernel.end());
    shape[1] = filters;
    const Array x = Small(dtype, image), weight = Small(dtype, weights),
                bias = Small(dtype, {filters}), residual = Small(dtype, shape);
    const Call call = {
        "conv",
        {x, weight, bias, residual},
        grid.With({{"groups", groups}, {"free_layout", true}, {"activation", "relu"}})};
    ExpectSample(ResultAsUnprepared(call, layout), [&](int64_t i) {
      const Shape at = CoordinatesOf(i, shape);
      return std::max(Convolve(x, weight, grid, at) + bias[at[1]] + residual[i], 0.0);
    });
  }
};

TEST_P(PreparedProducts, MatmulRoundEveryEdgeOfATile) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const auto &[m, k, n] : {std::tuple{1, 8, 8},
                                  {63, 56, 72},
                                  {65, 72, 56},
                                  {128, 768, 128},
                                  {3, 3080, 40},
                                  {200, 136, 264},
                                  {49, 418, 48},
                                  {17, 30, 80},
                                  {5, 7, 9}})
      CheckMatmul(dtype, m, k, n);
    for (int layout = 0; layout < SHIM_LAYOUT_COUNT; layout++)
      CheckMatmul(dtype, 9, 16, 24, shim_layout(layout));
  }
}

TEST_P(PreparedProducts, MatmulInLargeTiles) {
  if (!on_gpu()) return CheckMatmul(F32, 300, 200, 136);
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const auto &[m, k, n] : {std::tuple{2100, 200, 776},
                                  {6300, 520, 760},
                                  {4000, 72, 1152},
                                  {60000, 64, 56},
                                  {25000, 64, 256},
                                  {1500, 2056, 512}})
      CheckMatmul(dtype, m, k, n);
  }
}

TEST_P(PreparedProducts, MatmulTransposedWithEachActivationAndABroadcastResidual) {
  const std::pair<const char *, double (*)(double)> activations[] = {
      {"relu", [](double x) { return std::max(x, 0.0); }},
      {"relu6", [](double x) { return std::clamp(x, 0.0, 6.0); }},
      {"gelu", Gelu},
      {"gelu_tanh", [](double x) {
         return x / 2 * (1 + std::tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)));
       }}};
  for (const tenon_dtype dtype : kFloatTypes) {
    const Array a = Small(dtype, {2, 5, 16}), b = Small(dtype, {16, 24}),
                residual = Normal(dtype, {5, 24});
    Array transposed(dtype, {24, 16});
    for (int64_t i = 0; i < b.size(); i++) transposed[i % 24 * 16 + i / 24] = b[i];
    for (const auto &[name, function] : activations) {
      ExpectSample(
          PreparedResult(
              {"matmul", {a, transposed, {}, residual}, {{"trans_b", true}, {"activation", name}}}),
          [&, f = function](int64_t i) { return f(Dot(a, b, i) + residual[i % 120]); }, 4);
    }
  }
}

TEST_P(PreparedProducts, Float32KeepsItsAccuracyAtAnyScale) {
  auto info = Sized<tenon_device_info>();
  ASSERT_OK(tenon_runtime_device_info(runtime(), device(), &info));
  for (const double scale : {1.0, 1e-25, 1e25}) {
    const Array a = Normal(F32, {70, 1024}, 0, scale), b = Normal(F32, {1024, 72}, 0, 1.0 / 32);
    ExpectSample(
        PreparedResult({"matmul", {a, b}}), [&](int64_t i) { return Dot(a, b, i); },
        info.compute_capability == 90 ? 6 : 32, scale);
  }
}

// A huge value sets the scale of its neighbours, but is multiplied by zero.
TEST_P(PreparedProducts, Float32KeepsSmallValuesBesideHugeOnes) {
  for (const bool is_weight : {false, true}) {
    Array a = Normal(F32, {20, 128}), b = Normal(F32, {128, 16}, 0, 0.1);
    for (int row = 0; row < 20; row++) a[row * 128 + 3] = is_weight ? 0 : 1e18;
    std::fill_n(&b[3 * 16], 16, is_weight ? 1e18 : 0);
    ExpectSample(PreparedResult({"matmul", {a, b}}), [&](int64_t i) { return Dot(a, b, i); }, 16);
  }
}

TEST_P(PreparedProducts, InfinityAndNanReachOnlyTheirOwnResults) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    Array a = Small(dtype, {4, 72}), b = Small(dtype, {72, 16});
    a[72 + 5] = INFINITY, a[3 * 72 + 70] = NAN, b[9 * 16 + 2] = -INFINITY;
    ExpectSample(PreparedResult({"matmul", {a, b}}), [&](int64_t i) { return Dot(a, b, i); });

    Array x = Small(dtype, {1, 16, 6}), weight = Small(dtype, {16, 8, 3});
    x[9 * 6 + 2] = NAN;
    const Grid grid = {{3}, {1}, {1}, {1, 1}};
    ExpectSample(
        PreparedResult({"conv", {x, weight}, grid.With({{"groups", 2}, {"free_layout", true}})}),
        [&](int64_t i) { return Convolve(x, weight, grid, CoordinatesOf(i, x.shape)); });
  }
}

TEST_P(PreparedProducts, NanInAPictureReachesOnlyItsOwnWindows) {
  Array x = Small(F32, {1, 3, 12, 12}), weight = Small(F32, {8, 3, 3, 3});
  x[5 * 12 + 5] = NAN;
  const Grid grid = {{3, 3}, {2, 2}, {1, 1}, {0, 0, 0, 0}};
  ExpectSample(
      PreparedResult({"conv", {x, weight}, grid.With({{"free_layout", true}})}),
      [&](int64_t i) { return Convolve(x, weight, grid, CoordinatesOf(i, {1, 8, 5, 5})); });
}

TEST_P(PreparedProducts, ReportAFloat16ThatOverflows) {
  const Array a(F16, {3, 8}, 100), b(F16, {8, 8}, 100);
  Tensor y;
  EXPECT_INVALID(InvokePrepared({"matmul", {a, b}, {{"check_range", true}}}, &y), "float16",
                 "bf16");
  EXPECT_TRUE(Close(PreparedResult({"matmul", {a, b}}), Array(F16, {3, 8}, INFINITY)));
  EXPECT_TRUE(
      Close(PreparedResult({"matmul", {a, Array(F16, {8, 8}, 80)}, {{"check_range", true}}}),
            Array(F16, {3, 8}, 64000)));
}

TEST_P(PreparedProducts, ConvWithAnyWindow) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const shim_layout layout : {SHIM_CONTIGUOUS, SHIM_CHANNELS_LAST}) {
      CheckConv(dtype, {2, 72, 9, 11}, 40, 1, {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}, layout);
      CheckConv(dtype, {3, 16, 12, 9}, 72, 1, {{2, 3}, {2, 3}, {3, 1}, {0, 2, 3, 1}}, layout);
      CheckConv(dtype, {3, 64, 7, 7}, 16, 1, {{1, 1}, {2, 2}, {1, 1}, {0, 0, 0, 0}}, layout);
      CheckConv(dtype, {3, 64, 7, 7}, 16, 1, {{1, 1}, {1, 1}, {1, 1}, {0, 0, 0, 0}}, layout);
      CheckConv(dtype, {2, 96, 70}, 48, 2, {{16}, {1}, {1}, {8, 8}}, layout);
      CheckConv(dtype, {2, 32, 301}, 32, 1, {{3}, {2}, {1}, {0, 0}}, layout);
      CheckConv(dtype, {2, 8, 40}, 8, 1, {{3}, {9}, {150}, {150, 150}}, layout);
      CheckConv(dtype, {2, 8, 6, 6}, 8, 8, {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}, layout);
    }
  }
}

// On the CPU these are Winograd's, in patches of 2x2 results.
TEST_P(PreparedProducts, Dense3x3ConvRoundEveryEdgeOfAPatch) {
  for (const auto &[image, filters, padding] :
       {std::tuple<Shape, int, Shape>{{1, 16, 1, 1}, 16, {1, 1, 1, 1}},
        {{3, 32, 7, 7}, 80, {1, 1, 1, 1}},
        {{2, 16, 8, 5}, 48, {0, 0, 0, 0}},
        {{2, 48, 4, 9}, 16, {0, 4, 3, 1}},
        {{2, 256, 13, 22}, 32, {1, 1, 1, 1}}}) {
    for (const shim_layout layout : {SHIM_CONTIGUOUS, SHIM_CHANNELS_LAST})
      CheckConv(F32, image, filters, 1, {{3, 3}, {1, 1}, {1, 1}, padding}, layout);
  }
  CheckConv(F32, {1, 16, 9, 9}, 16, 1, {{3, 3}, {1, 2}, {1, 1}, {1, 1, 1, 1}}, SHIM_CHANNELS_LAST);
  CheckConv(F32, {1, 16, 9, 9}, 16, 1, {{3, 3}, {1, 1}, {2, 1}, {1, 1, 1, 1}}, SHIM_CHANNELS_LAST);
}

TEST_P(PreparedProducts, Dense3x3ConvKeepsItsAccuracyAndANanInItsOwnWindows) {
  Array x = Normal(F32, {1, 64, 9, 7}), weight = Normal(F32, {32, 64, 3, 3}, 0, 1.0 / 24);
  x[4 * 7 + 3] = NAN;
  const Grid grid = {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}};
  ExpectSample(
      PreparedResult(
          {"conv", {x, weight}, grid.With({{"free_layout", true}, {"activation", "gelu"}})}),
      [&](int64_t i) { return Gelu(Convolve(x, weight, grid, CoordinatesOf(i, {1, 32, 9, 7}))); },
      32);
}

// Winograd's sums of neighbours would turn these into NaN.
TEST_P(PreparedProducts, Dense3x3ConvKeepsInfiniteAndHugeValues) {
  for (const double value : {double{-INFINITY}, -0x1p127}) {
    for (const bool is_weight : {false, true}) {
      Array x = Small(F32, {2, 16, 5, 7}), weight = Small(F32, {80, 16, 3, 3});
      const Array bias = Small(F32, {80});
      Array &special = is_weight ? weight : x, &other = is_weight ? x : weight;
      for (double &sign : other.values) sign = sign < 0 ? -1 : 1;
      special[is_weight ? 70 * 16 * 9 + 4 : 2 * 7 + 3] = special[special.size() - 1] = value;
      const int64_t padding = !is_weight;
      const Grid grid = {{3, 3}, {1, 1}, {1, 1}, Shape(4, padding)};
      const Array y = PreparedResult(
          {"conv", {x, weight, bias}, grid.With({{"free_layout", true}, {"activation", "relu"}})});
      ExpectSample(
          y,
          [&](int64_t i) {
            const Shape at = CoordinatesOf(i, y.shape);
            return std::max(Convolve(x, weight, grid, at) + bias[at[1]], 0.0);
          },
          4);
    }
  }
}

// Winograd's transform of the filters rounds a tiny weight away, and makes a zero into noise.
TEST_P(PreparedProducts, Dense3x3ConvMultipliesAnInfinitePixelByTheExactWeight) {
  Array x = Small(F32, {1, 16, 4, 4}), weight = Normal(F32, {32, 16, 3, 3});
  x[5] = INFINITY;
  const double middles[] = {0x1p-30, -0x1p-30, 0};
  for (int64_t filter = 0; filter < 32; filter++) weight[filter * 16 * 9 + 4] = middles[filter % 3];
  const Grid grid = {{3, 3}, {1, 1}, {1, 1}, Shape(4, 0)};
  const Array y = PreparedResult({"conv", {x, weight}, grid.With({{"free_layout", true}})});
  ExpectSample(y, [&](int64_t i) { return Convolve(x, weight, grid, CoordinatesOf(i, y.shape)); });
}

TEST_P(PreparedProducts, ConvOfAFewChannels) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    CheckConv(dtype, {2, 3, 30, 33}, 64, 1, {{7, 7}, {2, 2}, {1, 1}, {3, 3, 3, 3}},
              SHIM_CONTIGUOUS);
    CheckConv(dtype, {2, 3, 32, 48}, 24, 1, {{16, 16}, {16, 16}, {1, 1}, {0, 0, 0, 0}},
              SHIM_CHANNELS_LAST);
    CheckConv(dtype, {2, 1, 1003}, 16, 1, {{10}, {5}, {1}, {0, 0}}, SHIM_GAPPED);
    CheckConv(dtype, {1, 5, 9, 9}, 8, 1, {{3, 3}, {1, 1}, {2, 1}, {1, 1, 1, 1}}, SHIM_CONTIGUOUS);
  }
}

TEST_P(PreparedProducts, DepthwiseConv) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const int64_t channels : {2, 15, 16, 40, 144}) {
      CheckConv(dtype, {2, channels, 7, 13}, channels, channels,
                {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}, SHIM_CHANNELS_LAST);
      CheckConv(dtype, {1, channels, 9, 22}, channels, channels,
                {{5, 2}, {2, 2}, {1, 3}, {2, 0, 1, 4}}, SHIM_CONTIGUOUS);
      CheckConv(dtype, {2, channels, 19}, channels, channels, {{7}, {1}, {1}, {9, 3}},
                SHIM_CHANNELS_LAST);
    }
    CheckConv(dtype, {1, 6, 5, 5}, 12, 6, {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
              SHIM_CHANNELS_LAST);
  }
}

TEST_P(PreparedProducts, ConvInLargeTiles) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    const int64_t images = on_gpu() ? 24 : 1;
    CheckConv(dtype, {images, 64, 28, 28}, 128, 1, {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}},
              SHIM_CHANNELS_LAST);
    CheckConv(dtype, {images, 96, 500}, 96, 2, {{8}, {1}, {1}, {4, 4}}, SHIM_CHANNELS_LAST);
  }
}

ON_EVERY_DEVICE(PreparedProducts);

}  // namespace

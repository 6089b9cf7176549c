// matmul, softmax, layer_norm and attention.
#include "tests/support/coordinates.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

std::vector<double> Softmax(std::vector<double> row) {
  const double largest = *std::max_element(row.begin(), row.end());
  double sum = 0;
  for (double &value : row) sum += value = std::exp(value - largest);
  for (double &value : row) value /= sum;
  return row;
}

std::vector<double> Normalized(std::vector<double> row) {
  double mean = 0, variance = 0;
  for (const double value : row) mean += value / row.size();
  for (const double value : row) variance += (value - mean) * (value - mean) / row.size();
  for (double &value : row) value = (value - mean) / std::sqrt(variance + 1e-5);
  return row;
}

class Layers : public DeviceTest {
 protected:
  // q is [2, heads, queries, 4], and k and v serve every head. The mask is [2, 1, 1, keys].
  void CheckAttention(tenon_dtype dtype, int64_t heads, int64_t queries, int64_t keys,
                      int64_t every) {
    const Array q = Normal(dtype, {2, heads, queries, 4}), k = Normal(dtype, {2, 1, keys, 4}),
                v = Normal(dtype, {2, 1, keys, 3});
    Array mask(dtype, {2, 1, 1, keys});
    mask[1] = mask[2 * keys - 1] = -INFINITY;
    const Call call = {"attention", {q, k, v, mask}};
    Array out = Results(call).at(0), expected = out;
    for (int64_t row = 0; row < 2 * heads * queries; row += every) {
      const int64_t first = row / (heads * queries) * keys;
      std::vector<double> scores(&mask[first], &mask[first] + keys);
      for (int64_t i = 0; i < keys * 4; i++)
        scores[i / 4] += q[row * 4 + i % 4] * k[first * 4 + i] / 2;
      scores = Softmax(scores);
      std::fill_n(&expected[row * 3], 3, 0);
      for (int64_t i = 0; i < keys * 3; i++)
        expected[row * 3 + i % 3] += scores[i / 3] * v[first * 3 + i];
    }
    EXPECT_TRUE(Close(out, expected, 16));
    if (every == 1) Conforms(call, {expected}, 16);
  }

  // Four heads of q share two of k and v. An empty shape stands for no mask.
  void CheckGroupedAttention(tenon_dtype dtype, int64_t queries, int64_t keys, int64_t depth,
                             bool is_causal, const Shape &masks) {
    const Array q = Normal(dtype, {2, 4, queries, depth}), k = Normal(dtype, {2, 2, keys, depth}),
                v = Normal(dtype, k.shape);
    const Array mask = Normal(F32, masks, 0, masks.empty() ? 1e-30 : 2);
    Array out = q;
    for (int64_t row = 0; row < 8 * queries; row++) {
      const int64_t first = row / queries / 2 * keys * depth;
      std::vector<double> scores(is_causal ? std::min(row % queries + 1, keys) : keys);
      for (size_t key = 0; key < scores.size(); key++) {
        for (int64_t i = 0; i < depth; i++)
          scores[key] += q[row * depth + i] * k[first + key * depth + i];
        scores[key] = scores[key] / std::sqrt(depth) +
                      mask[Project(row * keys + key, {2, 4, queries, keys}, masks)];
      }
      scores = Softmax(scores);
      std::fill_n(&out[row * depth], depth, 0);
      for (size_t i = 0; i < scores.size() * depth; i++)
        out[row * depth + i % depth] += scores[i / depth] * v[first + i];
    }
    Call call = {"attention", {q, k, v}, {{"is_causal", is_causal}}};
    if (!masks.empty()) call.inputs.emplace_back(mask);
    EXPECT_TRUE(Close(Results(call).at(0), out, 8, 2))
        << queries << "x" << keys << "x" << depth << " " << is_causal
        << testing::PrintToString(masks);
    if (queries == 17) Conforms(call, {out}, 8, 2);
  }
};

TEST_P(Layers, MatmulInEveryTypeWithVectorsAndBatches) {
  for (const tenon_dtype dtype : AllTypes()) {
    if (dtype == TENON_BOOL) continue;
    const Array a = Integers(dtype, {2, 1, 3, 5}, 0, 3), b = Integers(dtype, {4, 5, 2}, 0, 3),
                bias = Integers(dtype, {2}, 0, 3);
    Array out(dtype, {2, 4, 3, 2});
    for (int64_t i = 0; i < out.size(); i++) {
      const Shape at = CoordinatesOf(i, out.shape);
      out[i] = bias[at[3]];
      for (int64_t k = 0; k < 5; k++)
        out[i] +=
            a[IndexOf({at[0], 0, at[2], k}, a.shape)] * b[IndexOf({at[1], k, at[3]}, b.shape)];
    }
    Conforms({"matmul", {a, b, bias}}, {out});
    const Array vector(dtype, {2}, {1, 2}), matrix(dtype, {2, 2}, {1, 2, 3, 4});
    Conforms({"matmul", {vector, vector}}, {Array(dtype, {}, 5)});
    Conforms({"matmul", {vector, matrix, vector}}, {Array(dtype, {2}, {8, 12})});
    Conforms({"matmul", {matrix, vector, vector}}, {Array(dtype, {2}, {6, 13})});
    Conforms({"matmul", {Array(dtype, {2, 0}), Array(dtype, {0})}}, {Array(dtype, {2})});
    if (dtype >= TENON_FLOAT16)
      Conforms({"matmul", {vector, vector}, {{"alpha", 0.5}}}, {Array(dtype, {}, 2.5)});
  }
  const Array x(F32, {2, 3});
  Refuses({"matmul", {x, x}}, {"inner sizes", "[2, 3]"});
  Refuses({"matmul", {x, Array(F32, {3}), x}}, {"bias has shape [2, 3]", "[2]"});
}

TEST_P(Layers, SoftmaxOfShortAndLongRows) {
  for (const tenon_dtype dtype : kFloatTypes) {
    for (const int64_t length : {1, 31, 129, 5000}) {
      const Array x = Normal(dtype, {2, length, 3}, 100, 3);
      Array y = x;
      for (int64_t row = 0; row < 6; row++) {
        std::vector<double> values(length);
        for (int64_t i = 0; i < length; i++) values[i] = x[IndexOf({row / 3, i, row % 3}, x.shape)];
        values = Softmax(values);
        for (int64_t i = 0; i < length; i++) y[IndexOf({row / 3, i, row % 3}, x.shape)] = values[i];
      }
      Conforms({"softmax", {x}, {{"dim", 1}}}, {y}, dtype == TENON_FLOAT64 ? 64 : 8, 0.01);
    }
    const Array masked(dtype, {2, 2}, {-INFINITY, -INFINITY, -INFINITY, 3});
    Conforms({"softmax", {masked}}, {Array(dtype, {2, 2}, {NAN, NAN, 0, 1})});
    Conforms({"softmax", {masked}, {{"nan_to_zero", true}}}, {Array(dtype, {2, 2}, {0, 0, 0, 1})});
  }
}

TEST_P(Layers, LayerNormFarFromZeroWithAnyBroadcast) {
  for (const tenon_dtype dtype : kFloatTypes) {
    for (const auto &[width, weights] :
         {std::pair{33, Shape{33}}, {4100, {4100}}, {5, {3, 1}}, {5, {2, 1, 1}}}) {
      const bool is_half = tenon_dtype_size(dtype) == 2, is_row = weights.size() == 1;
      const Array x = Normal(dtype, {3, width}, 2000, 20), weight = Integers(dtype, weights, 1, 2),
                  bias = Normal(dtype, weights);
      const tenon_dtype wide = is_half ? F32 : dtype;
      Array mean(wide, {3, 1}), invstd = mean,
                                y(dtype, weights.size() == 3 ? Shape{2, 3, width} : x.shape);
      std::vector<long double> sums(3), squares(3);
      for (int64_t i = 0; i < x.size(); i++) sums[i / width] += x[i];
      for (int64_t i = 0; i < x.size(); i++)
        squares[i / width] += std::pow(x[i] - sums[i / width] / width, 2);
      for (int row = 0; row < 3; row++)
        mean[row] = sums[row] / width, invstd[row] = 1 / std::sqrt(squares[row] / width + 1e-5);
      for (int64_t i = 0; i < y.size(); i++) {
        const int64_t row = i / width % 3, at = Project(i, y.shape, weights);
        y[i] = (x[i % x.size()] - sums[row] / width) * invstd[row] * weight[at] + bias[at];
      }
      // A float64 mean of 2,000 is rounded to a hundred last places of the spread.
      Conforms({"layer_norm", {x, weight, bias}, {{"return_statistics", true}}}, {y, mean, invstd},
               dtype == TENON_FLOAT64 ? 1024 : 8, is_row ? 1 : 4);
    }
  }
  Refuses({"layer_norm", {Array(F32, {2, 3}), Array(F32, {2})}}, {"weight [2] and x [2, 3]"});
}

TEST_P(Layers, LayerNormWithAResidualAndMixedTypes) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const auto &[rows, width, shared] : {std::tuple{3, 8, false},
                                              {600, 264, false},
                                              {3, 1032, true},
                                              {2, 8192, false},
                                              {3, 33, false}}) {
      const Array x = Normal(dtype, {rows, width}, 5),
                  residual = Normal(dtype, {shared ? 1 : rows, width});
      const Array weight = Normal(F32, {width}), bias = Normal(F32, {width});
      const tenon_dtype other = dtype == F32 ? TENON_FLOAT16 : F32;
      Array y(other, x.shape);
      for (int64_t row = 0; row < rows; row++) {
        std::vector<double> sums(width);
        for (int64_t i = 0; i < width; i++)
          sums[i] = x[row * width + i] + residual[(shared ? 0 : row * width) + i];
        sums = Normalized(sums);
        for (int64_t i = 0; i < width; i++) y[row * width + i] = sums[i] * weight[i] + bias[i];
      }
      Conforms({"layer_norm", {x, weight, bias, residual}, {{"dtype", tenon_dtype_name(other)}}},
               {y}, 16, 2);
    }
  }
}

TEST_P(Layers, LayerNormOfEachChannel) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const int64_t length : {2, 64, 2500}) {
      const Array x = Normal(dtype, {2, 8, length}, 3), weight = Normal(F32, {8, 1}),
                  bias = Normal(F32, {8, 1});
      Array y = x;
      for (int64_t row = 0; row < 16; row++) {
        const std::vector<double> plain =
            Normalized({&x.values[row * length], &x.values[row * length] + length});
        for (int64_t i = 0; i < length; i++)
          y[row * length + i] = plain[i] * weight[row % 8] + bias[row % 8];
      }
      Conforms({"layer_norm", {x, weight, bias}}, {y}, length == 2 ? 512 : 16, 2);
    }
  }
}

TEST_P(Layers, AttentionWithGroupedHeadsAtEachDepth) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    for (const auto &[queries, keys, depth] : {std::tuple{1, 1, 8},
                                               {17, 65, 32},
                                               {70, 64, 64},
                                               {130, 130, 40},
                                               {5, 97, 128},
                                               {5, 9, 6}}) {
      for (const bool is_causal : {false, true}) {
        for (const Shape &mask : {Shape{}, {2, 1, 1, keys}, {queries, 1}, {4, queries, keys}})
          CheckGroupedAttention(dtype, queries, keys, depth, is_causal, mask);
      }
    }
  }
}

TEST_P(Layers, AttentionOfARowThatSeesNothing) {
  for (const tenon_dtype dtype : kNarrowFloatTypes) {
    const Array ones(dtype, {2, 8}, 1), mask(F32, {2, 2}, {-INFINITY, -INFINITY, -3.4e38, -3.4e38});
    Array out = ones;
    std::fill_n(&out[0], 8, NAN);
    Conforms({"attention", {ones, ones, ones, mask}}, {out});
    std::fill_n(&out[0], 8, 0);
    Conforms({"attention", {ones, ones, ones, mask}, {{"nan_to_zero", true}}}, {out});
  }
}

TEST_P(Layers, AttentionWithAMaskAndSharedKeys) {
  for (const tenon_dtype dtype : kFloatTypes) CheckAttention(dtype, 3, 5, 7, 1);
  const Array x(F32, {2, 3});
  Refuses({"attention", {x, x, Array(F32, {3, 3})}}, {"[..., S, E]"});
  Refuses({"attention", {x, x, x, x}}, {"mask [2, 3] and the scores [2, 2]"});
}

TEST_P(Layers, AttentionKeepsItsScoresInBoundedScratch) {
  const int64_t scale = on_gpu() ? 32 : 1;
  CheckAttention(F32, 5, 300 * scale, 1000, 997);
  CheckAttention(F32, 1, 2500 * scale, 1000, 997);
  EXPECT_LT(request_stats().peak_bytes, 1.25 * (scale << 22));
}

ON_EVERY_DEVICE(Layers);

}  // namespace

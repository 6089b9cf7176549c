#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;
constexpr double kEps = 1e-5;

tenon_dtype ParameterType(tenon_dtype dtype) { return dtype == TENON_FLOAT64 ? dtype : F32; }

// The maths, in two passes, and in long double so that it also judges float64.
struct Reference {
  explicit Reference(const Array &x)
      : x(x),
        channels(x.shape[1]),
        count(static_cast<double>(x.size()) / static_cast<double>(channels)),
        inner(x.size() / (x.shape[0] * channels)) {
    mean = Mean([&](int64_t i) { return x[i]; });
    variance = Mean([&](int64_t i) { return Deviation(i) * Deviation(i); });
  }

  int64_t channel(int64_t i) const { return i / inner % channels; }
  long double Deviation(int64_t i) const { return x[i] - mean[channel(i)]; }
  long double Invstd(int64_t c) const { return 1 / std::sqrt(variance[c] + kEps); }
  long double Normalized(int64_t i) const { return Deviation(i) * Invstd(channel(i)); }

  template <typename Term>
  std::vector<long double> Mean(Term term) const {
    std::vector<long double> sums(channels);
    for (int64_t i = 0; i < x.size(); i++) sums[channel(i)] += term(i);
    for (long double &sum : sums) sum /= count;
    return sums;
  }

  template <typename Value>
  static Array Tabulate(Array array, Value value) {
    for (int64_t i = 0; i < array.size(); i++) array[i] = static_cast<double>(value(i));
    return array;
  }
  template <typename Value>
  Array PerChannel(Value value) const {
    return Tabulate(Array(ParameterType(x.dtype), {channels}), value);
  }

  Outputs Forward(const Array &weight, const Array &bias) const {
    return {
        Tabulate(x,
                 [&](int64_t i) { return Normalized(i) * weight[channel(i)] + bias[channel(i)]; }),
        PerChannel([&](int64_t c) { return mean[c]; }),
        PerChannel([&](int64_t c) { return Invstd(c); })};
  }

  Outputs Backward(const Array &grad, const Array &weight, bool training) const {
    const auto plain = Mean([&](int64_t i) { return grad[i]; });
    const auto projected = Mean([&](int64_t i) { return grad[i] * Normalized(i); });
    const auto grad_x = [&](int64_t i) {
      const int64_t c = channel(i);
      return (grad[i] - (training ? plain[c] + Normalized(i) * projected[c] : 0)) * Invstd(c) *
             weight[c];
    };
    return {Tabulate(x, grad_x), PerChannel([&](int64_t c) { return projected[c] * count; }),
            PerChannel([&](int64_t c) { return plain[c] * count; })};
  }

  const Array &x;
  int64_t channels;
  double count;
  int64_t inner;
  std::vector<long double> mean, variance;
};

class BatchNorm : public DeviceTest {
 protected:
  void Check(tenon_dtype dtype, const Shape &shape) { Check(Normal(dtype, shape, 1, 2), true); }
  void CheckOnce(tenon_dtype dtype, const Shape &shape) {
    Check(Normal(dtype, shape, 1, 2), false);
  }

  void Check(const Array &x, bool every_layout) {
    const auto gives = [&](const Call &call, const Outputs &expected, double roundings,
                           double scale) {
      if (every_layout) return Conforms(call, expected, roundings, scale);
      const std::vector<Array> results = Results(call);
      for (size_t i = 0; i < expected.size(); i++)
        EXPECT_TRUE(Close(results.at(i), *expected[i], roundings, scale)) << call.op << " " << i;
    };
    const Shape &shape = x.shape;
    SCOPED_TRACE(tenon_dtype_name(x.dtype) + testing::PrintToString(shape));
    const tenon_dtype parameter = ParameterType(x.dtype);
    const Array grad = Normal(x.dtype, shape);
    const Array weight = Normal(parameter, {shape[1]}), bias = Normal(parameter, {shape[1]});
    Reference reference(x);
    const double sum_scale = std::sqrt(reference.count);
    const Outputs trained = reference.Forward(weight, bias);
    gives({"batch_norm", {x, weight, bias}, {{"training", true}}}, trained, 32, 2);
    gives({"batch_norm_backward", {grad, x, weight, trained[1], trained[2]}},
          reference.Backward(grad, weight, true), 32, sum_scale);

    const Array mean = Normal(parameter, {shape[1]}),
                variance = Integers(parameter, {shape[1]}, 1, 9);
    reference.mean.assign(mean.values.begin(), mean.values.end());
    reference.variance.assign(variance.values.begin(), variance.values.end());
    const Outputs inferred = reference.Forward(weight, bias);
    gives({"batch_norm", {x, weight, bias, mean, variance}}, {inferred[0]}, 8, 2);
    gives({"batch_norm_backward", {grad, x, weight, mean, inferred[2]}, {{"training", false}}},
          reference.Backward(grad, weight, false), 32, sum_scale);
  }
};

TEST_P(BatchNorm, SmallShapesInEveryType) {
  for (const tenon_dtype dtype : kFloatTypes) {
    for (const Shape &shape : {Shape{9, 3}, {3, 2, 3}, {2, 5, 7, 7}, {2, 8, 4, 2, 4}})
      Check(dtype, shape);
  }
}

TEST_P(BatchNorm, ManyChannels) {
  Check(F32, {8, 1030});
  Check(F32, {3, 300, 5});
  Check(F32, {20, 2100});
  Check(TENON_FLOAT16, {120, 301, 7});
  Check(TENON_FLOAT64, {60, 601, 2});
}

// The samples lie apart, or the gradient would be a small difference of large terms.
TEST_P(BatchNorm, TwoSamplesOfManyChannels) {
  Array x = Integers(F32, {2, 9001}, 1, 9);
  for (int64_t i = 0; i < x.shape[1]; i++) x[i] = -x[i];
  Check(x, true);
}

// Planes of every length past a whole number of vectors: held, read twice, and summed in parts.
TEST_P(BatchNorm, PlanesThatStartBetweenVectors) {
  for (int64_t left_over = 1; left_over < 8; left_over++) {
    CheckOnce(TENON_FLOAT16, {9, 3, 600 + left_over});
    CheckOnce(TENON_BFLOAT16, {99, 3, 1800 + left_over});
    if (left_over < 4) CheckOnce(F32, {9, 3, 600 + left_over});
  }
  CheckOnce(TENON_FLOAT16, {500, 2, 7, 7});
  CheckOnce(TENON_FLOAT16, {3, 5, 6, 6});
  Check(TENON_FLOAT64, {3, 3, 2049});
  CheckOnce(F32, {9, 35, 2001});
  for (const int64_t length : {2001, 2004}) CheckOnce(TENON_FLOAT16, {17, 35, length});
}

// Tiles of every width, shared by two to eight blocks, whose threads hold few rows or many.
TEST_P(BatchNorm, TilesThatSeveralBlocksShare) {
  for (const Shape &shape : {Shape{1025, 1}, {515, 70}, {530, 301}, {513, 30, 3}})
    CheckOnce(F32, shape);
  CheckOnce(TENON_FLOAT16, {513, 1201});
}

TEST_P(BatchNorm, ChannelsLastWithAPartialTile) {
  for (const tenon_dtype dtype : kFloatTypes) {
    Check(dtype, {1027, 40});
    Check(dtype, {1027, tenon_dtype_size(dtype) == 2 ? 34 : 33});
  }
}

TEST_P(BatchNorm, TilesLongerThanTheirThreadsHold) {
  CheckOnce(TENON_BFLOAT16, {70001, 2});
  CheckOnce(TENON_FLOAT16, {2101, 901});
  CheckOnce(F32, {61, 9001});
}

TEST_P(BatchNorm, ChannelsLastWithAPartialTileAndStep) {
  for (const tenon_dtype dtype : kFloatTypes) {
    CheckOnce(dtype, {16401, 40});
    CheckOnce(dtype, {16399, tenon_dtype_size(dtype) == 2 ? 34 : 33});
  }
  CheckOnce(TENON_FLOAT16, {16401, 24});  // A single step.
}

TEST_P(BatchNorm, ChannelsLastInRowsOfHalfVectors) {
  CheckOnce(F32, {16401, 34});
  CheckOnce(TENON_FLOAT16, {16399, 36});
  CheckOnce(TENON_BFLOAT16, {16401, 36});
}

TEST_P(BatchNorm, ChannelsLastThatOverflowsSharedMemory) {
  for (const Shape &shape : {Shape{861, 2152}, {645, 2146}, {645, 2145}}) {
    const Array x = Normal(TENON_FLOAT64, shape, 1, 2), grad = Normal(TENON_FLOAT64, shape);
    const Array ones(TENON_FLOAT64, {shape[1]}, 1), zeros(TENON_FLOAT64, {shape[1]});
    const Reference reference(x);
    const Outputs forward = reference.Forward(ones, zeros),
                  backward = reference.Backward(grad, ones, true);
    EXPECT_TRUE(
        Close(Results({"batch_norm", {x}, {{"training", true}}}).at(0), *forward[0], 32, 2));
    EXPECT_TRUE(
        Close(Results({"batch_norm_backward", {grad, x, ones, forward[1], forward[2]}}).at(0),
              *backward[0], 32, 2));
  }
}

TEST_P(BatchNorm, ChannelsTooLargeForOneBlock) {
  Check(F32, {3, 2, 6000});
  Check(F32, {17000, 3});
  Check(TENON_FLOAT16, {9000, 12});
  Check(TENON_FLOAT64, {3000, 2, 3});
  Check(TENON_FLOAT16, {5, 2, 6600});
  Check(TENON_BFLOAT16, {33000, 2});
}

TEST_P(BatchNorm, ColumnsTooLongForOneCluster) {
  CheckOnce(F32, {110001, 3});
  CheckOnce(TENON_FLOAT16, {30000, 12});
  CheckOnce(TENON_FLOAT64, {50001, 2, 3});
  CheckOnce(TENON_BFLOAT16, {170000, 2});
  CheckOnce(TENON_FLOAT16, {40001, 17});
}

TEST_P(BatchNorm, LongChannelsOfShortPlanes) {
  for (const int64_t plane : {11, 12, 13}) CheckOnce(F32, {20001, 3, plane});
  for (const int64_t plane : {11, 13}) CheckOnce(TENON_FLOAT64, {20001, 3, plane});
  for (const int64_t plane : {23, 24, 25}) CheckOnce(TENON_FLOAT16, {20001, 3, plane});
}

TEST_P(BatchNorm, LoneSampleWithLongPlanes) {
  CheckOnce(F32, {1, 3, 200001});
  CheckOnce(TENON_BFLOAT16, {1, 3, 400001});
}

TEST_P(BatchNorm, LongColumnsInEveryLayout) {
  Check(F32, {20001, 3, 13});
  Check(TENON_FLOAT16, {20001, 3, 5});
  Check(F32, {16401, 28});
  Check(TENON_FLOAT16, {16399, 26});
  Check(F32, {110001, 3});
  Check(TENON_FLOAT16, {30000, 12});
}

TEST_P(BatchNorm, MoreElementsThanGetAThreadEach) {
  Check(F32, {37, 151, 7, 7});
  Check(TENON_FLOAT16, {12501, 7, 3});
}

TEST_P(BatchNorm, WeightAndBiasAreOptional) {
  const Array x = Normal(F32, {4, 3, 5}), grad = Normal(F32, {4, 3, 5}), ones(F32, {3}, 1);
  const Outputs trained = Reference(x).Forward(ones, Array(F32, {3}));
  Conforms({"batch_norm", {x}, {{"training", true}}}, trained, 16);
  Conforms({"batch_norm_backward", {grad, x, std::nullopt, trained[1], trained[2]}},
           Reference(x).Backward(grad, ones, true), 64, 4);
}

TEST_P(BatchNorm, UpdatesRunningStatisticsInAnyLayout) {
  const Array x = Normal(F32, {6, 3, 5}, 2, 3);
  const Reference reference(x);
  const Call call = {"batch_norm",
                     {x, std::nullopt, std::nullopt, Array(F32, {3}, 4), Array(F32, {3}, 8)},
                     {{"training", true}, {"momentum", 0.25}}};
  for (const shim_layout layout : {SHIM_CONTIGUOUS, SHIM_GAPPED}) {
    std::vector<Tensor> inputs = UploadInputs(call, layout), outputs;
    ASSERT_OK(Invoke(call, inputs, &outputs));
    EXPECT_TRUE(Close(Download(inputs[3]),
                      reference.PerChannel([&](int64_t c) { return 3 + reference.mean[c] / 4; }),
                      2));
    EXPECT_TRUE(Close(Download(inputs[4]), reference.PerChannel([&](int64_t c) {
      return 6 + reference.variance[c] * 30 / 29 / 4;
    }),
                      2));
    EXPECT_TRUE(GuardsIntact(inputs[3]) && GuardsIntact(inputs[4]));
  }
}

TEST_P(BatchNorm, EveryMethodUpdatesRunningStatisticsOnceAndWorksInPlace) {
  for (const Shape &shape : {Shape{16401, 32},
                             {20, 2100},
                             {9000, 3},
                             {110001, 3},
                             {20001, 3, 13},
                             {2, 2, 9000},
                             {300, 1101},
                             {9, 3, 601}}) {
    SCOPED_TRACE(testing::PrintToString(shape));
    const Array x = Normal(F32, shape, 2, 3), ones(F32, {shape[1]}, 1), zeros(F32, {shape[1]});
    const Reference reference(x);
    const Call call = {
        "batch_norm", {x, ones, zeros, ones, ones}, {{"training", true}, {"momentum", 0.5}}};
    for (const bool in_place : {false, true}) {
      std::vector<Tensor> inputs = UploadInputs(call), outputs = {in_place ? inputs[0] : Tensor()};
      ASSERT_OK(Invoke(call, inputs, &outputs));
      EXPECT_TRUE(Close(Download(outputs[0]), *reference.Forward(ones, zeros)[0], 32, 2));
      EXPECT_TRUE(
          Close(Download(inputs[3]),
                reference.PerChannel([&](int64_t c) { return (1 + reference.mean[c]) / 2; }), 2));
    }
  }
}

TEST_P(BatchNorm, IsAccurateWhenTheMeanDwarfsTheSpread) {
  EXPECT_TRUE(Close(
      Results({"batch_norm", {Array(F32, {2, 1}, {9999, 10001})}, {{"training", true}}}).at(0),
      Array(F32, {2, 1}, {-0.999995, 0.999995}), 2));
  for (const Shape &shape :
       {Shape{50, 3, 7}, {20000, 2}, {170000, 2}, {2, 2, 9000}, {24600, 16}, {50, 2048}}) {
    const Array x = Normal(F32, shape, 1e5, 0.1), grad = Normal(F32, shape, 1),
                ones(F32, {shape[1]}, 1);
    const Reference reference(x);
    const std::vector<Array> forward = Results({"batch_norm", {x}, {{"training", true}}});
    EXPECT_TRUE(Close(forward.at(0), *reference.Forward(ones, Array(F32, {shape[1]}))[0], 8));
    const std::vector<Array> backward =
        Results({"batch_norm_backward", {grad, x, ones, forward.at(1), forward.at(2)}});
    const Outputs expected = reference.Backward(grad, ones, true);
    EXPECT_TRUE(Close(backward.at(0), *expected[0], 16, 10));
    EXPECT_TRUE(Close(backward.at(1), *expected[1], 16, std::sqrt(reference.count)));
  }
}

// The sums are taken round the median of the first, middle and last elements.
TEST_P(BatchNorm, IsAccurateWhereverOneOutlierLies) {
  for (const int64_t place : {0, 500, 999}) {
    for (const double outlier : {-1e7, 1e7}) {
      Array x = Normal(TENON_FLOAT64, {1000, 1});
      x[place] = outlier;
      const Reference reference(x);
      EXPECT_TRUE(Close(Results({"batch_norm", {x}, {{"training", true}}}).at(2),
                        reference.PerChannel([&](int64_t c) { return reference.Invstd(c); }), 32,
                        0))
          << place;
    }
  }
}

TEST_P(BatchNorm, KeepsNanAndInfinityWithinTheirChannel) {
  const std::vector<Array> out = Results({"batch_norm",
                                          {Array(F32, {2, 3}, {NAN, INFINITY, 1, 0, 0, 3})},
                                          {{"training", true}, {"eps", 0}}});
  EXPECT_TRUE(Close(out.at(0), Array(F32, {2, 3}, {NAN, NAN, -1, NAN, NAN, 1})));
}

// A GPU's blocks mark a sum that has not come yet with these bits.
TEST_P(BatchNorm, TakesNanWithEveryBitSet) {
  const Array x(TENON_FLOAT64, {24600, 16}, NAN);
  std::vector<Tensor> inputs = {Upload(x)}, outputs;
  if (on_gpu()) gpu_fill(tenon_request_stream(request_), inputs[0].data, 2 * x.size(), -1);
  ASSERT_OK(Invoke({"batch_norm", {}, {{"training", true}}}, inputs, &outputs));
  EXPECT_TRUE(Close(Download(outputs[0]), x));
}

TEST_P(BatchNorm, TakesMoreSamplesThanAGridHasRows) {
  const Call call = {"batch_norm",
                     {Array(F32, {65536, 1, 1, 1}, 3), std::nullopt, std::nullopt,
                      Array(F32, {1}, 1), Array(F32, {1}, 4)}};
  EXPECT_TRUE(Close(Results(call).at(0), Array(F32, {65536, 1, 1, 1}, 2 / std::sqrt(4 + kEps)), 2));
}

TEST_P(BatchNorm, KeepsChannelsLastAndWorksInPlace) {
  const Array x = Normal(F32, {2, 3, 4, 5});
  const Call call = {"batch_norm", {x}, {{"training", true}}};
  std::vector<Tensor> inputs = UploadInputs(call, SHIM_CHANNELS_LAST), allocated, in_place = inputs;
  ASSERT_OK(Invoke(call, inputs, &allocated));
  EXPECT_EQ(allocated[0].steps(), inputs[0].steps());
  ASSERT_OK(Invoke(call, inputs, &in_place));
  EXPECT_TRUE(Close(Download(inputs[0]), Download(allocated[0])));
}

TEST_P(BatchNorm, HandlesEmptyTensors) {
  const Array x(F32, {0, 3, 2}), zeros(F32, {3}), ones(F32, {3}, 1), none(F32, {0});
  Conforms({"batch_norm", {x, ones, zeros, zeros, ones}}, {x});
  Conforms({"batch_norm", {x, ones, zeros, zeros, ones}, {{"training", true}}}, {x, zeros, zeros});
  Conforms({"batch_norm_backward", {x, x, ones, zeros, ones}}, {x, zeros, zeros});
  Conforms({"batch_norm", {Array(F32, {4, 0})}, {{"training", true}}},
           {Array(F32, {4, 0}), none, none});
}

TEST_P(BatchNorm, RefusesBadInput) {
  const Array x(F32, {2, 3}), p(F32, {3});
  const auto none = std::nullopt;
  Refuses({"batch_norm", {p}}, {"x has shape [3]", "rank"});
  Refuses({"batch_norm", {Array(TENON_INT64, {2, 3})}}, {"x has dtype int64"});
  Refuses({"batch_norm", {x, p, p}}, {"running_mean", "required"});
  Refuses({"batch_norm", {x, p, p, p, none}, {{"training", true}}}, {"running_var", "together"});
  Refuses({"batch_norm", {x, Array(F32, {4}), p, p, p}}, {"weight has shape [4]", "[3]"});
  Refuses({"batch_norm", {Array(TENON_FLOAT16, {2, 3}), p, Array(TENON_FLOAT16, {3}), p, p}},
          {"bias has dtype float16", "float32"});
  Refuses({"batch_norm", {x, p, p, p, p}, {{"eps", -1}}}, {"eps is -1"});
  Refuses({"batch_norm", {Array(F32, {1, 3})}, {{"training", true}}}, {"more than 1 value"});
  Refuses({"batch_norm_backward", {Array(F32, {3, 3}), x, p, p, p}}, {"grad_y has shape [3, 3]"});
  Refuses({"batch_norm_backward", {x, x, p, p}}, {"invstd is required"});

  std::vector<Tensor> inputs = UploadInputs({"", {x, none, none, p, none}}), outputs;
  inputs[4] = inputs[3];
  EXPECT_INVALID(Invoke({"batch_norm", {}, {{"training", true}}}, inputs, &outputs), "running_mean",
                 "overlaps running_var");
}

ON_EVERY_DEVICE(BatchNorm);

}  // namespace

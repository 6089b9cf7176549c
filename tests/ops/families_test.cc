// Every row of tenon/op_families.h. A new row needs only its reference here.
#include <numeric>
#include <set>

#include "tests/support/coordinates.h"
#include "tests/support/harness.h"

namespace {

namespace reference {

double abs(double x) { return std::abs(x); }
double floor(double x) { return std::floor(x); }
double ceil(double x) { return std::ceil(x); }
double exp(double x) { return std::exp(x); }
double log(double x) { return std::log(x); }
double sin(double x) { return std::sin(x); }
double cos(double x) { return std::cos(x); }
double tan(double x) { return std::tan(x); }
double asin(double x) { return std::asin(x); }
double acos(double x) { return std::acos(x); }
double atan(double x) { return std::atan(x); }
double sinh(double x) { return std::sinh(x); }
double cosh(double x) { return std::cosh(x); }
double asinh(double x) { return std::asinh(x); }
double acosh(double x) { return std::acosh(x); }
double atanh(double x) { return std::atanh(x); }
double expm1(double x) { return std::expm1(x); }
double log1p(double x) { return std::log1p(x); }
double neg(double x) { return 0 - x; }
double round(double x) { return std::isfinite(x) ? x - std::remainder(x, 1) : x; }
double sigmoid(double x) { return (1 + std::tanh(x / 2)) / 2; }
double relu(double x) { return std::isnan(x) ? x : std::max(x, 0.0); }
double relu6(double x) { return std::clamp(x, 0.0, 6.0); }
double sqrt(double x) { return std::sqrt(x); }
double tanh(double x) { return std::tanh(x); }
double erf(double x) { return std::erf(x); }
double gelu(double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }
double gelu_tanh(double x) {
  return x / (1 + std::exp(-std::sqrt(8 / M_PI) * (x + 0.044715 * std::pow(x, 3))));
}

double add(double a, double b) { return b + a; }
double sub(double a, double b) { return -b + a; }
double mul(double a, double b) { return b * a; }
double div(double a, double b) { return a / b; }
double fmod(double a, double b) { return std::fmod(a, b); }
double remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest * b < 0 ? rest + b : rest;
}
double pow(double a, double b) { return std::pow(a, b); }
double maximum(double a, double b) { return std::isunordered(a, b) ? NAN : std::max(a, b); }
double minimum(double a, double b) { return -maximum(-a, -b); }

double equal(double a, double b) { return b == a; }
double not_equal(double a, double b) { return !(b == a); }
double greater(double a, double b) { return std::isgreater(a, b); }
double less(double a, double b) { return std::isless(a, b); }
double logical_or(double a, double b) { return static_cast<bool>(a) || static_cast<bool>(b); }
double greater_equal(double a, double b) { return std::isgreaterequal(a, b); }
double less_equal(double a, double b) { return std::islessequal(a, b); }
double logical_and(double a, double b) { return static_cast<bool>(a) && static_cast<bool>(b); }

double sum(const std::vector<double> &terms) {
  return static_cast<double>(std::accumulate(terms.begin(), terms.end(), 0.0L));
}
double prod(const std::vector<double> &terms) {
  return static_cast<double>(
      std::accumulate(terms.begin(), terms.end(), 1.0L, std::multiplies<>()));
}
double amax(const std::vector<double> &terms) {
  return std::accumulate(terms.begin(), terms.end(), -HUGE_VAL, maximum);
}
double amin(const std::vector<double> &terms) {
  return std::accumulate(terms.begin(), terms.end(), HUGE_VAL, minimum);
}
double mean(const std::vector<double> &terms) { return sum(terms) / terms.size(); }
double l2_norm(const std::vector<double> &terms) {
  return static_cast<double>(
      std::sqrt(std::inner_product(terms.begin(), terms.end(), terms.begin(), 0.0L)));
}

}  // namespace reference

#define WITH_REFERENCE(op, ...) std::pair{#op, &reference::op},

const std::vector<double> kSpecial = {-1, 0, 2, 1e-6, 60000, NAN, INFINITY, -INFINITY};

const std::set<std::string> kLooseOnCuda = {"tan", "sinh", "asinh", "acosh", "atanh"};

class Families : public DeviceTest {
 protected:
  void CheckBinary(const char *op, double (*formula)(double, double), const Array &a,
                   const Array &b, const Shape &shape, tenon_dtype result, double roundings = 0) {
    std::vector<double> out(Array(a.dtype, shape).size());
    for (size_t i = 0; i < out.size(); i++) {
      const auto index = static_cast<int64_t>(i);
      out[i] = formula(a[Project(index, shape, a.shape)], b[Project(index, shape, b.shape)]);
    }
    Conforms({op, {a, b}}, {Array(result, shape, out)}, roundings);
  }

  void CheckReduction(const char *op, double (*formula)(const std::vector<double> &),
                      const Array &x, const Shape &dims, bool keepdim) {
    Shape kept = x.shape, dropped;
    const auto rank = static_cast<int64_t>(kept.size());
    for (int64_t i = 0; i < rank; i++) {
      const bool is_reduced = dims.empty() || std::count(dims.begin(), dims.end(), i) ||
                              std::count(dims.begin(), dims.end(), i - rank);
      if (is_reduced) kept[i] = 1;
      if (!is_reduced) dropped.push_back(kept[i]);
    }
    std::vector<std::vector<double>> terms(Array(x.dtype, kept).size());
    for (int64_t i = 0; i < x.size(); i++) terms[Project(i, x.shape, kept)].push_back(x[i]);
    std::vector<double> y(terms.size());
    std::transform(terms.begin(), terms.end(), y.begin(), formula);
    // A sum's roundings are those of its partial sums. A half's one rounding dwarfs them.
    const bool is_half = tenon_dtype_size(x.dtype) == 2;
    Conforms({op, {x}, {{"dims", dims}, {"keepdim", keepdim}}},
             {Array(x.dtype, keepdim ? kept : dropped, y)}, is_half ? 1 : 16,
             is_half || terms.empty() ? 1 : std::sqrt(terms[0].size() + 1));
  }
};

TEST_P(Families, UnaryOpsInEveryTypeAndLayout) {
  for (const auto &[op, formula] : {TENON_UNARY_OPS(WITH_REFERENCE)}) {
    for (const tenon_dtype dtype : kFloatTypes) {
      for (const Array &x : {Array(dtype, {8}, kSpecial), Normal(dtype, {}), Normal(dtype, {0}),
                             Normal(dtype, {1024}), Normal(dtype, {3, 7, 3331})}) {
        std::vector<double> y(x.size());
        std::transform(x.values.begin(), x.values.end(), y.begin(), formula);
        // CUDA's functions are within two last places, but for a few that it gives four.
        Conforms({op, {x}}, {Array(dtype, x.shape, y)},
                 formula == reference::relu ? 1
                 : kLooseOnCuda.count(op)   ? 5
                                            : 3);
      }
    }
    Refuses({op, {Array(TENON_INT32, {2})}}, {"x has dtype int32"});
  }
}

TEST_P(Families, BinaryOpsBroadcastInEveryTypeAndLayout) {
  const std::vector<std::array<Shape, 3>> shapes = {
      {{{}, {}, {}}},
      {{{1027}, {1027}, {1027}}},
      {{{5, 64}, {64}, {5, 64}}},
      {{{}, {3, 17}, {3, 17}}},
      {{{0, 3}, {1, 3}, {0, 3}}},
      {{{2, 5, 13, 13}, {5, 1, 1}, {2, 5, 13, 13}}},
      {{{2, 1, 3, 1, 2, 1, 2, 1}, {2, 1, 3, 1, 2, 1, 9}, {2, 2, 3, 3, 2, 2, 2, 9}}},
      {{{263, 1}, {1, 257}, {263, 257}}}};
  for (const auto &[op, formula] : {TENON_BINARY_OPS(WITH_REFERENCE)}) {
    const double roundings = formula == reference::pow ? 4 : 1;  // As CUDA states it.
    for (const tenon_dtype dtype : kFloatTypes) {
      CheckBinary(op, formula, {dtype, {8, 1}, kSpecial}, {dtype, {8}, kSpecial}, {8, 8}, dtype,
                  roundings);
      for (const auto &[a, b, out] : shapes)
        CheckBinary(op, formula, Normal(dtype, a), Normal(dtype, b), out, dtype, roundings);
    }
    const Array x(TENON_FLOAT32, {2, 3});
    Refuses({op, {x, Array(TENON_FLOAT32, {2})}}, {"a [2, 3] and b [2] do not broadcast"});
    Refuses({op, {x, Array(TENON_FLOAT16, {3})}}, {"b has dtype float16", "float32"});
  }
}

TEST_P(Families, BinaryOpsTakeEveryIntegerType) {
  for (const auto &[op, formula] : {TENON_BINARY_OPS(WITH_REFERENCE)}) {
    for (int type = TENON_UINT8; type <= TENON_INT64; type++) {
      const auto dtype = static_cast<tenon_dtype>(type);
      const double sign = dtype >= TENON_INT8 ? -1 : 1, odd = formula == reference::pow ? 1 : sign;
      CheckBinary(op, formula, {dtype, {3, 1}, {3, 5 * sign, 4}}, {dtype, {3}, {1, 2 * odd, 3}},
                  {3, 3}, dtype);
    }
  }
}

TEST_P(Families, IntegersAreExactInAll64Bits) {
  const auto apply = [&](auto function, tenon_dtype dtype, int64_t a, int64_t b) {
    Tensor x, y, out;
    EXPECT_OK(tenon_tensor_from_values(request_, &a, dtype, 0, nullptr, &x));
    EXPECT_OK(tenon_tensor_from_values(request_, &b, dtype, 0, nullptr, &y));
    EXPECT_OK(function(request_, &x, &y, &out));
    EXPECT_OK(tenon_to_host(request_, &out, &out));
    EXPECT_OK(tenon_request_wait(request_));
    return out.dtype == TENON_BOOL ? *static_cast<bool *>(out.data)
                                   : *static_cast<int64_t *>(out.data);
  };
  EXPECT_EQ(apply(tenon_sub, TENON_INT64, INT64_MAX, 1), INT64_MAX - 1);
  EXPECT_EQ(apply(tenon_div, TENON_INT64, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(apply(tenon_remainder, TENON_INT64, INT64_MIN, -1), 0);
  EXPECT_EQ(apply(tenon_div, TENON_UINT64, -1, 2), INT64_MAX);
  EXPECT_EQ(apply(tenon_maximum, TENON_UINT64, -1, 2), -1);
  EXPECT_EQ(apply(tenon_pow, TENON_INT64, 3, 39), 4052555153018976267);
  EXPECT_EQ(apply(tenon_pow, TENON_INT64, 2, -1), 0);
  EXPECT_EQ(apply(tenon_pow, TENON_INT64, -1, -3), -1);
  EXPECT_EQ(apply(tenon_equal, TENON_INT64, INT64_MAX, INT64_MAX - 1), 0);
  EXPECT_EQ(apply(tenon_less_equal, TENON_UINT64, 1, -1), 1);
}

TEST_P(Families, BitwiseOpsKeepTheSignAndTakeAnyShift) {
  const Array a(TENON_INT8, {4}, {12, -7, -7, 100}), b(TENON_INT8, {4}, {2, 1, 99, 7});
  const std::pair<const char *, std::vector<double>> cases[] = {
      {"bitwise_and", {0, 1, 97, 4}},
      {"bitwise_or", {14, -7, -5, 103}},
      {"bitwise_xor", {14, -8, -102, 99}},
      {"bitwise_left_shift", {48, -14, 0, 0}},
      {"bitwise_right_shift", {3, -4, -1, 0}}};
  for (const auto &[op, values] : cases) {
    Conforms({op, {a, b}}, {Array(TENON_INT8, {4}, values)});
    Refuses({op, {Array(TENON_FLOAT32, {4}), b}}, {"a has dtype float32"});
  }
}

TEST_P(Families, IntegersAreReducedInChunksAndFromTheirTypesEnds) {
  for (const auto &[op, formula] :
       {WITH_REFERENCE(sum, ) WITH_REFERENCE(amax, ) WITH_REFERENCE(amin, )}) {
    CheckReduction(op, formula, Integers(TENON_INT32, {3, 700, 2}, -999, 999), {1}, false);
    CheckReduction(op, formula, Integers(TENON_UINT64, {5, 3, 9}, 0, 999), {0, 2}, true);
  }
  CheckReduction("prod", reference::prod, Integers(TENON_INT16, {5, 4}, -9, 9), {1}, false);
  Conforms({"amax", {Array(TENON_INT16, {0})}}, {Array(TENON_INT16, {}, INT16_MIN)});
  Conforms({"amin", {Array(TENON_UINT8, {0})}}, {Array(TENON_UINT8, {}, UINT8_MAX)});
  Refuses({"mean", {Array(TENON_INT32, {2})}}, {"x has dtype int32"});
}

TEST_P(Families, AnIntegerDividedByZeroIsReported) {
  for (const char *op : {"div", "fmod", "remainder"}) {
    const Call call = {op, {Array(TENON_INT32, {2}, 7), Array(TENON_INT32, {2}, {1, 0})}};
    std::vector<Tensor> outputs;
    const tenon_status status = Invoke(call, UploadInputs(call), &outputs);
    EXPECT_INVALID(on_gpu() ? tenon_request_wait(request_) : status, op, "b has a zero");
  }
}

TEST_P(Families, ComparisonsInEveryTypeAndLayout) {
  for (const auto &[op, formula] : {TENON_COMPARISON_OPS(WITH_REFERENCE)}) {
    for (const tenon_dtype dtype : AllTypes()) {
      const int least = dtype >= TENON_INT8 ? -2 : 0;
      CheckBinary(op, formula, Integers(dtype, {7, 1, 5}, least, 2),
                  Integers(dtype, {9, 5}, least, 2), {7, 9, 5}, TENON_BOOL);
      if (dtype >= TENON_FLOAT16)
        CheckBinary(op, formula, {dtype, {8, 1}, kSpecial}, {dtype, {8}, kSpecial}, {8, 8},
                    TENON_BOOL);
    }
  }
}

TEST_P(Families, BinaryOpsWorkInPlaceAndKeepChannelsLast) {
  const Array x = Normal(TENON_FLOAT32, {2, 4, 3, 5}), bias = Normal(TENON_FLOAT32, {4, 1, 1});
  for (const char *op : kBinaryOps) {
    const Call call = {op, {bias, x}};
    const Array expected = Results(call).at(0);
    std::vector<Tensor> inputs = UploadInputs(call, SHIM_CHANNELS_LAST), fresh,
                        in_place = {inputs[1]};
    ASSERT_OK(Invoke(call, inputs, &fresh));
    EXPECT_EQ(fresh[0].strides[1], 1);
    const uint64_t allocations = request_stats().allocations;
    ASSERT_OK(Invoke(call, inputs, &in_place));
    EXPECT_EQ(request_stats().allocations, allocations);
    EXPECT_TRUE(Close(Download(inputs[1]), expected));
  }
}

TEST_P(Families, ReductionsAlongAnyDimensionsInEveryTypeAndLayout) {
  const std::vector<std::pair<Shape, Shape>> cases = {{{}, {}},
                                                      {{}, {-1}},
                                                      {{3, 0}, {1}},
                                                      {{3, 0}, {0}},
                                                      {{1, 1}, {0}},
                                                      {{300, 3}, {-1}},
                                                      {{5, 1001}, {1}},
                                                      {{70, 131}, {0}},
                                                      {{4, 5, 6}, {}},
                                                      {{4, 5, 66}, {1}},
                                                      {{9, 5, 7, 7}, {3, 0, 2}},
                                                      {{70001}, {}},
                                                      {{3, 9001}, {1}},
                                                      {{2100, 35}, {0}},
                                                      {{37, 8}, {1}},
                                                      {{9, 776}, {1}},
                                                      {{5, 3, 4808}, {0, 2}},
                                                      {{2, 3, 2, 3, 2, 3}, {1, 3, 5}}};
  for (const auto &[op, formula] : {TENON_REDUCTION_OPS(WITH_REFERENCE)}) {
    for (const tenon_dtype dtype : kFloatTypes) {
      CheckReduction(op, formula, {dtype, {4, 2}, kSpecial}, {1}, false);
      for (const auto &[shape, dims] : cases) {
        SCOPED_TRACE(testing::PrintToString(shape) + testing::PrintToString(dims));
        CheckReduction(op, formula, Normal(dtype, shape), dims, Integer(0, 1));
      }
    }
    const Array x(TENON_FLOAT32, {2, 3});
    Refuses({op, {x}, {{"dims", 2}}}, {"dim is 2", "-2 to 1"});
    Refuses({op, {x}, {{"dims", 1, -1}}}, {"dimension 1 twice"});
  }
}

// In 16 bits, the total would stop at 2,048 or at 256.
TEST_P(Families, HalvesAreSummedInFloat32) {
  for (const tenon_dtype dtype : {TENON_FLOAT16, TENON_BFLOAT16}) {
    EXPECT_EQ(Results({"sum", {Array(dtype, {1 << 15, 2}, 1)}, {{"dims", 0}}}).at(0)[1], 1 << 15);
  }
}

ON_EVERY_DEVICE(Families);

}  // namespace

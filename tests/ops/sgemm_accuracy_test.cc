// Products large enough for the tensor cores, held element by element to plain SGEMM's accuracy.
#include <cfloat>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;
constexpr int64_t M = 1100, N = 1030, K = 777;

class SgemmAccuracy : public DeviceTest {
 protected:
  // a is [m, k] and b is [n, k]. The reference covers the first rows, and a spread of the others.
  void Check(const Array &a, const Array &b) {
    const auto product = [&](const char *precision) {
      return Results({"sgemm", {a, b}, {{"trans_b", true}, {"precision", precision}}}).at(0);
    };
    const Array fast = product("fp32"), plain = product("ieee");
    const int64_t m = a.shape[0], n = b.shape[0], k = a.shape[1];
    double worst = 0, worst_plain = 0;
    for (int64_t i = 0; i < m; i += i < 8 ? 1 : m / 12) {
      for (int64_t j = 0; j < n; j++) {
        double exact = 0, size = FLT_MIN;
        for (int64_t p = 0; p < k; p++) {
          exact += a[i * k + p] * b[j * k + p];
          size += std::abs(a[i * k + p] * b[j * k + p]);
        }
        const double got = fast[i * n + j];
        if (!std::isfinite(exact)) {
          ASSERT_TRUE(got == exact || (std::isnan(got) && std::isnan(exact))) << i << "," << j;
          continue;
        }
        ASSERT_TRUE(std::isfinite(got)) << i << "," << j;
        worst = std::max(worst, std::abs(got - exact) / size);
        worst_plain = std::max(worst_plain, std::abs(plain[i * n + j] - exact) / size);
      }
    }
    // Where SGEMM is exact, as for one term, the halves still lose the operands' last bits.
    EXPECT_LE(worst, std::max(worst_plain, 4.0 * FLT_EPSILON));
  }

  Array Spread(const Shape &shape, int least_power, int greatest_power) {
    Array x = Normal(F32, shape);
    for (double &value : x.values) value *= std::pow(10, Integer(least_power, greatest_power));
    return {F32, shape, x.values};
  }

  bool has_tensor_path() const {
    auto info = Sized<tenon_device_info>();
    EXPECT_OK(tenon_runtime_device_info(runtime(), device(), &info));
    return info.compute_capability == 90;
  }
};

TEST_P(SgemmAccuracy, NormalAndAllPositiveData) {
  Check(Normal(F32, {M, K}), Normal(F32, {N, K}));
  Check(Normal(F32, {M, K}, 5), Normal(F32, {N, K}, 5));
  Check(Normal(F32, {2 * M, 256}, 5), Normal(F32, {2 * N, 256}, 5));
}

TEST_P(SgemmAccuracy, LongK) { Check(Normal(F32, {900, 12001}, 5), Normal(F32, {900, 12001}, 5)); }

TEST_P(SgemmAccuracy, MagnitudesFarApartWithinARow) {
  Array a = Spread({M, K}, -30, 30), b = Normal(F32, {N, K});
  Check(a, b);
  // Now only the smallest elements of a meet anything but zero, in a few columns and then in all.
  a = Spread({M, K}, -30, -28);
  for (int64_t i = 0; i < M; i++) a[i * K + 5] = 0x1p100;
  for (const int64_t step : {200, 1}) {
    for (int64_t j = 0; j < N; j += step) b[j * K + 5] = 0;
    Check(a, b);
    Check(b, a);
  }
}

TEST_P(SgemmAccuracy, SubnormalsAndTheEndsOfTheRange) {
  Check(Spread({M, K}, -43, -40), Spread({N, K}, 30, 37));
  Check(Spread({M, K}, -22, -20), Spread({N, K}, -22, -20));
  Check(Spread({M, K}, 16, 17), Spread({N, K}, 16, 17));
}

TEST_P(SgemmAccuracy, InfinitiesAndNanStayInTheirRowsAndColumns) {
  Array a = Normal(F32, {M, K}), b = Normal(F32, {N, K});
  a[1 * K + 3] = INFINITY;
  a[2 * K + K - 1] = NAN;
  b[7 * K + 3] = 0;
  b[(N - 1) * K] = -INFINITY;
  for (int64_t p = 0; p < K; p++) a[4 * K + p] = 0;
  Check(a, b);
}

TEST_P(SgemmAccuracy, InfinityKeepsItsSignAgainstElementsTooSmallForFloat16) {
  Array a = Normal(F32, {M, K}), b = Spread({N, K}, -40, 30);
  for (int64_t i = 0; i < M; i++) a[i * K + i % 5] = i % 2 ? INFINITY : -INFINITY;
  a[3 * K + 9] = INFINITY;
  for (int64_t j = 0; j < N; j += 7) b[j * K + j % 5] = 0;
  Check(a, b);
  Check(b, a);
}

TEST_P(SgemmAccuracy, WholeNumbersAreExactInEveryLayoutAndBatch) {
  const Array a = Integers(F32, {3, 601, 515}, -2049, 2049), c = Integers(F32, {643}, -9, 9);
  for (const Shape &shape : {Shape{515, 643}, {3, 515, 643}}) {
    Call call = {"sgemm", {a, Integers(F32, shape, -1, 1), c}, {{"alpha", 0.5}, {"beta", -2}}};
    Call plain = call;
    plain.attributes.emplace_back("precision", "ieee");
    Conforms(call, {Results(plain).at(0)});
  }
}

TEST_P(SgemmAccuracy, ATightBudgetChoosesCublas) {
  const Tensor x = Upload({F32, {2048, 2048}, 2049}), ones = Upload({F32, {2048, 2048}, 1});
  ASSERT_OK(tenon_request_wait(request_));
  const size_t result_bytes = size_t{2048} * 2048 * sizeof(float);
  for (const size_t budget : {result_bytes, size_t{0}}) {
    tenon_request_options options = request_options();
    options.memory_budget = budget;
    tenon_request *begun;
    ASSERT_OK(tenon_request_begin(runtime(), &options, &begun));
    const Request request(begun);
    Tensor y;
    auto stats = Sized<tenon_request_stats>();
    ASSERT_OK(tenon_sgemm(begun, &x, &ones, nullptr, nullptr, &y));
    ASSERT_OK(tenon_request_memory_stats(begun, &stats));
    ASSERT_OK(tenon_request_wait(begun));
    EXPECT_EQ(stats.peak_bytes > result_bytes, budget == 0 && has_tensor_path());
    EXPECT_TRUE(Close(Download(y), {F32, {2048, 2048}, 2049 * 2048}));
  }
}

ON_THE_GPU(SgemmAccuracy);

}  // namespace

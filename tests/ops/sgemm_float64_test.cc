// Products that an H100 sums in float64: each size of tile, with k whole and shared by a cluster.
#include <cfloat>
#include <set>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

// Rows, columns and k. None fills its last tile or its last step.
const std::vector<Shape> kSizes = {{12, 12, 76},    {228, 316, 76},  {380, 380, 140},
                                   {764, 764, 140}, {12, 12, 260},   {156, 220, 260},
                                   {188, 188, 516}, {316, 252, 1028}};

class SgemmFloat64 : public DeviceTest {
 protected:
  bool has_fast_float64() const {
    auto info = Sized<tenon_device_info>();
    EXPECT_OK(tenon_runtime_device_info(runtime(), device(), &info));
    return info.compute_capability == 90 && info.float64_ratio == 2;
  }

  // The one kernel that follows the copy of c, and whether blocks share out k.
  std::pair<std::string, bool> KernelOf(const Call &call) {
    const std::vector<Tensor> inputs = UploadInputs(call);
    std::vector<Tensor> outputs;
    const Request traced = BeginRequest(runtime(), TENON_PROFILE_KERNELS);
    tenon_request *plain = std::exchange(request_, traced.get());
    EXPECT_OK(Invoke(call, inputs, &outputs));
    request_ = plain;
    const Trace trace = TakeTrace(traced.get());
    EXPECT_EQ(OutlineOf(trace), "sgemm(copy(K) K)");
    const tenon_trace_event kernel = EventsOf(trace).back();
    return {kernel.name, strstr(kernel.details, "x1, block") == nullptr};
  }

  // Whole numbers make every method exact, so cuBLAS is a reference to the bit.
  Call WholeNumbers(int64_t m, int64_t n, int64_t k, bool trans_a, bool trans_b) {
    return {"sgemm",
            {Integers(F32, trans_a ? Shape{k, m} : Shape{m, k}, -2049, 2049),
             Integers(F32, trans_b ? Shape{n, k} : Shape{k, n}, -2, 2), Integers(F32, {n}, -9, 9)},
            {{"alpha", 0.5}, {"beta", -2}, {"trans_a", trans_a}, {"trans_b", trans_b}}};
  }

  Array ByCublas(Call call) {
    call.attributes.emplace_back("precision", "ieee");
    return Results(call).at(0);
  }
};

TEST_P(SgemmFloat64, EveryTileInEveryTranspositionWithAndWithoutVectors) {
  if (!has_fast_float64()) GTEST_SKIP() << "this GPU multiplies in float32";
  std::set<std::pair<std::string, bool>> kernels;
  for (const Shape &size : kSizes) {
    for (int flags = 0; flags < 8; flags++) {
      SCOPED_TRACE(testing::Message() << testing::PrintToString(size) << ", flags " << flags);
      const int less = flags / 4;
      const Call call =
          WholeNumbers(size[0] - less, size[1] - less, size[2] - less, flags & 1, flags & 2);
      ASSERT_TRUE(Close(Results(call).at(0), ByCublas(call)));
      const auto kernel = KernelOf(call);
      ASSERT_NE(kernel.first.find("multiply_in_float64<"), std::string::npos) << kernel.first;
      kernels.insert(kernel);
    }
  }
  EXPECT_EQ(kernels.size(), 4 * 4 * 2U) << "tiles, transpositions, and k whole or shared";
}

TEST_P(SgemmFloat64, EveryTileInEveryLayout) {
  for (const Shape &size : kSizes) {
    const Call call = WholeNumbers(size[0], size[1], size[2], false, true);
    Conforms(call, {ByCublas(call)});
  }
}

TEST_P(SgemmFloat64, RowsThatEndWithinAVectorReadNothingPastThat) {
  for (const int64_t side : {17, 18, 19}) {
    Array padded(F32, {20, 20}, NAN);
    for (int64_t i = 0; i < side * side; i++) padded[i / side * 20 + i % side] = 2;
    std::vector<Tensor> inputs(2, Upload(padded));
    for (Tensor &x : inputs) x.shape[0] = x.shape[1] = side;
    for (int flags = 0; flags < 4; flags++) {
      std::vector<Tensor> outputs;
      ASSERT_OK(Invoke({"sgemm", {}, {{"trans_a", flags % 2 == 1}, {"trans_b", flags >= 2}}},
                       inputs, &outputs));
      EXPECT_TRUE(
          Close(Download(outputs[0]), {F32, {side, side}, 4.0 * static_cast<double>(side)}));
    }
  }
}

// a is [m, k] and b is [n, k]. Each term has its own power of ten, and a few are not finite.
TEST_P(SgemmFloat64, AFewRoundingsWhateverTheRangeOrTheLengthOfK) {
  if (!has_fast_float64()) GTEST_SKIP() << "this GPU multiplies in float32";
  constexpr int64_t M = 20, N = 36;
  for (const int64_t k : {61, 4001}) {
    for (const auto &[least, greatest] : {std::pair{0, 0}, {-30, 30}, {-44, -39}}) {
      Array a = Normal(F32, {M, k}, 5), b = Normal(F32, {N, k}, 5);
      for (double &value : a.values) value *= std::pow(10, Integer(least, greatest));
      for (double &value : b.values) value *= 1000;
      a[1 * k + 3] = INFINITY;
      a[3 * k - 1] = NAN;
      b[7 * k + 3] = 0;
      b[(N - 1) * k] = -INFINITY;
      a = {F32, a.shape, a.values};
      b = {F32, b.shape, b.values};
      const Array got = Results({"sgemm", {a, b}, {{"trans_b", true}}}).at(0);
      for (int64_t i = 0; i < M * N; i++) {
        double exact = 0, size = FLT_MIN;
        for (int64_t p = 0; p < k; p++) {
          exact += a[i / N * k + p] * b[i % N * k + p];
          size += std::abs(a[i / N * k + p] * b[i % N * k + p]);
        }
        if (std::isfinite(exact)) {
          ASSERT_LE(std::abs(got[i] - exact), 3 * FLT_EPSILON * size) << i;
        } else {
          ASSERT_TRUE(got[i] == exact || (std::isnan(got[i]) && std::isnan(exact))) << i;
        }
      }
    }
  }
}

ON_THE_GPU(SgemmFloat64);

}  // namespace

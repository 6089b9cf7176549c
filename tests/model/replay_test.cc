// Shapes that recur are replayed from graphs, which nothing but the counts of allocations may show.
#include <thread>

#include "tests/model/sample_model.h"
#include "tests/support/harness.h"

namespace {

using onnx::kWidth;

// It has a runtime of its own, since the harness's poisons memory and so never replays.
class Replays : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!request_) return;
    if (!tenon_request_is_caching(request_)) GTEST_SKIP() << "graphs need the cache";
    ASSERT_OK(tenon_runtime_create(nullptr, &own_));
    Load(nullptr);
  }

  void TearDown() override {
    tenon_model_destroy(model_);
    if (own_) EXPECT_EQ(Stats().live.current, 0U);
    tenon_runtime_destroy(own_);
    DeviceTest::TearDown();
  }

  void Load(const char *precision) {
    auto options = Sized<tenon_model_options>();
    options.precision = precision;
    const std::string file = onnx::SampleModel(false);
    tenon_model_destroy(model_);
    ASSERT_OK(tenon_model_parse(own_, file.data(), file.size(), &options, &model_));
  }

  tenon_memory_stats Stats() {
    auto stats = Sized<tenon_memory_stats>();
    EXPECT_OK(tenon_runtime_memory_stats(own_, device(), TENON_MEMORY_DEVICE, &stats));
    return stats;
  }

  // The model's result is (value + 1) / rows.
  tenon_status Start(const Request &request, int64_t rows, float value, Tensor *y) {
    const std::vector<float> values(rows * kWidth, value);
    Tensor x;
    TENON_TRY(tenon_tensor_from_values(request.get(), values.data(), TENON_FLOAT32, 2,
                                       Shape{rows, kWidth}.data(), &x));
    return tenon_model_run(request.get(), model_, &x, 1, y, 1);
  }

  static void ExpectAll(const Request &request, const Tensor &y, double value) {
    std::vector<double> values(tenon_tensor_count(&y));
    ASSERT_OK(shim_read(request.get(), &y, values.data()));
    EXPECT_EQ(values, std::vector<double>(y.shape[0] * kWidth, value));
  }

  void ExpectRight(const Request &request, int64_t rows, int result) {
    Tensor y;
    ASSERT_OK(Start(request, rows, static_cast<float>(rows * result - 1), &y));
    ExpectAll(request, y, result);
  }

  tenon_runtime *own_ = nullptr;
  tenon_model *model_ = nullptr;
};

TEST_P(Replays, KeepEachRunsOutputApart) {
  const Request request = BeginRequest(own_);
  Tensor outputs[6];
  ASSERT_OK(
      tenon_tensor_empty(request.get(), TENON_FLOAT32, 2, Shape{32, kWidth}.data(), &outputs[4]));
  for (int i = 0; i < 6; i++) ASSERT_OK(Start(request, 32, 32.0F * i + 31, &outputs[i]));
  for (int i = 0; i < 6; i++) ExpectAll(request, outputs[i], i + 1);
}

TEST_P(Replays, SpareTheRequestItsArena) {
  uint64_t peaks[3];
  for (uint64_t &peak : peaks) {
    const Request request = BeginRequest(own_);
    ExpectRight(request, 4000, 2);
    auto stats = Sized<tenon_request_stats>();
    ASSERT_OK(tenon_request_memory_stats(request.get(), &stats));
    peak = stats.peak_bytes;
  }
  EXPECT_LT(peaks[2], peaks[0]);
}

TEST_P(Replays, OfManyShapesShareOneArena) {
  const Request request = BeginRequest(own_);
  for (int round = 1; round <= 3; round++) {
    for (int64_t rows = 4000; rows < 4200; rows++) ExpectRight(request, rows, round);
  }
  EXPECT_LT(Stats().reserved.current, 100U << 20);  // An arena for each would take 200 MiB.
  for (int round = 1; round <= 3; round++) ExpectRight(request, 100'000, round);
  ExpectRight(request, 4000, 5);
}

TEST_P(Replays, ServeMoreThreadsThanThereAreWorkers) {
  std::vector<std::thread> threads(20);
  for (std::thread &thread : threads) {
    thread = std::thread([&, own = static_cast<int>(&thread - threads.data())] {
      for (int i = 0; i < 30; i++) ExpectRight(BeginRequest(own_), 30 + i % 3, 1 + own + i);
    });
  }
  for (std::thread &thread : threads) thread.join();
}

TEST_P(Replays, StillKeepToABudgetAndShowEachNodeInATrace) {
  for (int i = 1; i <= 3; i++) ExpectRight(BeginRequest(own_), 4000, i);
  const Request traced = BeginRequest(own_, TENON_PROFILE_KERNELS);
  ExpectRight(traced, 4000, 4);
  EXPECT_NE(OutlineOf(TakeTrace(traced.get())).find("/same(matmul("), std::string::npos);

  auto options = Sized<tenon_request_options>();
  options.memory_budget = 4000 * kWidth * sizeof(float) * 5 / 2;
  tenon_request *poor = nullptr;
  ASSERT_OK(tenon_request_begin(own_, &options, &poor));
  Tensor y;
  const Request budgeted(poor);
  EXPECT_FAILS(Start(budgeted, 4000, 0, &y), TENON_OUT_OF_MEMORY, "budget");
  EXPECT_OK(tenon_request_wait(poor));
}

TEST_P(Replays, ReportAnOverflowToItsOwnRequestAlone) {
  Load("fp16");
  const Request request = BeginRequest(own_);
  for (int i = 1; i <= 4; i++) {
    Tensor y;
    ASSERT_OK(Start(request, 32, 1e5F, &y));
    ExpectRight(BeginRequest(own_), 32, i);
    EXPECT_INVALID(tenon_request_wait(request.get()), "node '/product", "bf16");
    ExpectRight(request, 32, i);
  }
}

ON_THE_GPU(Replays);

}  // namespace

// A CPU op gives the same bits however many threads share it.
#include <memory>

#include "tests/support/grid.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

class CpuThreads : public DeviceTest {
 protected:
  std::vector<Array> ResultsWith(uint32_t threads, const Call &call, bool is_prepared) {
    auto options = Sized<tenon_runtime_options>();
    options.cpu_only = true;
    options.cpu_threads = threads;
    tenon_runtime *runtime = nullptr;
    EXPECT_OK(tenon_runtime_create(&options, &runtime));
    const std::unique_ptr<tenon_runtime, void (*)(tenon_runtime *)> owner(runtime,
                                                                          tenon_runtime_destroy);
    const auto request = BeginRequest(runtime);
    tenon_request *usual = std::exchange(request_, request.get());
    std::vector<Array> results = is_prepared ? std::vector{PreparedResult(call)} : Results(call);
    request_ = usual;
    return results;
  }

  void ExpectSameBits(const Call &call, bool is_prepared = false) {
    const std::vector<Array> alone = ResultsWith(1, call, is_prepared);
    ASSERT_FALSE(alone.empty());
    for (const uint32_t threads : {2, 7}) {
      const std::vector<Array> shared = ResultsWith(threads, call, is_prepared);
      for (size_t i = 0; i < alone.size(); i++)
        EXPECT_TRUE(Close(shared.at(i), alone[i])) << call.op << " with " << threads;
    }
  }
};

TEST_P(CpuThreads, Products) {
  const Array a = Normal(F32, {210, 500}), b = Normal(F32, {500, 200});
  ExpectSameBits({"sgemm", {a, b}});
  ExpectSameBits({"matmul", {a, b}}, true);
  const Grid grid = {{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}};
  for (const int64_t groups : {1, 48}) {
    ExpectSameBits({"conv",
                    {Normal(F32, {2, 48, 40, 40}), Normal(F32, {48, 48 / groups, 3, 3})},
                    grid.With({{"groups", groups}, {"free_layout", true}})},
                   true);
  }
  const Array heads = Normal(F32, {2, 3, 150, 32});
  ExpectSameBits({"attention", {heads, heads, heads}});
}

TEST_P(CpuThreads, Sums) {
  for (const Shape &shape : {Shape{6, 5, 90, 90}, Shape{9000, 40}}) {
    const Array x = Normal(F32, shape), each = Normal(F32, {shape[1]}, 3, 0.1);
    ExpectSameBits({"batch_norm", {x, each, each, {}, {}}, {{"training", true}}});
    ExpectSameBits({"batch_norm_backward", {Normal(F32, shape), x, each, each, each}});
    ExpectSameBits({"layer_norm", {x}});
    ExpectSameBits({"sum", {x}, {{"dims", Shape{0}}}});
    ExpectSameBits({"sum", {x}});
  }
}

TEST_P(CpuThreads, CtcLoss) {
  const Call call = {"ctc_loss_backward",
                     {Normal(F32, {200, 9, 30}, -4), Integers(TENON_INT64, {9, 60}, 1, 29),
                      Integers(TENON_INT64, {9}, 150, 200), Integers(TENON_INT64, {9}, 30, 60)}};
  ExpectSameBits(call);
}

INSTANTIATE_TEST_SUITE_P(On, CpuThreads, testing::Values(TENON_DEVICE_CPU),
                         [](const auto &) { return "cpu"; });

TEST(CpuIsa, IsCappedByTheOptionOrTheEnvironment) {
  auto options = Sized<tenon_runtime_options>();
  auto info = Sized<tenon_device_info>();
  options.cpu_only = true;
  options.cpu_isa = TENON_ISA_PORTABLE;
  tenon_runtime *runtime = nullptr;
  ASSERT_OK(tenon_runtime_create(&options, &runtime));
  EXPECT_OK(tenon_runtime_device_info(runtime, {TENON_DEVICE_CPU, 0}, &info));
  EXPECT_EQ(info.cpu_isa, TENON_ISA_PORTABLE);
  tenon_runtime_destroy(runtime);

  setenv("TENON_CPU_ISA", "sse9", 1);
  EXPECT_INVALID(tenon_runtime_create(nullptr, &runtime), "TENON_CPU_ISA", "sse9", "avx2");
  unsetenv("TENON_CPU_ISA");
}

}  // namespace

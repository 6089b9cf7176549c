// A GPU that someone else has really filled. This needs the GPU to itself.
#include <atomic>
#include <thread>

#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr int64_t kSide = 64;

tenon_status Network(tenon_request *request, const tenon_tensor *x, tenon_tensor *y) {
  TENON_TRY(tenon_sgemm(request, x, x, nullptr, &kThroughBlas, y));
  return tenon_relu(request, y, y);
}

tenon_status Serve(tenon_runtime *runtime, int round) {
  auto options = Sized<tenon_request_options>();
  options.profile = tenon_profile_level(round % 3);
  tenon_request *r;
  TENON_TRY(tenon_request_begin(runtime, &options, &r));
  const Request request(r);
  const std::vector<float> ones(kSide * kSide, 1);
  Tensor x, y, values;
  Graph graph;
  tenon_trace *trace;
  TENON_TRY(
      tenon_tensor_from_values(r, ones.data(), TENON_FLOAT32, 2, Shape{kSide, kSide}.data(), &x));
  TENON_TRY(round % 2 ? TryCapture(r, &x, &y, Network, &graph) : Network(r, &x, &y));
  TENON_TRY(tenon_unique(r, &y, nullptr, &values, nullptr, nullptr));
  TENON_TRY(tenon_to_host(r, &values, &values));
  TENON_TRY(tenon_request_wait(r));
  EXPECT_EQ(values.sizes(), Shape{1});
  EXPECT_EQ(*static_cast<float *>(values.data), kSide);
  TENON_TRY(tenon_request_take_trace(r, &trace));
  tenon_trace_destroy(trace);
  return TENON_OK;
}

// Returns how many were refused.
int ServeOnManyThreads(tenon_runtime *runtime) {
  std::atomic<int> refused = 0;
  std::vector<std::thread> threads(16);
  for (std::thread &thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < 12; round++) {
        const tenon_status status = Serve(runtime, round);
        if (status != TENON_OK) EXPECT_FAILS(status, TENON_OUT_OF_MEMORY);
        refused += status != TENON_OK;
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  return refused;
}

using FullGpu = DeviceTest;

TEST_P(FullGpu, RefusesAsOutOfMemoryAndThenRecovers) {
  void *taken = gpu_take_all_memory();
  EXPECT_GT(ServeOnManyThreads(runtime()), 0);
  gpu_give_back_memory(taken);
  EXPECT_EQ(ServeOnManyThreads(runtime()), 0);
}

ON_THE_GPU(FullGpu);

}  // namespace

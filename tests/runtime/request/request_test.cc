#include <thread>

#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

TEST(Runtime, ReportsTheVersionOfItsHeader) { EXPECT_STREQ(tenon_version(), TENON_VERSION); }

TEST(Runtime, WithoutAGpuDefaultsToTheCpuAndRefusesCudaWithTheReason) {
  auto options = Sized<tenon_runtime_options>();
  options.cpu_only = true;
  tenon_runtime *runtime = nullptr;
  tenon_request *request = nullptr;
  ASSERT_OK(tenon_runtime_create(&options, &runtime));
  auto on_gpu = Sized<tenon_request_options>();
  on_gpu.device = tenon_cuda(0);
  EXPECT_FAILS(tenon_request_begin(runtime, &on_gpu, &request), TENON_UNAVAILABLE, "no GPU",
               "cpu_only");
  ASSERT_OK(tenon_request_begin(runtime, nullptr, &request));
  EXPECT_EQ(tenon_request_device(request).type, TENON_DEVICE_CPU);
  EXPECT_OK(tenon_runtime_health(runtime));
  tenon_request_end(request);
  EXPECT_FAILS(tenon_request_wait(request), TENON_INVALID_STATE, "has ended");
  tenon_runtime_destroy(runtime);
}

using Requests = DeviceTest;

TEST_P(Requests, ARequestAndItsTensorsOutliveTheRuntime) {
  tenon_runtime *own = nullptr;
  tenon_request *request = nullptr;
  const tenon_request_options options = request_options();
  ASSERT_OK(tenon_runtime_create(nullptr, &own));
  ASSERT_OK(tenon_request_begin(own, &options, &request));
  tenon_runtime_destroy(own);
  const float three = 3;
  Tensor x, y;
  ASSERT_OK(tenon_tensor_from_values(request, &three, F32, 2, Shape{1, 1}.data(), &x));
  ASSERT_OK(tenon_sgemm(request, &x, &x, nullptr, &kThroughBlas, &y));
  tenon_request_end(request);
  EXPECT_EQ(Download(y)[0], 9);
}

TEST_P(Requests, ManyThreadsShareInputs) {
  const Tensor x = Upload(Array(F32, {16, 16}, 2));
  ASSERT_OK(tenon_request_wait(request_));
  std::vector<std::thread> threads(6);
  for (std::thread &thread : threads) {
    thread = std::thread([&] {
      const tenon_request_options options = request_options();
      for (int i = 0; i < 20; i++) {
        tenon_request *request = nullptr;
        Tensor y;
        ASSERT_OK(tenon_request_begin(runtime(), &options, &request));
        EXPECT_OK(tenon_sgemm(request, &x, &x, nullptr, &kThroughBlas, &y));
        EXPECT_OK(tenon_to_host(request, &y, &y));
        EXPECT_OK(tenon_request_wait(request));
        tenon_request_end(request);
        EXPECT_EQ(static_cast<float *>(y.data)[255], 64);
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
}

ON_EVERY_DEVICE(Requests);

using GpuRequests = DeviceTest;

TEST_P(GpuRequests, RunInOrderOnTheCallersStreamAndCanBeFollowed) {
  const Tensor x = Upload(Array(TENON_INT32, {64}));
  ASSERT_OK(tenon_request_wait(request_));
  tenon_request_options options = request_options();
  options.stream = gpu_create_stream();
  tenon_request *own = nullptr;
  Tensor y;
  ASSERT_OK(tenon_request_begin(runtime(), &options, &own));
  EXPECT_EQ(tenon_request_stream(own), options.stream);
  gpu_stall(options.stream, 20);
  gpu_fill(options.stream, x.data, 64, 5);
  EXPECT_OK(tenon_copy(own, &x, &y));
  EXPECT_OK(tenon_request_follow(request_, own));
  EXPECT_TRUE(Close(Download(y), Array(TENON_INT32, {64}, 5)));
  tenon_request_end(own);
  gpu_destroy_stream(options.stream);
}

TEST_P(GpuRequests, ABadValueIsReportedToItsOwnRequestOnly) {
  const Tensor log_probs = Upload(Array(F32, {1, 1, 2})), one = Upload(Array(TENON_INT64, {1}, 1));
  const Tensor bad_label = Upload(Array(TENON_INT64, {1}, 2));
  ASSERT_OK(tenon_request_wait(request_));
  const tenon_request_options options = request_options();
  tenon_request *careless = nullptr, *next = nullptr;
  Tensor loss;
  ASSERT_OK(tenon_request_begin(runtime(), &options, &careless));
  EXPECT_OK(tenon_ctc_loss(careless, &log_probs, &bad_label, &one, &one, nullptr, &loss));
  EXPECT_OK(tenon_request_follow(request_, careless));
  EXPECT_TRUE(std::isnan(Download(loss)[0]));
  tenon_request_end(careless);
  ASSERT_OK(tenon_request_begin(runtime(), &options, &next));
  EXPECT_OK(tenon_request_wait(next));
  tenon_request_end(next);
}

TEST_P(GpuRequests, RefuseHostInputsInsteadOfFallingBack) {
  Tensor x, y;
  ASSERT_OK(tenon_tensor_empty_host(request_, F32, 0, nullptr, &x));
  EXPECT_TRUE(tenon_tensor_is_pinned(&x));
  EXPECT_INVALID(tenon_relu(request_, &x, &y), "x is on device cpu", "cuda:0");
}

ON_THE_GPU(GpuRequests);

}  // namespace

// Cancelling a request, its timeout, and asking whether its work is done.
#include <thread>

#include "tests/support/harness.h"

namespace {

constexpr tenon_dtype F32 = TENON_FLOAT32;

class Stopping : public DeviceTest {
 protected:
  Request BeginWithTimeout(uint64_t microseconds) {
    tenon_request_options options = request_options();
    options.timeout_us = microseconds;
    tenon_request *request = nullptr;
    EXPECT_OK(tenon_request_begin(runtime(), &options, &request));
    return Request(request);
  }
};

TEST_P(Stopping, CancelFromAnotherThreadEndsTheCallsAndNotTheNextRequest) {
  const Tensor x = Upload(Normal(F32, {64}));
  for (int round = 0; round < 2; round++) {
    const Request request = BeginWithTimeout(UINT64_MAX);
    Tensor y;
    ASSERT_OK(tenon_relu(request.get(), &x, &y));
    std::thread other(tenon_request_cancel, request.get());
    tenon_status status;
    do status = tenon_relu(request.get(), &x, &y);
    while (status == TENON_OK);
    other.join();
    EXPECT_FAILS(status, TENON_CANCELLED, "was cancelled");
    EXPECT_OK(tenon_request_wait(request.get()));
  }
}

TEST_P(Stopping, ATimeoutEndsTheCallsAndLeavesOutputsUnset) {
  const Tensor x = Upload(Normal(F32, {64}));
  const Request request = BeginWithTimeout(1);
  std::this_thread::sleep_for(std::chrono::microseconds(2));
  Tensor y;
  EXPECT_FAILS(tenon_relu(request.get(), &x, &y), TENON_TIMED_OUT, "time is up");
  EXPECT_EQ(y.storage, nullptr);
}

TEST_P(Stopping, PollingLearnsThatTheWorkIsDone) {
  const Tensor x = Upload(Array(F32, {1 << 20}, 3));
  Tensor y;
  ASSERT_OK(tenon_to_host(request_, &x, &y));
  for (bool is_done = false; !is_done;) ASSERT_OK(tenon_request_poll(request_, &is_done));
  EXPECT_EQ(static_cast<float *>(y.data)[(1 << 20) - 1], 3);
}

ON_EVERY_DEVICE(Stopping);

// The pool asks for a helper once the product has begun, and that is when this cancels it.
TEST(LongCpuLoops, StopPartWay) {
  static tenon_request *request;
  auto options = Sized<tenon_runtime_options>();
  options.cpu_only = true;
  options.cpu_threads = 2;
  options.submit_work = [](void *, void (*)(void *), void *) {
    tenon_request_cancel(request);
    return false;
  };
  tenon_runtime *runtime;
  ASSERT_OK(tenon_runtime_create(&options, &runtime));
  ASSERT_OK(tenon_request_begin(runtime, nullptr, &request));
  const Shape shape = {512, 512};
  const std::vector<float> ones(512 * 512, 1);
  Tensor a, out;
  ASSERT_OK(tenon_tensor_from_values(request, ones.data(), F32, 2, shape.data(), &a));
  ASSERT_OK(tenon_tensor_from_values(request, ones.data(), F32, 2, shape.data(), &out));
  EXPECT_FAILS(tenon_sgemm(request, &a, &a, nullptr, nullptr, &out), TENON_CANCELLED);
  EXPECT_EQ(static_cast<float *>(out.data)[ones.size() - 1], 1);
  tenon_request_end(request);
  tenon_runtime_destroy(runtime);
}

}  // namespace

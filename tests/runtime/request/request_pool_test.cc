// Streams and BLAS handles are pooled, on the fake GPU.
#include <thread>

#include "tests/support/fake_harness.h"

namespace {

class RequestPool : public FakeGpuTest {
 protected:
  static tenon_status Multiply(const Request &request) {
    return tenon_op_call(request.get(), &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0);
  }
};

TEST_F(RequestPool, HandlesNumberNoMoreThanTheRequestsOpenAtOnce) {
  std::vector<std::thread> threads(4);
  for (std::thread &thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 2500; i++) {
        const Request request = Begin();
        for (int call = 0; call < 10; call++) ASSERT_OK(Multiply(request));
        ASSERT_OK(tenon_request_wait(request.get()));
      }
    });
  }
  for (std::thread &thread : threads) thread.join();
  auto info = Sized<tenon_device_info>();
  ASSERT_OK(tenon_runtime_device_info(runtime_, {}, &info));
  EXPECT_EQ(info.blas_handles, fake_count().blas_contexts);
  EXPECT_LE(info.blas_handles, 4);
  EXPECT_LE(fake_count().streams, 4);
}

TEST_F(RequestPool, RequestsThatAreNeverWaitedForStayBoundedAndShareNoWorkspace) {
  for (int i = 0; i < 300; i++) {
    void *stream = i % 2 ? fake_create_stream() : nullptr;
    ASSERT_OK(Multiply(Begin(stream)));
    if (stream) fake_destroy_stream(stream);
  }
  EXPECT_EQ(fake_count().blas_contexts, 16);
  EXPECT_EQ(fake_count().waits, 0);
}

TEST_F(RequestPool, ANewRequestDoesNotQueueBehindAnEndedOne) {
  Request first = Begin();
  void *busy = StreamOf(first);
  ASSERT_OK(Multiply(first));
  first.reset();
  EXPECT_NE(StreamOf(Begin()), busy);
}

TEST_F(RequestPool, ALostDeviceIsReportedAndTheCpuGoesOn) {
  Request request = Begin();
  fake_fail(0, TENON_DEVICE_LOST, false);
  EXPECT_FAILS(tenon_request_wait(request.get()), TENON_DEVICE_LOST);
  EXPECT_FAILS(tenon_runtime_health(runtime_), TENON_DEVICE_LOST);
  tenon_request *next = nullptr;
  EXPECT_FAILS(tenon_request_begin(runtime_, nullptr, &next), TENON_DEVICE_LOST);
  auto on_cpu = Sized<tenon_request_options>();
  on_cpu.device = tenon_cpu();
  Allocate(Begin(on_cpu), 1);
}

TEST_F(RequestPool, EachGpuTakesOnlyItsOwnTensors) {
  auto options = Sized<tenon_request_options>();
  options.device = tenon_cuda(1);
  EXPECT_INVALID(TryTouch(Begin(options), Allocate(Begin(), 1)), "x is on device cuda:0",
                 "request is on cuda:1");
  options.device = tenon_cuda(2);
  tenon_request *request = nullptr;
  EXPECT_FAILS(tenon_request_begin(runtime_, &options, &request), TENON_UNAVAILABLE, "no cuda:2");
}

}  // namespace

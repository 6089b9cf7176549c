// Tenon beside a host that uses CUDA itself: neither spoils the other's work.
#include <dlpack/dlpack.h>

#include <thread>

#include "tenon/dlpack.h"
#include "tests/guest/trace_soak.h"
#include "tests/support/gpu_tools.h"
#include "tests/support/harness.h"

namespace {

constexpr int64_t kCount = 1 << 16;
void *const kDefaultStream = nullptr;

// A runtime of its own, since poison waits for streams.
class CudaHost : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!request_) return;
    ASSERT_OK(tenon_runtime_create(nullptr, &own_));
    stream_ = gpu_create_stream();
    // CUDA waits for the device when it first loads a kernel.
    const Request first = BeginRequest(own_), second = BeginRequest(own_);
    for (const Request *request : {&first, &second})
      EXPECT_EQ(Last(*request, Filled(*request, 1)), 1);
  }

  void TearDown() override {
    if (stream_) gpu_destroy_stream(stream_);
    tenon_runtime_destroy(own_);
    DeviceTest::TearDown();
  }

  static Tensor Filled(const Request &request, int32_t value) {
    Tensor x;
    EXPECT_OK(tenon_tensor_empty(request.get(), TENON_INT32, 1, &kCount, &x));
    gpu_fill(tenon_request_stream(request.get()), x.data, kCount, value);
    return x;
  }

  static int32_t Last(const Request &request, Tensor x) {
    EXPECT_OK(tenon_to_host(request.get(), &x, &x));
    EXPECT_OK(tenon_request_wait(request.get()));
    return static_cast<int32_t *>(x.data)[kCount - 1];
  }

  // Its elements need more bits than TF32 has.
  void ExpectExactProduct(const Request &request) {
    constexpr int64_t kSide = 256;
    constexpr float kValue = 1 + 0x1p-12F;
    const std::vector<float> values(kSide * kSide, kValue), ones(kSide * kSide, 1);
    const Shape shape = {kSide, kSide};
    Tensor a, b, y;
    tenon_request *r = request.get();
    ASSERT_OK(tenon_tensor_from_values(r, values.data(), TENON_FLOAT32, 2, shape.data(), &a));
    ASSERT_OK(tenon_tensor_from_values(r, ones.data(), TENON_FLOAT32, 2, shape.data(), &b));
    ASSERT_OK(tenon_sgemm(r, &a, &b, nullptr, &kThroughBlas, &y));
    EXPECT_TRUE(Close(Download(y), Array(TENON_FLOAT32, shape, kSide * kValue)));
  }

  static tenon_op OpOf(tenon_op_function kernel) {
    auto op = Sized<tenon_op>();
    op.name = "custom";
    op.inputs[0] = {"x", TENON_ARG_OPTIONAL};
    op.shape = [](tenon_call *) { return TENON_OK; };
    op.cuda = kernel;
    return op;
  }

  tenon_runtime *own_ = nullptr;
  void *stream_ = nullptr;
};

TEST_P(CudaHost, KernelTracesDisturbNoneOfItsWork) { EXPECT_STREQ(trace_soak_run(2000), ""); }

TEST_P(CudaHost, MayWaitForTheDeviceWhileTenonCaptures) {
  const Request request = BeginRequest(own_);
  Tensor x = Filled(request, 5), y;
  const Graph graph = Capture(request.get(), &x, &y, [](auto *captured, auto *in, auto *out) {
    std::thread([] { EXPECT_EQ(gpu_try_wait_for_device(), 0); }).join();
    return tenon_copy(captured, in, out);
  });
  EXPECT_EQ(Last(request, y), 5);
}

TEST_P(CudaHost, KeepsItsCaptureWhenARuntimeEndsAndLeavesItsHandleForTheNext) {
  const auto free_bytes = [&] {
    auto info = Sized<tenon_device_info>();
    EXPECT_OK(tenon_runtime_device_info(own_, device(), &info));
    return info.free_memory;
  };
  tenon_runtime *other;
  size_t nodes = 0;
  ASSERT_OK(tenon_runtime_create(nullptr, &other));
  ExpectExactProduct(BeginRequest(other));
  const size_t before = free_bytes();
  ASSERT_EQ(gpu_try_begin_capture(stream_), 0);
  gpu_stall(stream_, 1);
  std::thread(tenon_runtime_destroy, other).join();
  EXPECT_EQ(gpu_try_end_capture(stream_, &nodes), 0);
  EXPECT_EQ(nodes, 1U);
  EXPECT_GE(free_bytes(), before + (4 << 20)) << "the workspace is given back";
  ExpectExactProduct(BeginRequest(own_));
  EXPECT_GE(free_bytes() + (16 << 20), before);
}

TEST_P(CudaHost, GetsNoneOfARequestsWorkInItsCapture) {
  tenon_request_options options = request_options();
  options.stream = stream_;
  tenon_request *r;
  ASSERT_OK(tenon_request_begin(own_, &options, &r));
  Request request(r);
  Tensor x = Filled(request, 1), y;
  size_t nodes = 1;
  ASSERT_EQ(gpu_try_begin_capture(stream_), 0);
  EXPECT_FAILS(tenon_copy(r, &x, &y), TENON_INVALID_STATE, "copy: the stream is being captured");
  EXPECT_FAILS(tenon_request_wait(r), TENON_INVALID_STATE, "being captured");
  request.reset();
  EXPECT_EQ(gpu_try_end_capture(stream_, &nodes), 0);
  EXPECT_EQ(nodes, 0U);
  gpu_wait(stream_);
}

TEST_P(CudaHost, AnotherRequestsOutputIsReadOnlyOnceItIsWritten) {
  const Request writer = BeginRequest(own_), reader = BeginRequest(own_);
  Tensor x = Filled(writer, 7), y = Filled(writer, 0);
  gpu_stall(tenon_request_stream(writer.get()), 50);
  ASSERT_OK(tenon_copy(writer.get(), &x, &y));
  EXPECT_EQ(Last(reader, y), 7);
}

TEST_P(CudaHost, AnImportIsReadOnlyOnceItsProducerHasWritten) {
  const Request request = BeginRequest(own_);
  for (void *stream : {kDefaultStream, stream_}) {
    Tensor x = Filled(request, 0), imported;
    DLManagedTensorVersioned *managed;
    ASSERT_OK(tenon_request_wait(request.get()));
    ASSERT_OK(tenon_tensor_to_dlpack(&x, &managed));
    gpu_stall(stream, 50);
    gpu_fill(stream, x.data, kCount, 7);
    ASSERT_OK(stream ? tenon_tensor_from_dlpack_with_stream(managed, stream, &imported)
                     : tenon_tensor_from_dlpack(managed, &imported));
    EXPECT_EQ(Last(request, imported), 7);
  }
}

TEST_P(CudaHost, AnExportIsNotReusedWhileItsConsumerReads) {
  const Request request = BeginRequest(own_);
  for (void *stream : {kDefaultStream, stream_}) {
    Tensor x = Filled(request, 7), seen = Filled(request, 0);
    DLManagedTensorVersioned *managed;
    ASSERT_OK(tenon_request_wait(request.get()));
    ASSERT_OK(stream ? tenon_tensor_to_dlpack_with_stream(&x, stream, &managed)
                     : tenon_tensor_to_dlpack(&x, &managed));
    gpu_stall(stream, 50);
    gpu_copy(stream, seen.data, x.data, kCount);
    x.Release();
    managed->deleter(managed);
    EXPECT_EQ(Last(request, Filled(request, -1)), -1);
    gpu_wait(stream);
    EXPECT_EQ(Last(request, seen), 7);
  }
}

TEST_P(CudaHost, AnOpsCublasModesEndWithIt) {
  const tenon_op op = OpOf([](tenon_call *call) {
    void *handle;
    TENON_TRY(tenon_call_cublas(call, &handle));
    gpu_spoil_cublas(handle);
    return TENON_OK;
  });
  const Request request = BeginRequest(own_);
  ASSERT_OK(tenon_op_call(request.get(), &op, nullptr, 0, nullptr, nullptr, 0));
  ExpectExactProduct(request);
}

// Each adds one, learns the result on the host in its own way, and adds one more if that is right.
template <int kWay>
tenon_status AddTwo(tenon_call *call) {
  auto *data = static_cast<int32_t *>(call->inputs[0]->data);
  int32_t seen = 0;
  TENON_TRY(tenon_cuda_status(gpu_try_add_one(call->stream, data, kCount), "launch"));
  if (kWay == 0) TENON_TRY(tenon_call_read(call, data, sizeof seen, &seen));
  if (kWay == 1) TENON_TRY(tenon_cuda_status(gpu_try_wait(call->stream), "wait"));
  if (kWay == 2) TENON_TRY(tenon_cuda_status(gpu_try_wait_for_device(), "wait"));
  if (kWay > 0) {
    void *stream = kWay == 3 ? call->stream : kDefaultStream;
    TENON_TRY(tenon_cuda_status(gpu_try_copy_bytes(stream, &seen, data, sizeof seen), "copy"));
  }
  return seen == 1 ? tenon_cuda_status(gpu_try_add_one(call->stream, data, kCount), "launch")
                   : TENON_OK;
}

TEST_P(CudaHost, AnOpThatWaitsGivesTheSameResultInAKernelTrace) {
  const tenon_op ops[] = {OpOf(AddTwo<0>), OpOf(AddTwo<1>), OpOf(AddTwo<2>), OpOf(AddTwo<3>)};
  for (const tenon_op &op : ops) {
    SCOPED_TRACE(&op - ops);
    for (const auto level : {TENON_PROFILE_OFF, TENON_PROFILE_KERNELS, TENON_PROFILE_KERNELS}) {
      const Request request = BeginRequest(own_, level);
      const Tensor x = Filled(request, 0);
      const tenon_tensor *input = &x;
      EXPECT_OK(tenon_op_call(request.get(), &op, &input, 1, nullptr, nullptr, 0));
      EXPECT_EQ(Last(request, x), 2);
      if (level == TENON_PROFILE_OFF) continue;
      const Trace trace = TakeTrace(request.get());
      EXPECT_EQ(OutlineOf(trace), &op == ops ? "custom(K C) copy(C)" : "custom copy(C)");
      EXPECT_EQ(*SummaryOf(trace).note != 0, &op != ops);
      EXPECT_GT(EventsOf(trace)[0].gpu.duration, 0);
    }
  }
}

using CudaHostDeathTest = CudaHost;

TEST_P(CudaHostDeathTest, IeeeHoldsAgainstNvidiasOverride) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("NVIDIA_TF32_OVERRIDE", "1", 1);
  EXPECT_EXIT((ExpectExactProduct(BeginRequest(own_)), _exit(HasFailure())),
              testing::ExitedWithCode(0), "");
  unsetenv("NVIDIA_TF32_OVERRIDE");
}

ON_THE_GPU(CudaHost);
ON_THE_GPU(CudaHostDeathTest);

}  // namespace

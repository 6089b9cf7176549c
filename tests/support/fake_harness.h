// A fixture with a runtime on the fake GPU. After each test nothing may be left or violated.
#ifndef TESTS_SUPPORT_FAKE_HARNESS_H_
#define TESTS_SUPPORT_FAKE_HARNESS_H_

#include "tests/support/checks.h"
#include "tests/support/fake_gpu.h"
#include "tests/support/handles.h"

constexpr int64_t kKiB = 1024, kMiB = 1024 * kKiB;

class FakeGpuTest : public testing::Test {
 protected:
  FakeGpuTest() { options_.sole_cuda_user = true; }

  void SetUp() override { Start(); }
  void TearDown() override { Stop(); }

  // Also for starting afresh, once config_ or options_ have been changed.
  void Start() {
    if (runtime_) Stop();
    fake_reset(&config_);
    ASSERT_OK(fake_runtime_create(&options_, &runtime_));
  }

  void Stop() {
    if (runtime_ && fake_cupti_is_attached()) EXPECT_OK(tenon_runtime_teardown_cupti(runtime_));
    tenon_runtime_destroy(std::exchange(runtime_, nullptr));
    const fake_counts left = fake_count();
    EXPECT_STREQ(fake_violation(), "");
    EXPECT_EQ((Shape{left.streams, left.events, left.blas_contexts, left.allocations, left.pages,
                     left.address_ranges, left.host_allocations, left.graphs, left.executables}),
              Shape(9));
  }

  Request Begin(tenon_request_options options) {
    tenon_request *request = nullptr;
    EXPECT_OK(tenon_request_begin(runtime_, &options, &request));
    return Request(request);
  }

  Request Begin(void *stream = nullptr) {
    auto options = Sized<tenon_request_options>();
    options.stream = stream;
    return Begin(options);
  }

  static tenon_status TryAllocate(const Request &request, int64_t bytes, Tensor *out) {
    return tenon_tensor_empty(request.get(), TENON_UINT8, 1, &bytes, out);
  }

  static Tensor Allocate(const Request &request, int64_t bytes) {
    Tensor tensor;
    EXPECT_OK(TryAllocate(request, bytes, &tensor));
    return tensor;
  }

  static Tensor AllocatePinned(const Request &request, int64_t bytes) {
    Tensor tensor;
    EXPECT_OK(tenon_tensor_empty_host(request.get(), TENON_UINT8, 1, &bytes, &tensor));
    return tensor;
  }

  static tenon_status TryTouch(const Request &request, const tenon_tensor &tensor) {
    const tenon_tensor *input = &tensor;
    return tenon_op_call(request.get(), &fake_touch_op, &input, 1, nullptr, nullptr, 0);
  }

  // Queues work on the tensor, and returns its address.
  static void *Touch(const Request &request, const tenon_tensor &tensor) {
    EXPECT_OK(TryTouch(request, tensor));
    return tensor.data;
  }

  static void *StreamOf(const Request &request) { return tenon_request_stream(request.get()); }

  tenon_memory_stats Stats(tenon_memory_kind kind = TENON_MEMORY_DEVICE,
                           tenon_device device = {}) const {
    auto stats = Sized<tenon_memory_stats>();
    EXPECT_OK(tenon_runtime_memory_stats(runtime_, device, kind, &stats));
    return stats;
  }

  fake_config config_ = {256 * kMiB, true, 0};
  tenon_runtime_options options_ = Sized<tenon_runtime_options>();
  tenon_runtime *runtime_ = nullptr;
};

#endif  // TESTS_SUPPORT_FAKE_HARNESS_H_

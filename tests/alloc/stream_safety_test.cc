#include <thread>

#include "tests/support/fake_harness.h"

namespace {

using StreamSafety = FakeGpuTest;

TEST_F(StreamSafety, AFreedBlockIsReusableAtOnceOnItsStreamAndElsewhereOnlyLater) {
  const Request first = Begin(), second = Begin();
  void *block = Touch(first, Allocate(first, kMiB));
  const fake_counts before = fake_count();
  EXPECT_EQ(Allocate(first, kMiB).data, block);
  EXPECT_EQ(fake_count().calls, before.calls) << "the fast path calls nothing";

  const Tensor early = Allocate(second, kMiB);
  EXPECT_NE(early.data, block);
  fake_finish_all();
  EXPECT_EQ(Allocate(second, kMiB).data, block);
  EXPECT_EQ(fake_count().waits, 0);
}

TEST_F(StreamSafety, BlocksInFlightSplitAndMergeOnTheirStream) {
  const Request request = Begin();
  Tensor first = Allocate(request, kMiB), second = Allocate(request, kMiB);
  void *start = Touch(request, first);
  Touch(request, second);
  first.Release();
  second.Release();
  EXPECT_EQ(Allocate(request, 2 * kMiB).data, start);
  const Tensor front = Allocate(request, 1000), back = Allocate(request, kMiB);
  EXPECT_EQ(Stats().reserved.current, 2U * kMiB);
}

TEST_F(StreamSafety, AViewUsedOnASecondStreamHoldsTheWholeBlock) {
  const Request owner = Begin(), borrower = Begin();
  Tensor tensor = Allocate(owner, kMiB), view;
  void *block = tensor.data;
  ASSERT_OK(tenon_tensor_slice(&tensor, 0, 4096, 8192, 1, &view));
  Touch(borrower, view);
  tensor.Release();
  view.Release();
  const Tensor early = Allocate(owner, kMiB);
  EXPECT_NE(early.data, block);
  fake_finish_all();
  EXPECT_EQ(Allocate(owner, kMiB).data, block);
}

TEST_F(StreamSafety, SharedWeightsCostNoDriverCall) {
  const Request loader = Begin(), request = Begin();
  const Tensor weights = Allocate(loader, kMiB);
  const int64_t before = fake_count().calls;
  for (int i = 0; i < 100; i++) Touch(request, weights);
  EXPECT_EQ(fake_count().calls - before, 100);  // The launches themselves.
}

TEST_F(StreamSafety, WorkOutsideTenonCanBeRecorded) {
  const Request request = Begin();
  void *outside = fake_create_stream();
  Tensor tensor = Allocate(request, kMiB);
  void *block = tensor.data;
  Touch(Begin(outside),
        Allocate(request, 1));  // Keeps the stream busy, and says nothing of `tensor`.
  ASSERT_OK(tenon_tensor_record_stream(runtime_, &tensor, tenon_cuda(0), outside));
  fake_destroy_stream(outside);
  tensor.Release();
  const Tensor early = Allocate(request, kMiB);
  EXPECT_NE(early.data, block);
  fake_finish_all();
  EXPECT_EQ(Allocate(request, kMiB).data, block);
}

TEST_F(StreamSafety, TwoThreadsOnThePerThreadStreamShareNoBlockInUse) {
  for (const bool first_has_ended : {false, true}) {
    Request first = Begin(FAKE_PER_THREAD_STREAM);
    void *block = Touch(first, Allocate(first, kMiB));
    if (first_has_ended) first.reset();
    std::thread([&] {
      const Request second = Begin(FAKE_PER_THREAD_STREAM);
      EXPECT_NE(Allocate(second, kMiB).data, block);
      Tensor tensor;
      if (first)
        EXPECT_FAILS(TryAllocate(first, 1, &tensor), TENON_INVALID_STATE, "cudaStreamPerThread");
    }).join();
  }
}

TEST_F(StreamSafety, PollingLeavesTheLegacyStreamAloneWhileTheHostCaptures) {
  const Request request = Begin(FAKE_LEGACY_STREAM), other = Begin();
  void *block = Touch(request, Allocate(request, kMiB));
  fake_capture_blocking_stream(true);
  const Tensor meanwhile = Allocate(other, kMiB);
  fake_capture_blocking_stream(false);
  EXPECT_NE(meanwhile.data, block);
  EXPECT_STREQ(fake_violation(), "");
  fake_finish_all();
  EXPECT_EQ(Allocate(other, kMiB).data, block);
}

TEST_F(StreamSafety, FreeingIsSafeOnAnyThreadAndAfterTheStreamIsGone) {
  void *stream = fake_create_stream();
  Request request = Begin(stream);
  Tensor tensor = Allocate(request, kMiB);
  void *block = Touch(request, tensor);
  request.reset();
  fake_destroy_stream(stream);
  std::thread([&] { tensor.Release(); }).join();
  request = Begin();
  const Tensor early = Allocate(request, kMiB);
  EXPECT_NE(early.data, block);
  fake_finish_all();
  EXPECT_EQ(Allocate(request, kMiB).data, block);
}

TEST_F(StreamSafety, PinnedMemoryWaitsEvenForItsOwnStream) {
  const Request request = Begin();
  void *block = Touch(request, AllocatePinned(request, kMiB));
  const Tensor early = AllocatePinned(request, kMiB);
  EXPECT_NE(early.data, block);
  ASSERT_OK(tenon_request_wait(request.get()));
  EXPECT_EQ(AllocatePinned(request, kMiB).data, block);
  EXPECT_EQ(Stats(TENON_MEMORY_HOST).driver_allocations, 1U);
}

TEST_F(StreamSafety, UploadsKeepTheirStagingUntilTheyHaveRun) {
  const Request request = Begin();
  std::vector<uint8_t> values(9 * kMiB);
  std::vector<Tensor> uploaded(3);
  const int64_t count = 9 * kMiB;
  for (size_t i = 0; i < uploaded.size(); i++) {
    values.assign(count, i + 1);
    ASSERT_OK(tenon_tensor_from_values(request.get(), values.data(), TENON_UINT8, 1, &count,
                                       &uploaded[i]));
  }
  EXPECT_EQ(fake_count().waits, 0);
  fake_finish_all();
  for (size_t i = 0; i < uploaded.size(); i++) {
    const auto *bytes = static_cast<const uint8_t *>(uploaded[i].data);
    EXPECT_EQ(std::count(bytes, bytes + count, i + 1), count);
  }
}

TEST_F(StreamSafety, ACallersDeleterRunsOnceAfterTheWorkOnItsMemory) {
  char memory[16];
  int deleted = 0;
  const int64_t count = sizeof memory;
  auto external = Sized<tenon_external_memory>();
  external.data = memory;
  external.device = tenon_cuda(0);
  external.deleter = [](void *context) { ++*static_cast<int *>(context); };
  external.context = &deleted;
  const Request first = Begin(), second = Begin();
  Tensor tensor;
  ASSERT_OK(tenon_tensor_wrap(&external, TENON_UINT8, 1, &count, &tensor));
  Touch(first, tensor);
  Touch(second, tensor);
  tensor.Release();
  ASSERT_OK(tenon_request_wait(first.get()));
  EXPECT_EQ(deleted, 0);
  ASSERT_OK(tenon_request_wait(second.get()));
  EXPECT_EQ(deleted, 1);
}

TEST_F(StreamSafety, ATensorOutlivesItsRuntimeAndServesTheNext) {
  Tensor tensor = Allocate(Begin(), kMiB);
  Allocate(Begin(), 8 * kMiB);
  tenon_runtime_destroy(runtime_);
  EXPECT_EQ(fake_count().memory_used, 1U * kMiB);
  ASSERT_OK(fake_runtime_create(nullptr, &runtime_));
  const Request request = Begin();
  Touch(request, tensor);
  tensor.Release();
  EXPECT_EQ(fake_count().memory_used, 1U * kMiB);
  ASSERT_OK(tenon_request_wait(request.get()));
  EXPECT_EQ(fake_count().memory_used, 0U);
}

}  // namespace

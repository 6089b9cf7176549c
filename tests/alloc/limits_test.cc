// Caps, budgets, reclaiming, trimming and statistics.
#include <cmath>
#include <random>
#include <thread>

#include "tests/support/fake_harness.h"

namespace {

class Limits : public FakeGpuTest {
 protected:
  void Cap(size_t bytes) {
    options_.memory_limit = bytes;
    Start();
  }

  Request BeginWithBudget(size_t bytes, tenon_device device = {}) {
    auto options = Sized<tenon_request_options>();
    options.memory_budget = bytes;
    options.device = device;
    return Begin(options);
  }

  static tenon_request_stats StatsOf(const Request &request) {
    auto stats = Sized<tenon_request_stats>();
    EXPECT_OK(tenon_request_memory_stats(request.get(), &stats));
    return stats;
  }
};

TEST_F(Limits, ABudgetFailsItsRequestAlone) {
  for (const tenon_device device : {tenon_cuda(0), tenon_cpu()}) {
    const Request tight = BeginWithBudget(kMiB, device), neighbour = BeginWithBudget(0, device);
    Tensor held = Allocate(tight, 768 * kKiB), more;
    EXPECT_FAILS(TryAllocate(tight, 512 * kKiB, &more), TENON_OUT_OF_MEMORY,
                 "requested 524288 bytes", "786432 live", " cached", " free", "budget of 1048576");
    EXPECT_EQ(more.storage, nullptr);
    Allocate(neighbour, 8 * kMiB);
    held.Release();
    Allocate(tight, kMiB);
  }
}

TEST_F(Limits, WhatAnEarlierRequestLeftCountsAgainstNoBudget) {
  Tensor weights = Allocate(Begin(), 4 * kMiB);
  const Request request = BeginWithBudget(kMiB);
  const Tensor held = Allocate(request, kMiB);
  weights.Release();
  Tensor more;
  EXPECT_FAILS(TryAllocate(request, 1, &more), TENON_OUT_OF_MEMORY, "budget");
}

TEST_F(Limits, TheCapFailsOnlyTheCallThatGoesOver) {
  Cap(4 * kMiB);
  for (const tenon_device device : {tenon_cuda(0), tenon_cpu()}) {
    const Request first = BeginWithBudget(0, device), second = BeginWithBudget(0, device);
    Tensor held = Allocate(first, 3 * kMiB), more;
    EXPECT_FAILS(TryAllocate(second, 2 * kMiB, &more), TENON_OUT_OF_MEMORY,
                 "requested 2097152 bytes", "3145728 live, 0 cached and 1048576 free",
                 "limit of 4194304");
    EXPECT_FAILS(TryAllocate(second, 1L << 50, &more), TENON_OUT_OF_MEMORY, "limit");
    Allocate(second, kMiB);
  }
}

TEST_F(Limits, PinnedMemoryHasACapOfItsOwn) {
  options_.pinned_memory_limit = kMiB;
  Start();
  const Request request = Begin();
  Tensor held = AllocatePinned(request, kMiB), more;
  const int64_t count = 1;
  EXPECT_FAILS(tenon_tensor_empty_host(request.get(), TENON_UINT8, 1, &count, &more),
               TENON_OUT_OF_MEMORY, "pinned");
  Allocate(request, 8 * kMiB);
}

TEST_F(Limits, ReclaimsFromEveryKindOfIdleStream) {
  for (const bool has_pages : {true, false}) {
    config_.has_pages = has_pages;
    Cap(8 * kMiB);
    std::vector<Request> idle;
    for (void *stream :
         {(void *)nullptr, fake_create_stream(), FAKE_PER_THREAD_STREAM, (void *)nullptr}) {
      idle.push_back(Begin(stream));
      Touch(idle.back(), Allocate(idle.back(), 2 * kMiB));
    }
    idle.pop_back();
    fake_set_polls_to_finish(20);
    std::thread([&] { Allocate(Begin(), 8 * kMiB); }).join();
  }
}

TEST_F(Limits, OneStuckStreamDoesNotBlockReclaimingFromOthers) {
  Cap(4 * kMiB);
  const Request quick = Begin(), stuck = Begin(), asker = Begin();
  void *stuck_block = Touch(stuck, Allocate(stuck, 2 * kMiB));
  void *quick_block = Touch(quick, Allocate(quick, 2 * kMiB));
  fake_hold(StreamOf(stuck), true);
  fake_set_polls_to_finish(20);
  EXPECT_EQ(Allocate(asker, 2 * kMiB).data, quick_block);
  EXPECT_TRUE(fake_may_race(stuck_block, 1, nullptr));
}

TEST_F(Limits, WaitsForMemoryThatAnotherStreamStillReads) {
  Cap(2 * kMiB);
  const Request owner = Begin(), borrower = Begin();
  void *block = Touch(borrower, Allocate(owner, 2 * kMiB));
  fake_set_polls_to_finish(20);
  EXPECT_EQ(Allocate(owner, 2 * kMiB).data, block);
}

TEST_F(Limits, ABusyRequestKeepsItsWorkingSetUntilTheCapIsReached) {
  Cap(2 * kMiB);
  const Request busy = Begin(), other = Begin();
  void *block = nullptr;
  for (int i = 0; i < 2000; i++) block = Allocate(busy, kMiB).data;
  const Tensor first = Allocate(other, kMiB);
  EXPECT_NE(first.data, block);
  EXPECT_EQ(Allocate(other, kMiB).data, block);
}

TEST_F(Limits, AVaryingLoadLevelsOffNearItsLiveBytes) {
  std::vector<Request> requests(16);
  for (Request &request : requests) request = Begin();
  const auto serve = [&] {
    std::mt19937 random(1);
    std::vector<Tensor> held(48);
    for (int i = 0; i < 3000; i++) {
      const auto bytes = static_cast<int64_t>(FAKE_PAGE / 2.0 * std::pow(100, random() / 0x1p32));
      const size_t slot = random() % held.size();
      held[slot].Release();
      held[slot] = Allocate(requests[slot % requests.size()], bytes);
    }
    return Stats();
  };
  const tenon_memory_stats warm = serve(), steady = serve();
  EXPECT_LE(steady.reserved.peak, steady.live.peak * 5 / 4);
  EXPECT_EQ(steady.driver_allocations, warm.driver_allocations);
}

TEST_F(Limits, ScatteredFreePagesAreMadeWhole) {
  Cap(16 * FAKE_PAGE);
  const Request request = Begin();
  std::vector<Tensor> pages(16);
  for (Tensor &page : pages) page = Allocate(request, FAKE_PAGE);
  for (size_t i = 0; i < pages.size(); i += 2) pages[i].Release();
  Allocate(request, 8L * FAKE_PAGE);
  EXPECT_EQ(Stats().driver_allocations, 16U);
  EXPECT_EQ(Stats().pages_moved, 8U);
}

TEST_F(Limits, AFullDeviceFailsCleanlyAndKeepsNothingOfTheAttempt) {
  tenon_runtime *other = nullptr;
  tenon_request *begun = nullptr;
  ASSERT_OK(fake_runtime_create(nullptr, &other));
  ASSERT_OK(tenon_request_begin(other, nullptr, &begun));
  const Request others(begun), request = Begin();
  tenon_runtime_destroy(other);
  Tensor hog = Allocate(others, 200 * kMiB), more;
  EXPECT_FAILS(TryAllocate(request, 100 * kMiB, &more), TENON_OUT_OF_MEMORY, "58720256 free",
               "full");
  EXPECT_EQ(Stats().reserved.current, 0U);
}

TEST_F(Limits, TrimReturnsAllButLiveAndBusyPages) {
  const Request request = Begin(), busy = Begin();
  Tensor large = Allocate(request, 8 * kMiB);
  Touch(busy, Allocate(busy, kMiB));
  large.Release();
  const Tensor small = Allocate(request, 1);
  AllocatePinned(request, kMiB);
  ASSERT_OK(tenon_runtime_trim_memory(runtime_));
  EXPECT_EQ(fake_count().memory_used, 1U * kMiB + FAKE_PAGE);
  EXPECT_EQ(Stats(TENON_MEMORY_HOST).reserved.current, 0U);
  fake_finish_all();
  ASSERT_OK(tenon_runtime_trim_memory(runtime_));
  EXPECT_EQ(fake_count().memory_used, size_t{FAKE_PAGE});
}

TEST_F(Limits, StatisticsFollowEveryAllocation) {
  const Request first = Begin(), second = Begin();
  const auto figures = [](const tenon_byte_count &count) {
    return std::vector<uint64_t>{count.current, count.peak, count.total};
  };
  Allocate(first, 1000);
  const Tensor kept = Allocate(second, 300);
  Allocate(first, 900);
  Allocate(second, 1);
  const tenon_memory_stats stats = Stats();
  EXPECT_EQ(figures(stats.requested), (std::vector<uint64_t>{300, 1200, 2201}));
  EXPECT_EQ(figures(stats.live), (std::vector<uint64_t>{512, 1536, 2816}));
  EXPECT_EQ(figures(stats.reserved), (std::vector<uint64_t>{FAKE_PAGE, FAKE_PAGE, FAKE_PAGE}));
  EXPECT_EQ(stats.hits, 3U);
  EXPECT_EQ(stats.misses, 1U);
  EXPECT_EQ(stats.driver_allocations, 1U);
  EXPECT_EQ(StatsOf(first).peak_bytes, 1024U);
  EXPECT_EQ(StatsOf(second).peak_bytes, 768U);
  EXPECT_EQ(StatsOf(second).live_bytes, 512U);
  EXPECT_EQ(Stats(TENON_MEMORY_DEVICE, tenon_cuda(1)).live.total, 0U);
}

// Each allocation in turn fails: of the host, of the device, or any other driver call.
TEST_F(Limits, OneFailingCallLeaksNothingAndTheNextRequestWorks) {
  const auto live = [&](Tensor *kept) {
    tenon_request *begun = nullptr;
    TENON_TRY(tenon_request_begin(runtime_, nullptr, &begun));
    const Request request(begun);
    for (const int64_t bytes : {100 * kKiB, 1000L, 300 * kKiB}) {
      const std::vector<char> values(bytes);
      Tensor tensor;
      TENON_TRY(tenon_tensor_from_values(begun, values.data(), TENON_UINT8, 1, &bytes, &tensor));
      TENON_TRY(TryTouch(request, tensor));
      if (bytes == 1000) *kept = tensor;
    }
    TENON_TRY(tenon_op_call(begun, &fake_gemm_op, nullptr, 0, nullptr, nullptr, 0));
    return tenon_runtime_trim_memory(runtime_);
  };
  for (const tenon_status failure : {TENON_OUT_OF_MEMORY, TENON_DEVICE_ERROR}) {
    for (int64_t call = 0, calls = 1; call < calls && !HasFailure(); call++) {
      SCOPED_TRACE(call);
      config_.polls_to_finish = 10;
      Start();
      fake_fail(call, failure, false);
      const int64_t before = fake_count().calls;
      Tensor kept;
      const tenon_status status = live(&kept);
      EXPECT_TRUE(status == TENON_OK || status == failure) << tenon_error_message();
      calls = std::max(calls, fake_count().calls - before + (status != TENON_OK));
      fake_fail(0, TENON_OK, false);
      EXPECT_OK(live(&kept));
    }
  }
}

}  // namespace

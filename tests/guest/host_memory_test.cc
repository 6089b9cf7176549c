// What Tenon takes of the process's memory, and what it does when there is none.
#include <sys/mman.h>
#include <sys/resource.h>

#include <fstream>
#include <future>
#include <thread>

#include "tenon/tenon.h"
#include "tests/support/handles.h"

namespace {

constexpr int64_t kMiB = 1 << 20;

class HostMemoryDeathTest : public testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "sanitized builds do not use jemalloc";
#endif
  }

  void InNewProcess(size_t memory_limit, const std::function<void()> &body) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    const auto run = [&] {
      auto options = Sized<tenon_runtime_options>();
      options.cpu_only = true;
      options.memory_limit = memory_limit;
      EXPECT_OK(tenon_runtime_create(&options, &runtime_));
      body();
      _exit(HasFailure());
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "^$");
  }

  tenon_status Fill(int64_t bytes, Tensor *out) {
    tenon_request *request;
    TENON_TRY(tenon_request_begin(runtime_, nullptr, &request));
    const tenon_status status = tenon_tensor_empty(request, TENON_UINT8, 1, &bytes, out);
    tenon_request_end(request);
    if (status == TENON_OK) memset(out->data, 1, bytes);
    return status;
  }

  // The first column of statm is addresses, and the second resident memory.
  static int64_t BytesInUse(int column) {
    int64_t pages[2] = {};
    std::ifstream("/proc/self/statm") >> pages[0] >> pages[1];
    return pages[column] * getpagesize();
  }

  tenon_runtime *runtime_ = nullptr;
};

TEST_F(HostMemoryDeathTest, AThreadsFirstCallOnAFullAddressSpaceGetsAStatus) {
  InNewProcess(0, [&] {
    std::thread([&] {
      const rlim_t most = BytesInUse(0) + 256 * kMiB;
      const rlimit limit = {most, most};
      std::vector<std::pair<void *, size_t>> taken;
      taken.reserve(1024);
      ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
      for (size_t size = 1 << 30; size >= 4096; size /= 2) {
        for (void *at; (at = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) !=
                       MAP_FAILED;)
          taken.emplace_back(at, size);
      }
      Tensor x;
      const tenon_status status = Fill(16 * kMiB, &x);
      for (const auto &[at, size] : taken) munmap(at, size);
      EXPECT_FAILS(status, TENON_OUT_OF_MEMORY, "memory");
      EXPECT_OK(Fill(16 * kMiB, &x));
    }).join();
  });
}

TEST_F(HostMemoryDeathTest, ThreadsThatTakeTurnsStayWithinTheLimitAndLeaveNothing) {
  InNewProcess(128 * kMiB, [&] {
    const int64_t before = BytesInUse(1);
    std::promise<void> over;
    const std::shared_future<void> may_end = over.get_future();
    std::vector<std::thread> threads;
    std::vector<Tensor> pins(8);
    for (int i = 0; i < 8; i++) {
      std::promise<void> done;
      threads.emplace_back([&, i] {
        // Each is too large for the hole that the last one left.
        Tensor x;
        EXPECT_OK(Fill((50 + 8 * i) * kMiB, &x));
        EXPECT_LE(BytesInUse(1), before + 136 * kMiB);
        EXPECT_OK(Fill(kMiB, &pins[i]));
        x.Release();
        done.set_value();
        may_end.wait();
      });
      done.get_future().wait();
    }
    pins.clear();
    tenon_runtime_destroy(runtime_);
    EXPECT_LE(BytesInUse(1), before + 8 * kMiB);
    over.set_value();
    for (std::thread &thread : threads) thread.join();
  });
}

TEST_F(HostMemoryDeathTest, TheDefaultLimitLeavesRoomForTheRestOfTheProcess) {
  InNewProcess(0, [&] {
    auto info = Sized<tenon_device_info>();
    Tensor x;
    EXPECT_OK(tenon_runtime_device_info(runtime_, tenon_cpu(), &info));
    const auto most = static_cast<int64_t>(info.total_memory / 16 * 15);
    EXPECT_FAILS(tenon_tensor_empty(BeginRequest(runtime_).get(), TENON_UINT8, 1, &most, &x),
                 TENON_OUT_OF_MEMORY, "over the limit");
  });
}

}  // namespace
